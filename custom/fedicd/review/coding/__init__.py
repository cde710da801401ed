"""Running the model, in a process of its own so that no page waits for it."""
