"""What fedicd knows of languages: their stop words, and how to tell them apart."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

# Folded. "no", "sin" and "without" are not among them, because they separate sibling codes.
_SPANISH = """
    al ante como con cual cuando de del desde donde durante e el ella en entre era es esta estaba
    este esto fue fueron ha habia han hasta la las le les lo los mas mediante muy o para pero por
    que se segun ser sido siendo sobre son su sus tambien tras un una unas uno unos y ya
"""
_ENGLISH = """
    an and are as at be by for from has had have in into is it its nos of on or that the this to
    was were which with
"""
_STOP_WORDS = frozenset((_SPANISH + _ENGLISH).split())

WORD = re.compile(r"[^\W_](?:[^\W_]|[\u0300-\u036f])*")


def fold(text: str) -> str:
    """Without case and accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def is_stop_word(word: str) -> bool:
    # A capital on its own is a name, as in "hepatitis E".
    return fold(word) in _STOP_WORDS and not (len(word) == 1 and word.isupper())


def clean(text: str) -> tuple[str, list[tuple[int, int]]]:
    """The text without stop words and special characters, and where each of its words was."""
    kept = [word for word in WORD.finditer(text) if not is_stop_word(word[0])]
    return " ".join(word[0] for word in kept), [word.span() for word in kept]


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
SAMPLE_TEXTS = 200


def language_of(texts: Iterable[str]) -> str | None:
    """None if no language that is known here stands out."""
    words = (word for text in texts for word in WORD.findall(text[:2000].lower()))
    counts = Counter(_LANGUAGES[word] for word in words if word in _LANGUAGES)
    for name, count in counts.most_common(1):
        if count >= _FEWEST_TELLTALES and 2 * count > counts.total():
            return name
    return None
