"""Terms as rows of numbered words, so that one pass of NumPy finds all those of a note."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from fedicd.filing.report import Report
from fedicd.filing.vocabulary import keys_of

LONGEST_TERM, MOST_GAPS = 8, 3
# How far any word of a term can be from another.
_REACH = LONGEST_TERM + MOST_GAPS - 1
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


class TermTable:
    def __init__(self, content: bytes) -> None:
        arrays = load(content)
        keys = np.frombuffer(keys_of(json.loads(arrays["words"].tobytes())), np.int64)
        self._numbers = keys.argsort()
        self._keys = keys[self._numbers]
        self._first_terms, self._spelt = arrays["first_terms"], arrays["spelt"]
        self._next_rarest = arrays["next_rarest"]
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
            yield from self._among(words[start:stop], places[start:stop], statements[start:stop])
            start = stop

    def _among(
        self, words: Integers, places: Integers, statements: Integers
    ) -> Iterator[tuple[int, list[int]]]:
        anchors, terms = self._likely(words, statements)
        # On one line, a run for each word of the table. Runs and statements lie out of reach of
        # each other, so that the nearest spot is either the word that is wanted, or too far.
        positions = places + statements * (_REACH + 1)
        run = positions[-1] + _REACH + 1
        unsorted = words * run + positions
        ranked = unsorted.argsort()
        spots = np.concatenate([[-run], unsorted[ranked], [(len(self._keys) + 1) * run]])
        wanted = self._spelt[terms].T * run + positions[anchors]
        later = spots.searchsorted(wanted)
        back, ahead = wanted - spots[later - 1], spots[later] - wanted
        steps = np.where(back <= ahead, -back, ahead)
        # Of two mentions that are as good, that wins whose rarest word its statement has first.
        starts = positions[statements.searchsorted(statements[anchors])]
        firsts = ranked[spots.searchsorted(words[anchors] * run + starts) - 1]
        order = np.lexsort((anchors, terms, firsts))
        order = order[(steps.max(axis=0) - steps.min(axis=0) <= _REACH)[order]]
        found = (places[anchors] + steps).T[order]
        return zip(terms[order].tolist(), found.tolist(), strict=True)

    def _likely(self, words: Integers, statements: Integers) -> tuple[Integers, Integers]:
        """Which of the words is the rarest of which term, wherever the rest may be there too."""
        # Statements that share a bit only let a few more through.
        bits = np.left_shift(1, statements % 63)
        stated = np.zeros(len(self._keys), np.int64)
        np.bitwise_or.at(stated, words, bits)
        stops = self._first_terms[words + 1]
        counts = stops - self._first_terms[words]
        anchors = np.arange(len(words)).repeat(counts)
        terms = np.arange(len(anchors)) + (stops - counts.cumsum()).repeat(counts)
        kept = np.flatnonzero(stated.take(self._next_rarest[terms]) & bits[anchors])
        anchors, terms = anchors[kept], terms[kept]
        whole = np.bitwise_and.reduce(stated.take(self._spelt[terms].T)) & bits[anchors] != 0
        return anchors[whole], terms[whole]
