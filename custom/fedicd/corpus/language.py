"""Words, and how to tell languages apart."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain, filterfalse

WORD = re.compile(r"[^\W_]+(?:[\u0300-\u036f][^\W_]*)*")


def fold(text: str) -> str:
    """Without case and accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(filterfalse(unicodedata.combining, letters))


# What stands between a word and the one before it: anything but the end of a sentence or a line.
_IN_A_SENTENCE = r"[^\W_][^\w\n.!?]+"
_AFTER_A_TITLE = r"\b(?:[A-Z][a-zñ]{0,2}|(?i:dra?|dres|sra?|srta|dña|fdo|prof|mrs?))\.[^\w\n]*"
# Only a long line is wrapped.
_AFTER_A_WRAP = r"[^\W_](?=,?[ \r]*\n)(?<=[^\n]{40}),?[ \r]*\n *"
_CONTINUATION = re.compile(rf"(?:{_IN_A_SENTENCE}|{_AFTER_A_TITLE}|{_AFTER_A_WRAP})(?=[^\W\d_a-z])")


def capitalised_places(text: str) -> set[int]:
    """Where a word has a capital that no sentence's start explains, as a name has.

    A text that is mostly in capitals has none.
    """
    if 2 * sum(map(str.isupper, text)) > sum(map(str.isalpha, text)):
        return set()
    return {found.end() for found in _CONTINUATION.finditer(text) if text[found.end()].isupper()}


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


def opening_words(text: str) -> list[str]:
    """Enough to tell its language."""
    return WORD.findall(text[:_SAMPLE_LETTERS])


def language_of(texts: Iterable[str]) -> str | None:
    """None if no language that is known here stands out."""
    return language_among(chain.from_iterable(map(opening_words, texts)))


def language_among(words: Iterable[str]) -> str | None:
    counts = Counter(filter(None, map(_LANGUAGES.get, map(str.lower, words))))
    for name, count in counts.most_common(1):
        if count >= _FEWEST_TELLTALES and 2 * count > counts.total():
            return name
    return None
