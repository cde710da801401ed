"""Which jobs wait for the word of a site's staff, what they are shown, and what they decided."""
