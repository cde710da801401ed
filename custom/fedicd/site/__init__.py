"""Runs only in a hospital: whether it takes a job, what it works out, and what may leave."""
