"""The mention head: channels give each (note, code) pair features, and one ranker scores them."""
