"""Notes: reading them, and splitting them by patient."""
