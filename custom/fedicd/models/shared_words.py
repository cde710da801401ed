"""The words that a shared model may learn from. A name belongs to one hospital, and is not one.

A word is shared if this release's own catalogue or language data has it, or if it reaches the floor
at two sites. A job's titles and synonyms add none. Many surnames are also plain words, so a word
with a capital in mid-sentence has to be shared as such.
"""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.language import WORD, capitalised_places
from fedicd.digest import digest
from fedicd.icd.tabular import builtin_terms
from fedicd.languages.rules import BUILT_IN, Language, builtin_rules, builtin_wordings
from fedicd.public_cache import cached_on_disk
from fedicd.text.lexicon import Form
from fedicd.text.memo import Memo
from fedicd.text.spelling import FOLDED, speller_of
from fedicd.text.words import Words

# Telephone and record numbers, and years.
_NUMBER = re.compile(r"\d{3}")
# The same, and dates, written in groups.
_GROUPED_NUMBER = re.compile(r" ?\b\d+(?:[ ./-]\d+){2,}\b")
_SPACED_WORD = re.compile(rf" ?({WORD.pattern})")
_STEM, _CAPITAL = "~", "^"
_fold = FOLDED.__getitem__


def whole_words(text: str) -> set[str]:
    """An encoder tells a name from a word with the same stem, so its words are judged whole."""
    marked = (WORD.match(text, place) for place in capitalised_places(text))
    return {*map(_fold, WORD.findall(text)), *(_CAPITAL + _fold(m[0]) for m in marked if m)}


def capitalised(text: str, words: Words) -> NDArray[np.bool_]:
    if words.capitalised is not None:
        return words.capitalised
    at_letter = np.zeros(len(text), bool)
    at_letter[list(capitalised_places(text))] = True
    return at_letter[words.spans[:, 0]]


def stems_as_written(text: str, words: Words) -> set[str]:
    """Each stem, and again as a name if the text has it so."""
    forms, named = words.lexicon.forms, words.forms[capitalised(text, words)]
    plain = {_STEM + forms[number][0] for number in set(words.forms.tolist())}
    return plain.union(_CAPITAL + _STEM + forms[number][0] for number in named.tolist())


def _hash(word: str) -> int:
    return int.from_bytes(digest(word)[:8], "big")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    else:
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


@functools.cache
def public_words() -> frozenset[str]:
    rules = [builtin_rules(name) for name in BUILT_IN]
    wordings = [builtin_wordings(name) for name in BUILT_IN]
    given = json.dumps([rules, wordings, builtin_terms()])
    return frozenset(_words_of(given.encode()).decode().split("\n"))


@cached_on_disk
def _words_of(given: bytes) -> bytes:
    rules, wordings, terms = json.loads(given)
    abbreviations = [list(language["abbreviations"]) for language in rules]
    words = whole_words("\n".join(dict.fromkeys(_texts([terms, wordings, rules, abbreviations]))))
    words |= {_CAPITAL + _fold(short) for own in abbreviations for short in own if short.isupper()}
    spellers = [speller_of(Language.model_validate(language)) for language in rules]
    stems = {
        _CAPITAL * word.startswith(_CAPITAL) + _STEM + speller.stem(word.removeprefix(_CAPITAL))
        for speller in spellers
        for word in words
    }
    return "\n".join(word for word in words | stems if not _NUMBER.search(word)).encode()


def at_the_floor(words_by_patient: Iterable[tuple[str, Collection[str]]], floor: int) -> list[str]:
    """Those that need a second site. A patient may come any number of times."""
    holders: dict[str, set[str]] = defaultdict(set)
    settled = set(public_words())
    for patient, words in words_by_patient:
        for word in set(words) - settled:
            holders[word].add(patient)
            if len(holders[word]) >= floor:
                settled.add(word)
                del holders[word]
    return sorted(word for word in settled - public_words() if not _NUMBER.search(word))


@dataclass(frozen=True, repr=False)
class SharedWords:
    agreed: frozenset[int]
    """Hashes of this site's words that reach the floor at another site too."""

    @classmethod
    def of(cls, words: Iterable[str] = ()) -> Self:
        return cls(frozenset(map(_hash, words)))

    @functools.cached_property
    def _verdicts(self) -> Memo[str, bool]:
        public, agreed = public_words(), self.agreed
        return Memo(lambda word: word in public or _hash(word) in agreed)

    def __contains__(self, word: str) -> bool:
        return self._verdicts[word]

    def among(self, text: str, words: Words) -> NDArray[np.bool_]:
        verdicts = words.lexicon.answers(self, words.forms, self._plain_and_as_name)
        return (verdicts >> capitalised(text, words) & 1).astype(bool)

    def _plain_and_as_name(self, form: Form) -> int:
        """A bit for each."""
        return (_STEM + form[0] in self) + 2 * (_CAPITAL + _STEM + form[0] in self)

    def kept(self, text: str) -> str:
        """Without any other word, or a gap that would show how long it was."""
        text = _GROUPED_NUMBER.sub("", text)
        marked = capitalised_places(text)

        def if_shared(found: re.Match[str]) -> str:
            word = _CAPITAL * (found.start(1) in marked) + _fold(found[1])
            return found[0] if word in self else ""

        return _SPACED_WORD.sub(if_shared, text)
