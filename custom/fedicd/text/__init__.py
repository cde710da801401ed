"""Reading a note: its words, the cues that qualify them, and its layout."""
