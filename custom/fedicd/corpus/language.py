"""What fedicd knows of languages: stop words, and the cleaning that drops them."""

import re
import unicodedata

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
