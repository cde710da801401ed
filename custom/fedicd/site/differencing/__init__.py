"""Holding patients back, so that subtracting one job's totals from another's isolates nobody."""
