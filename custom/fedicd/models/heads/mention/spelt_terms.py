"""A catalogue's terms as numbered spellings: the slow part of indexing titles, so it is cached."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from safetensors.numpy import load, save

from fedicd.icd.catalogue import Catalogue
from fedicd.models.heads.mention.runs import Places, members
from fedicd.public_cache import cached_on_disk
from fedicd.text.words import shared_readers


@dataclass(frozen=True, repr=False)
class SpeltTerms:
    """Each code's distinct titles that have a word, whatever the label set."""

    codes: list[str]
    """Sorted, as in a bundle, so that prediction reads them as training did."""
    spellings: list[str]
    titles_of_code: Places
    """How many."""
    words_of_title: Places
    """How many."""
    words: Places
    """Positions in `spellings`, one title after another."""

    @classmethod
    def of(cls, terms: Mapping[str, list[str]], catalogue: Catalogue) -> Self:
        codes = sorted(terms)
        given = [[terms[code] for code in codes], catalogue.languages, catalogue.note_languages]
        arrays = load(_spell(json.dumps(given, sort_keys=True).encode()))
        spellings = json.loads(arrays.pop("spellings").tobytes())
        return cls(codes, spellings, **{name: a.astype(np.intp) for name, a in arrays.items()})

    def titles_of(self, rows: Places) -> tuple[Places, Places, Places]:
        """For these of `codes` in turn: each title's place in `rows`, its size, and the words."""
        titles = members(self.titles_of_code, rows)
        owners = np.repeat(np.arange(len(rows)), self.titles_of_code[rows])
        return owners, self.words_of_title[titles], self.words[members(self.words_of_title, titles)]


@functools.lru_cache(maxsize=8)
@cached_on_disk
def _spell(given: bytes) -> bytes:
    terms, languages, note_languages = json.loads(given)
    spell = shared_readers(languages, note_languages).for_titles(terms).speller.title
    by_code = [[title for title in dict.fromkeys(map(spell, own)) if title] for own in terms]
    titles = list(chain.from_iterable(by_code))
    words = list(chain.from_iterable(titles))
    numbers = {spelling: number for number, spelling in enumerate(dict.fromkeys(words))}
    return save(
        {
            "spellings": np.frombuffer(json.dumps(list(numbers)).encode(), np.uint8),
            "titles_of_code": np.fromiter(map(len, by_code), np.int32),
            "words_of_title": np.fromiter(map(len, titles), np.int32),
            "words": np.fromiter(map(numbers.__getitem__, words), np.int32),
        }
    )
