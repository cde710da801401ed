"""Thin adapters between NVFlare and the federation."""
