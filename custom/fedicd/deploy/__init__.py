"""Provisioning kits, setting up sites, and submitting and watching jobs."""
