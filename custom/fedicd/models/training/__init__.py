"""Training on one machine's notes, with or without DP-SGD."""
