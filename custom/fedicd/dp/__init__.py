"""Differential privacy's arithmetic: what a release costs, and the noise that an ε needs."""
