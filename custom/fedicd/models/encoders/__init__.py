"""Language models and word vectors, which give each word of a note a state."""
