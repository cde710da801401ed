"""Text as a sequence of stems, each with its place in the text as given."""

import functools
import re
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.language import WORD, fold, is_stop_word

# Spellings that bring Spanish and English medical words together: "nephropathy", "nefropatía".
_COGNATES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        ("ph", "f"),
        ("th", "t"),
        ("rh", "r"),
        ("y", "i"),
        ("ch|qu|k", "c"),
        ("[ae]e(?=.)", "e"),
        ("tion", "cion"),
        ("^p(?=[ns])", ""),
        ("^es(?=[cpt])", "s"),
        ("mm", "nm"),
        (r"(.)\1", r"\1"),
        ("(?<=..)(?:iti|idad|idades)$", "idad"),
        ("(?<=...)(?:ous|os[oa]s?)$", "os"),
        ("(?<=...)ical$", "ic"),
        ("(?<=....)(?:i[aeo]s?|[aeo]s?|um|us|i)$", ""),
    ]
]

_TOKEN = re.compile(rf"(?P<word>{WORD.pattern})|[.;:!?](?!\w)|\n")
_ENDING = re.compile(r"(?:[eao]s|[aoes])$")
_LONGEST_WORD = 40


@dataclass(frozen=True, repr=False)
class Words:
    stems: list[str]
    spellings: list[str]
    """What is compared, by trigrams, with the words of titles."""
    spans: NDArray[np.int32]
    sentences: NDArray[np.int32]


@functools.lru_cache(maxsize=1 << 17)
def _forms(word: str) -> tuple[str, str] | None:
    if is_stop_word(word):
        return None
    spelling = folded = fold(word)
    if len(folded) > 3 and folded.isalpha():
        for pattern, replacement in _COGNATES:
            spelling = pattern.sub(replacement, spelling)
    return (_ENDING.sub("", folded)[:8] if len(folded) > 4 else folded), spelling


@functools.lru_cache(maxsize=1 << 17)
def _spellings(piece: str) -> tuple[str, ...]:
    words = (_forms(word[:_LONGEST_WORD]) for word in WORD.findall(piece))
    return tuple(forms[1] for forms in words if forms)


def distinct_spellings(title: str) -> tuple[str, ...]:
    # Titles differ, but the pieces between their spaces recur.
    return tuple(dict.fromkeys(chain.from_iterable(map(_spellings, title.split()))))


def split_words(text: str) -> Words:
    stems, spellings, spans, sentences = [], [], [], []
    sentence = 0
    for token in _TOKEN.finditer(text):
        if token["word"] is None:
            sentence += 1
        elif forms := _forms(token["word"][:_LONGEST_WORD]):
            stems.append(forms[0])
            spellings.append(forms[1])
            spans.append(token.span())
            sentences.append(sentence)
    return Words(
        stems, spellings, np.array(spans, np.int32).reshape(-1, 2), np.array(sentences, np.int32)
    )
