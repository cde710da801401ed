"""Words, and how to tell languages apart."""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain, filterfalse
from typing import NamedTuple

WORD = re.compile(r"[^\W_]++(?:[\u0300-\u036f][^\W_]*+)*+")


def fold(text: str) -> str:
    """Without case and accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(filterfalse(unicodedata.combining, letters))


# What stands between a word and the one before it: anything but the end of a sentence or a line.
_IN_A_SENTENCE = r"[^\W_][^\w\n.!?]+"
_TITLES = ("dr", "dra", "dres", "sr", "sra", "srta", "dña", "fdo", "prof", "mr", "mrs")
_LONGEST_TITLE = max(map(len, _TITLES))
_AFTER_A_TITLE = rf"\b(?:[A-Z][a-zñ]{{0,2}}|(?i:{'|'.join(_TITLES)}))\.[^\w\n]*"
# Only a long line is wrapped.
_AFTER_A_WRAP = r"[^\W_](?=,?[ \r]*\n)(?<=[^\n]{40}),?[ \r]*\n *"
_CONTINUATION = re.compile(rf"(?:{_IN_A_SENTENCE}|{_AFTER_A_TITLE}|{_AFTER_A_WRAP})(?=[^\W\d_a-z])")
_MAY_BE_A_CAPITAL = re.compile(r"[^\W\d_a-z](?<!\w.)")
_PLAIN_LETTERS = string.ascii_lowercase.encode()


def capitalised_places(text: str) -> set[int]:
    """Where a word has a capital that no sentence's start explains, as a name has.

    A text that is mostly in capitals has none.
    """
    if _is_in_capitals(text):
        return set()
    starts = map(re.Match.start, _MAY_BE_A_CAPITAL.finditer(text))
    return {start for start in starts if text[start].isupper() and _continues(text, start)}


def _is_in_capitals(text: str) -> bool:
    # The plain letters are counted all at once.
    encoded = text.encode(errors="replace")
    others = encoded.translate(None, _PLAIN_LETTERS)
    rest = others.replace(b" ", b"").decode()
    return 2 * sum(map(str.isupper, rest)) > sum(map(str.isalpha, rest), len(encoded) - len(others))


def _continues(text: str, start: int) -> bool:
    """Whether the word there is inside a sentence. Looking back is quicker than a whole search."""
    if text[start - 1 : start] == " " and text[start - 2 : start - 1].isalnum():
        return True
    gap = start
    while gap and not text[gap - 1].isalnum():
        gap -= 1
    found = _CONTINUATION.finditer(text, max(gap - _LONGEST_TITLE, 0), start + 1)
    return start in map(re.Match.end, found)


# Frequent words that each language shares with few others.
_TELLTALES = {
    "Spanish": "y el los las con por sin del otros otras hacia años",
    "English": "the of and with other without unspecified was due",
    "Portuguese": "com não uma outros outras do da dos das sem em",
    "Catalan": "amb els dels altres sense però anys",
    "French": "et avec des du sans autres une aux pour",
    "Italian": "di della delle senza altre altri che nel",
    "German": "und mit der die das nicht ohne sonstige bei",
    "Dutch": "van het met een zonder overige niet",
    "Polish": "się nie bez oraz inne przez jest",
    "Basque": "eta ez du dago beste gabe",
}
_LANGUAGES = {word: name for name, words in _TELLTALES.items() for word in words.split()}
_FEWEST_TELLTALES = 5
SAMPLE_TEXTS, _SAMPLE_LETTERS = 200, 2000


class Opening(NamedTuple):
    """Enough of some texts to tell their language."""

    words: list[str]
    is_foreign: bool
    """Whether one stands out that is neither Spanish nor English."""


@functools.lru_cache(maxsize=1)
def opening_of(*texts: str) -> Opening:
    """The head and the sheet ask about a note in turn."""
    words = list(chain.from_iterable(map(_opening_words, texts)))
    return Opening(words, _language_among(words) not in (None, "Spanish", "English"))


def _opening_words(text: str) -> list[str]:
    return WORD.findall(text[:_SAMPLE_LETTERS])


def language_of(texts: Iterable[str]) -> str | None:
    """None if no language that is known here stands out."""
    return _language_among(chain.from_iterable(map(_opening_words, texts)))


def _language_among(words: Iterable[str]) -> str | None:
    counts = Counter(filter(None, map(_LANGUAGES.get, map(str.lower, words))))
    for name, count in counts.most_common(1):
        if count >= _FEWEST_TELLTALES and 2 * count > counts.total():
            return name
    return None
