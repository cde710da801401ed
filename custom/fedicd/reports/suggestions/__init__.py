"""What a coder is shown for a note, and the files in which it reaches them."""
