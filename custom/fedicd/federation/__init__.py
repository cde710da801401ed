"""What the server does in a job, and what a site does in a task."""
