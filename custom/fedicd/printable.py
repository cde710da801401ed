"""Text that stays text wherever it is shown."""

import unicodedata


def printable(text: str) -> str:
    """Control characters could move the cursor, rewrite the screen or reorder what is shown."""
    return "".join(
        repr(c)[1:-1] if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Cs") else c
        for c in text
    )
