"""The shapes in which hospitals export notes and codes."""
