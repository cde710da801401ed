"""Encoders, heads, local training and the model bundle."""
