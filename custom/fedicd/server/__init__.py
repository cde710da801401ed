"""Runs only at the coordinator's server, which never sees a note."""
