"""What the self-contained reports share: their style, their charts and their escaping."""
