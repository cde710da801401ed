"""Notes whose text is the same. They are found within one site, and no key ever leaves it."""

import unicodedata

from fedicd.digest import digest


def text_key(text: str) -> bytes:
    """The same for texts that differ only in case, white space or their Unicode form."""
    return digest(" ".join(unicodedata.normalize("NFKC", text).casefold().split()))[:16]
