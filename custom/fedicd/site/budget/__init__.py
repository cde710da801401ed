"""What each patient has spent of their privacy budget, and what a job may add to it."""
