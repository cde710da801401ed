"""Provisioning, setting up sites, and running jobs and local federations."""
