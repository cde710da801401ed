"""Stop words, and the `clean` setting that removes them."""

import functools

from fedicd.corpus.language import WORD, fold
from fedicd.languages.rules import Language, builtin_rules

# A bundle does not keep their stop words, so one more language here would change what a stored
# model's encoder reads.
_CLEANED = ("es", "en", "neutral")


@functools.cache
def _every_stop_word() -> frozenset[str]:
    languages = (Language.model_validate(builtin_rules(name)) for name in _CLEANED)
    return frozenset(word for language in languages for word in language.stop_words)


def is_stop_word(word: str, stop_words: frozenset[str]) -> bool:
    # A capital on its own is a name, as in "hepatitis E".
    return fold(word) in stop_words and not (len(word) == 1 and word.isupper())


def clean(text: str) -> tuple[str, list[tuple[int, int]]]:
    """The text without stop words and special characters, and where each of its words was."""
    kept = [word for word in WORD.finditer(text) if not is_stop_word(word[0], _every_stop_word())]
    return " ".join(word[0] for word in kept), [word.span() for word in kept]
