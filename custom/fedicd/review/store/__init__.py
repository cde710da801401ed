"""All that the service keeps, in one SQLite database."""
