"""The heads, each of which scores a note's codes."""
