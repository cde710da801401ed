"""Counts that add across sites, and the scores that come from them."""
