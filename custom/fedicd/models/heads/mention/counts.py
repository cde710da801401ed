"""The count channel: how often a note's phrases went with each code, over all sites.

A cell is a code with a relation. A pair is a cell with one of the note's phrases.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.lanes import prefetch
from fedicd.models.heads.mention.phrases import (
    IN_NOTE,
    NO_KEYS,
    RELATIONS,
    WHOLE_MENTION,
    Integers,
    Phrases,
    PhraseTable,
)
from fedicd.models.heads.mention.runs import Places, Unsigned, row_maxima
from fedicd.secagg.sparse import Keys
from fedicd.text.words import Words

FEATURES = 10

# The precision from which a longer mention takes its words away from a shorter one.
_CONVINCING = 0.25
# A coder's mark needs less support than a phrase that merely shares a note with the code.
_DOUBT = tuple(1.0 + (relation == IN_NOTE) for relation in RELATIONS)
# What is kept for a cell. The first four are squares of its best balance, weighed in those ways.
_PLAIN, _BY_LENGTH, _BY_REPEATS, _BY_RIVALS, _FOURTHS, _PRECISION, _TELLING, _SHARE = range(8)
# By how many phrases the table is fetched ahead.
_AHEAD = 2
_NEARLY = 1 - 1e-12
# Higher than any in a table that has no headings.
_NO_KEY = np.uint64(2**64 - 1)
_NOBODY = PhraseTable(NO_KEYS, np.zeros(0, np.int64))

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]


class Described(NamedTuple):
    """For each of some codes, and each relation."""

    features: Floats
    word_ranges: Places
    precisions: Floats
    """Of the phrase at those words."""


class _Pairs(NamedTuple):
    edges: Unsigned
    """Where each phrase's start."""
    cells: Unsigned
    together: NDArray[np.int32]
    alone: Integers
    """For each phrase."""


class _Shown(NamedTuple):
    """For each phrase, the occurrence that stands for it."""

    first_words: Places
    last_words: Places
    sizes: Places
    repeats: Places


class CountMatch:
    """A phrase's balance with a cell is the geometric mean of its precision and its recall.

    Rows are those of the supported codes. A last one, of zeros, stands for every other code.
    """

    def __init__(
        self,
        words: Words,
        phrases: Phrases,
        table: PhraseTable,
        patients: Integers,
        own: PhraseTable | None,
    ) -> None:
        """`patients` is the pooled count of each supported code, or 0 to leave the code out."""
        first, last, own = phrases.first_words, phrases.last_words, own or _NOBODY
        starts, ends = table.runs_of(phrases.keys)
        # The occurrences of those that the table has, in the table's order.
        known = np.flatnonzero(starts < ends)
        known = np.sort(starts[known].astype(np.intp) << 32 | known) & (1 << 32) - 1
        numbers, chosen, repeats = _distinct(starts, known, words.setbacks, last)
        keys, sizes = phrases.keys[chosen], phrases.sizes[chosen]
        self._shown = _Shown(first[chosen], last[chosen], sizes, repeats)
        self._patients = np.append(patients, 0)
        shares = np.repeat((self._patients > 0) / (self._patients + 1), len(RELATIONS))
        counted = table.entries, starts[chosen], ends[chosen]
        self._pairs, best, squares = _pairs(keys, *counted, own.keys, own.counts, shares, _DOUBT)
        # Each phrase has the best precision of each relation, the best balance of each, and its
        # size if it is a convincing mention.
        best[:, -1] = sizes * (best[:, WHOLE_MENTION] > _CONVINCING)
        self._by_word = _by_word(best, numbers, first[known], last[known], words.size)
        by_code = row_maxima(squares.reshape(-1, len(RELATIONS)))
        self.scores: Floats = (2 * np.sqrt(by_code)).astype(np.float32)
        """For each row, the first feature of its best relation."""
        self.patients_by_word = np.zeros(words.size, np.int64)
        single = known < words.size
        self.patients_by_word[known[single]] = self._pairs.alone[numbers[single]]
        self.precisions_by_word = self._by_word[:, : len(RELATIONS)].astype(np.float32)
        """For each word and relation, the highest that any code has."""

    def describe(self, rows: Places) -> Described:
        """Only the last row may be among `rows` twice."""
        pairs = _of_rows(self._pairs, rows, len(self._patients), len(RELATIONS))
        patients = self._patients[rows].repeat(len(RELATIONS))
        features, word_ranges, precisions = _features(
            pairs, patients, self._by_word, self._shown, _DOUBT
        )
        return Described(
            features.reshape(len(rows), -1, FEATURES),
            word_ranges.reshape(len(rows), -1, 2),
            precisions.reshape(len(rows), -1),
        )


@compiled
def _distinct(
    starts: Unsigned, known: Places, setbacks: Floats, last: Places
) -> tuple[Places, Places, Places]:
    """The phrase of each of `known`. For each phrase, the one that stands for it, and how many."""
    numbers, chosen = np.zeros(len(known), np.intp), np.zeros(len(known), np.intp)
    repeats, phrase = np.zeros(len(known), np.intp), -1
    for place, own in enumerate(known):
        if phrase < 0 or starts[own] != starts[chosen[phrase]]:
            phrase += 1
            chosen[phrase] = own
        # The first that no cue qualifies.
        if setbacks[last[own]] < setbacks[last[chosen[phrase]]]:
            chosen[phrase] = own
        numbers[place] = phrase
        repeats[phrase] += 1
    return numbers, chosen[: phrase + 1], repeats[: phrase + 1]


@compiled
def _pairs(
    phrases: Keys,
    entries: NDArray[np.int32],
    starts: Unsigned,
    ends: Unsigned,
    own_keys: Keys,
    own_counts: Integers,
    shares: Doubles,
    doubt: tuple[float, ...],
) -> tuple[_Pairs, Doubles, Doubles]:
    """And each phrase's best values, and the square of each cell's best balance.

    All are less the patient's own. `shares` are what one patient adds to each cell's recall.
    """
    room, relations = 0, len(doubt)
    for phrase in range(len(phrases)):
        room += np.intp(ends[phrase]) - starts[phrase]
    edges, cells = np.zeros(len(phrases) + 1, np.uint32), np.empty(room, np.uint32)
    together, alone = np.empty(room, np.int32), np.zeros(len(phrases), np.int64)
    best, squares = np.zeros((len(phrases), 2 * relations + 1)), np.zeros(len(shares))
    size = own = 0
    for phrase in range(len(phrases)):
        coming = min(phrase + _AHEAD, len(phrases) - 1)
        for row in range(starts[coming], min(ends[coming], starts[coming] + 128), 8):
            prefetch(entries, 2 * row)
        key = phrases[phrase]
        while own < len(own_keys) and own_keys[own] < key:
            own += 1
        following = (own_keys[own] if own < len(own_keys) else _NO_KEY) - key
        # Nearly all pairs are of the first relation, whose best are therefore kept at hand.
        most, highest, scale = 0, 0.0, 1 / doubt[0]
        for row in range(starts[phrase], ends[phrase]):
            suffix, count = np.uint64(entries[row, 0]), int(entries[row, 1])
            while following <= suffix:
                count -= own_counts[own] * (following == suffix)
                own += 1
                following = (own_keys[own] if own < len(own_keys) else _NO_KEY) - key
            if suffix == 0:
                alone[phrase], scale = count, 1 / (count + doubt[0])
                continue
            cell = np.uint32(suffix - np.uint64(1))
            if count <= 0 or shares[cell] == 0:
                continue
            cells[np.uint32(size)], together[np.uint32(size)] = cell, count
            size += 1
            relation, square = cell % np.uint32(relations), count * count * shares[cell]
            if relation == 0:
                square *= scale
                most, highest = max(most, count), max(highest, square)
            else:
                patients = alone[phrase] + doubt[relation]
                square /= patients
                best[phrase, relation] = max(best[phrase, relation], count / patients)
                later = relations + relation
                best[phrase, later] = max(best[phrase, later], np.sqrt(square))
            squares[cell] = max(squares[cell], square)
        if most:
            best[phrase, 0] = most / (alone[phrase] + doubt[0])
            best[phrase, relations] = np.sqrt(highest)
        edges[phrase + 1] = size
    return _Pairs(edges, cells, together, alone), best, squares


@compiled
def _by_word(best: Doubles, numbers: Places, first: Places, last: Places, words: int) -> Doubles:
    """The highest of the phrases that start or end there."""
    by_word = np.zeros((words, best.shape[1]))
    for own in range(len(numbers)):
        for column in range(best.shape[1]):
            value = best[numbers[own], column]
            if value > 0:
                by_word[first[own], column] = max(by_word[first[own], column], value)
                by_word[last[own], column] = max(by_word[last[own], column], value)
    return by_word


@compiled
def _of_rows(pairs: _Pairs, rows: Places, codes: int, relations: int) -> _Pairs:
    """Their cells are numbered anew, by their places in `rows`."""
    left_out = np.uint32(len(rows) * relations)
    numbers = np.full(codes * relations, left_out)
    for place, row in enumerate(rows):
        for relation in range(relations):
            numbers[row * relations + relation] = place * relations + relation
    room, size = pairs.edges[-1] + 1, np.uint32(0)
    cells, together = np.empty(room, np.uint32), np.empty(room, np.int32)
    edges = np.zeros(len(pairs.edges), np.uint32)
    for phrase in range(len(pairs.alone)):
        for pair in range(pairs.edges[phrase], pairs.edges[phrase + 1]):
            cell = numbers[pairs.cells[pair]]
            cells[size], together[size] = cell, pairs.together[pair]
            size = np.uint32(size + (cell != left_out))
        edges[phrase + 1] = size
    return _Pairs(edges, cells, together, pairs.alone)


@compiled
def _features(
    pairs: _Pairs,
    patients: Integers,
    by_word: Doubles,
    shown: _Shown,
    doubt: tuple[float, ...],
) -> tuple[Floats, Places, Floats]:
    """For each cell. And the words and the precision of its evidence."""
    relations, (first, last, sizes, repeats) = len(doubt), shown
    edges, cells, together, alone = pairs
    # Roots and quotients are slow, so those of the balances wait until the best are known.
    kept, precise = np.zeros((len(patients), _SHARE + 1)), np.zeros((len(patients), 4))
    evidence, of_evidence = np.zeros((len(kept), 2), np.intp), np.zeros(len(kept), np.float32)
    rivals, scales = np.zeros(by_word.shape[1]), np.zeros((relations, 2))
    for cell in range(len(patients)):
        kept[cell, _SHARE] = 1 / (patients[cell] + 1.0)
    for phrase in range(len(sizes)):
        if edges[phrase] == edges[phrase + 1]:
            continue
        for column in range(len(rivals)):
            rivals[column] = max(by_word[first[phrase], column], by_word[last[phrase], column])
        for relation in range(relations):
            scales[relation, 0] = 1 / (alone[phrase] + doubt[relation])
            # This feature is the balance cubed, over its rival's squared.
            rival = rivals[relations + relation]
            scales[relation, 1] = rival ** (-4 / 3) if rival > 0 else 0.0
        size = sizes[phrase]
        length, often = 2 * np.log2(float(size)), min(np.log(1.0 + repeats[phrase]), 3.0)
        for pair in range(edges[phrase], edges[phrase + 1]):
            cell, count = cells[pair], together[pair]
            relation = cell % np.uint32(relations)
            precision = count * scales[relation, 0]
            square = precision * (count * kept[cell, _SHARE])
            for column, weight in enumerate((1.0, length**2, often**2, scales[relation, 1])):
                kept[cell, column] = max(kept[cell, column], square * weight)
            kept[cell, _FOURTHS] += square * square
            less_precise = precision < _NEARLY * kept[cell, _PRECISION]
            if less_precise & (precision * square < _NEARLY * kept[cell, _TELLING]):
                continue
            # Only a true quotient shows a tie.
            precision = count / (alone[phrase] + doubt[relation])
            if precision > kept[cell, _PRECISION]:
                kept[cell, _PRECISION] = precision
                precise[cell] = 0
            if precision == kept[cell, _PRECISION]:
                # Of its most precise phrases: patients, size, lead, and whether one is outdone.
                own = 1.0 * count, size / 2, precision / rivals[relation], 1.0 * (rivals[-1] > size)
                for column in range(len(own)):
                    precise[cell, column] = max(precise[cell, column], own[column])
            # A phrase that points to the code beats one that merely occurs in all its notes.
            telling = precision * precision * (count / (patients[cell] + 1.0))
            if telling >= kept[cell, _TELLING]:
                kept[cell, _TELLING], of_evidence[cell] = telling, precision
                evidence[cell, 0], evidence[cell, 1] = first[phrase], last[phrase]
    features = np.zeros((len(patients), FEATURES), np.float32)
    for cell in range(len(features)):
        if kept[cell, _PLAIN] > 0:
            features[cell, 0] = 2 * np.sqrt(kept[cell, _PLAIN])
            features[cell, 1] = 2 * kept[cell, _PRECISION]
            features[cell, 2] = np.sqrt(kept[cell, _BY_LENGTH])
            features[cell, 3] = np.sqrt(kept[cell, _BY_REPEATS])
            features[cell, 4] = 2 * kept[cell, _BY_RIVALS] * np.sqrt(kept[cell, _BY_RIVALS])
            features[cell, 5] = np.log(1 + precise[cell, 0]) / 2
            for column in range(1, 4):
                features[cell, 5 + column] = precise[cell, column]
            features[cell, 9] = 2 * np.sqrt(np.sqrt(kept[cell, _FOURTHS]))
    return features, evidence, of_evidence
