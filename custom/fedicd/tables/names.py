"""Comparing column names, whatever their case, accents and punctuation."""

import functools
import re
import unicodedata

# "Nº de historia" and "num_historia" are one name.
_FILLERS = {"de", "del", "la", "of", "the"}
_NUMBER = {"n", "no", "nr", "nro", "num", "numero", "number"}


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    letters = unicodedata.normalize(
        "NFKD", name[:200].casefold().replace("#", " n ").replace(".º", "º")
    )
    words = re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))
    return "".join("num" if w in _NUMBER else w for w in words if w not in _FILLERS)
