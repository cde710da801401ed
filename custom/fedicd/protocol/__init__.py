"""What the server and the sites agree on: the order of a job, and every message. No I/O."""
