"""Terms as rows of numbered words, so that one compiled loop finds all those of a note."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from fedicd.compiled import compiled
from fedicd.filing.report import Report
from fedicd.filing.vocabulary import keys_of

LONGEST_TERM, _MOST_GAPS = 8, 3
# Or a job's titles could exhaust a site only if its notes have some chosen word.
_MOST_WITH_A_WORD, _WORDS_AT_ONCE = 500, 2048

Integers = NDArray[np.int64]


def packed(spellings: Sequence[Sequence[str]], fields: Sequence[object]) -> bytes:
    """Of each term, its words and whatever else is to be kept. It is listed by its rarest word."""
    uses = Counter(chain.from_iterable(spellings))
    numbers = {word: number for number, word in enumerate(uses)}
    by_rarest_word = defaultdict(list)
    for words, own in zip(spellings, fields, strict=True):
        rarest = [numbers[word] for word in sorted(words, key=uses.__getitem__)[:2]]
        # A short term is filled up with a word that it has anyway.
        row = [numbers[word] for word in words] + rarest[:1] * (LONGEST_TERM - len(words))
        by_rarest_word[rarest[0]].append((rarest[-1], row, json.dumps(own)))
    groups = [by_rarest_word[number][:_MOST_WITH_A_WORD] for number in range(len(uses))]
    terms, kind = list(chain.from_iterable(groups)), np.min_scalar_type(len(uses))
    arrays: dict[str, NDArray[Any]] = {
        "words": np.frombuffer(json.dumps(list(uses)).encode(), np.uint8),
        "first_terms": np.cumsum([0, *map(len, groups)]),
        "next_rarest": np.array([second for second, _, _ in terms], kind),
        "spelt": np.array([row for _, row, _ in terms], kind).reshape(-1, LONGEST_TERM),
        "fields": np.frombuffer("".join(own for _, _, own in terms).encode(), np.uint8),
        "field_starts": np.cumsum([0, *(len(own) for _, _, own in terms)], dtype=np.uint32),
    }
    return save(arrays)


class _Terms(NamedTuple):
    first_terms: NDArray[np.uint32]
    """Where those start whose rarest is each word."""
    next_rarest: NDArray[np.uint32]
    spelt: NDArray[np.uint32]


class TermTable:
    def __init__(self, content: bytes) -> None:
        arrays = load(content)
        keys = np.frombuffer(keys_of(json.loads(arrays["words"].tobytes())), np.int64)
        self._numbers = keys.argsort()
        self._keys = keys[self._numbers]
        self._terms = _Terms(*(arrays[name].astype(np.uint32) for name in _Terms._fields))
        self._fields, self._field_starts = arrays["fields"], arrays["field_starts"]

    def fields(self, term: int) -> Any:
        start, stop = self._field_starts[term : term + 2].tolist()
        return json.loads(self._fields[start:stop].tobytes().decode())

    def find(self, report: Report) -> Iterator[tuple[int, list[int]]]:
        """Each term at each of its rarest word's places, if the statement has the rest near it.

        With it come the nearest places of its words, in its own order, and then some to ignore.
        """
        if not len(self._keys):
            return
        rows = self._keys[:-1].searchsorted(report.meanings)
        known = self._keys[rows] == report.meanings
        words, places = self._numbers[rows[known]], report.meant_at[known]
        stops = [said.words.stop for said in report.statements]
        statements = np.searchsorted(stops, places, side="right")
        start = 0
        while start < len(words):
            last = statements[start : start + _WORDS_AT_ONCE][-1]
            stop = int(statements.searchsorted(last, side="right"))
            own = slice(start, stop)
            found = _among(self._terms, words[own], places[own], statements[own])
            yield from zip(found[:, 0].tolist(), found[:, 1:].tolist(), strict=True)
            start = stop


@compiled
def _among(terms: _Terms, words: Integers, places: Integers, statements: Integers) -> Integers:
    """A row for each that is found: the term, and then its places.

    Of two mentions that are as good, that wins whose rarest word its statement has first.
    """
    first_terms, next_rarest, spelt = terms
    # Where the statement in hand first has each word, and where it next has the same. Or -1.
    firsts, following = np.full(len(first_terms), np.int32(-1)), np.empty(len(words), np.int32)
    found, size, start = np.empty((len(words), 1 + LONGEST_TERM), np.int64), 0, 0
    while start < len(words):
        stop = start
        while stop < len(words) and statements[stop] == statements[start]:
            stop += 1
        for spot in range(stop - 1, start - 1, -1):
            following[spot], firsts[words[spot]] = firsts[words[spot]], spot
        for spot in range(start, stop):
            if firsts[words[spot]] != spot:
                continue
            for term in range(first_terms[words[spot]], first_terms[words[spot] + 1]):
                anchor = spot if firsts[next_rarest[term]] >= 0 else -1
                while anchor >= 0:
                    if size == len(found):
                        found = np.concatenate((found, found))
                    found[size, 0], near, place = term, found[size, 1:], places[anchor]
                    size += _fill_nearest(near, spelt[term], place, places, firsts, following)
                    anchor = following[anchor]
        for spot in range(start, stop):
            firsts[words[spot]] = -1
        start = stop
    return found[:size]


@compiled
def _fill_nearest(
    near: Integers,
    wanted: NDArray[np.uint32],
    anchor: int,
    places: Integers,
    firsts: NDArray[np.int32],
    following: NDArray[np.int32],
) -> bool:
    """Whether all are there, and close together. Of two that are as near, it takes the first."""
    first, last, distinct = anchor, anchor, 0
    for number, word in enumerate(wanted):
        spot = firsts[word]
        if spot < 0:
            return False
        while following[spot] >= 0 and places[following[spot]] - anchor < anchor - places[spot]:
            spot = following[spot]
        near[number] = places[spot]
        first, last = min(first, near[number]), max(last, near[number])
        earliest = 0
        while near[earliest] != near[number]:
            earliest += 1
        distinct += earliest == number
    return last - first + 1 - distinct <= _MOST_GAPS
