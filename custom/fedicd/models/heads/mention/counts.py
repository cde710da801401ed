"""The count channel: how often a note's phrases went with each code, over all sites.

A cell is a code with a relation. A pair is a cell with one of the note's phrases.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.models.heads.mention.phrases import (
    IN_NOTE,
    NO_KEYS,
    RELATIONS,
    WHOLE_MENTION,
    Integers,
    Phrases,
    PhraseTable,
)
from fedicd.models.heads.mention.runs import Places, Unsigned
from fedicd.secagg.sparse import Keys
from fedicd.text.words import Words

FEATURES = 10
SCORE = 0

# The precision from which a longer mention takes its words away from a shorter one.
_CONVINCING = 0.25
# A coder's mark needs less support than a phrase that merely shares a note with the code.
_DOUBT = tuple(1.0 + (relation == IN_NOTE) for relation in RELATIONS)
_NOBODY = PhraseTable(NO_KEYS, np.zeros(0, np.int64))

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]


@dataclass(frozen=True, repr=False)
class CountMatch:
    """For each supported code and relation. A last row, of zeros, stands for every other code."""

    features: Floats
    word_ranges: Places
    precisions: Floats
    """Of the phrase at those words."""
    patients_by_word: Integers
    precisions_by_word: Floats
    """For each word and relation, the highest that any code has."""


class _Pairs(NamedTuple):
    edges: Unsigned
    """Where each phrase's start."""
    cells: Unsigned
    together: NDArray[np.int32]
    precisions: Doubles
    balanced: Doubles
    """The geometric mean of precision and recall."""


def match_counts(
    words: Words, phrases: Phrases, table: PhraseTable, patients: Integers, own: PhraseTable | None
) -> CountMatch:
    """`patients` is the pooled count of each supported code, or 0 to leave the code out."""
    first, last, own = phrases.first_words, phrases.last_words, own or _NOBODY
    order = np.argsort(phrases.keys)
    numbers, chosen, repeats = _distinct(phrases.keys, order, words.setbacks[last])
    keys, sizes = phrases.keys[chosen], phrases.sizes[chosen]
    by_cell = np.repeat(np.append(patients, 0), len(RELATIONS))
    counted = table.keys, table.counts, *table.runs_of(keys)
    pairs, alone, best = _pairs(keys, *counted, own.keys, own.counts, by_cell, _DOUBT)
    # Each phrase has the best precision of each relation, the best balance of each, and its size
    # if it is a convincing mention.
    best[:, -1] = sizes * (best[:, WHOLE_MENTION] > _CONVINCING)
    by_word = _by_word(best, numbers, first, last, len(words.stems))
    features, shown, precisions = _features(
        pairs, by_cell, by_word, first[chosen], last[chosen], sizes, repeats, tuple(RELATIONS)
    )
    return CountMatch(
        features.reshape(-1, len(RELATIONS), FEATURES),
        shown.reshape(-1, len(RELATIONS), 2),
        precisions.reshape(-1, len(RELATIONS)),
        alone[numbers[: len(words.stems)]],
        by_word[:, : len(RELATIONS)].astype(np.float32),
    )


@compiled
def _distinct(keys: Keys, order: Places, setbacks: Floats) -> tuple[Places, Places, Places]:
    """Each occurrence's phrase. For each phrase, the one that stands for it, and their number."""
    numbers, chosen = np.zeros(len(keys), np.intp), np.zeros(len(keys), np.intp)
    repeats, phrase = np.zeros(len(keys), np.intp), -1
    for own in order:
        if phrase < 0 or keys[own] != keys[chosen[phrase]]:
            phrase += 1
            chosen[phrase] = own
        # The first that no cue qualifies.
        other = chosen[phrase]
        if setbacks[own] < setbacks[other] or (setbacks[own] == setbacks[other] and own < other):
            chosen[phrase] = own
        numbers[own] = phrase
        repeats[phrase] += 1
    return numbers, chosen[: phrase + 1], repeats[: phrase + 1]


@compiled
def _pairs(
    phrases: Keys,
    keys: Keys,
    counts: Integers,
    starts: Unsigned,
    ends: Unsigned,
    own_keys: Keys,
    own_counts: Integers,
    patients: Integers,
    doubt: tuple[float, ...],
) -> tuple[_Pairs, Integers, Doubles]:
    """And for each phrase, its patients and its best values. All are less the patient's own."""
    room = 0
    for phrase in range(len(phrases)):
        room += np.intp(ends[phrase]) - starts[phrase]
    edges, cells = np.zeros(len(phrases) + 1, np.uint32), np.empty(room, np.uint32)
    together, precisions, balanced = np.empty(room, np.int32), np.empty(room), np.empty(room)
    alone, best = np.zeros(len(phrases), np.int64), np.zeros((len(phrases), 2 * len(doubt) + 1))
    size = own = 0
    for phrase in range(len(phrases)):
        for row in range(starts[phrase], ends[phrase]):
            key, count = keys[row], counts[row]
            while own < len(own_keys) and own_keys[own] < key:
                own += 1
            if own < len(own_keys) and own_keys[own] == key:
                count -= own_counts[own]
            cell = np.uint32(key - phrases[phrase] - np.uint64(1))
            if key == phrases[phrase]:
                alone[phrase] = count
            elif count > 0 and patients[cell] > 0:
                relation = cell % len(doubt)
                precision = count / (alone[phrase] + doubt[relation])
                balance = np.sqrt(precision * (count / (patients[cell] + 1.0)))
                cells[size], together[size] = cell, count
                precisions[size], balanced[size] = precision, balance
                best[phrase, relation] = max(best[phrase, relation], precision)
                later = len(doubt) + relation
                best[phrase, later] = max(best[phrase, later], balance)
                size += 1
        edges[phrase + 1] = size
    return _Pairs(edges, cells, together, precisions, balanced), alone, best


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
def _features(
    pairs: _Pairs,
    patients: Integers,
    by_word: Doubles,
    first: Places,
    last: Places,
    sizes: Places,
    repeats: Places,
    kinds: tuple[int, ...],
) -> tuple[Floats, Places, Floats]:
    """For each cell. And the words and the precision of the phrase that is its evidence."""
    edges, cells, together, precisions, balanced = pairs
    relations = len(kinds)
    values, rivals = np.zeros((len(patients), FEATURES)), np.zeros(by_word.shape[1])
    shown, of_shown = np.zeros((len(patients), 2), np.intp), np.zeros(len(patients), np.float32)
    most_telling = np.zeros(len(patients))
    for pair in range(edges[-1]):
        values[cells[pair], 1] = max(values[cells[pair], 1], precisions[pair])
    for phrase in range(len(sizes)):
        if edges[phrase] == edges[phrase + 1]:
            continue
        for column in range(len(rivals)):
            rivals[column] = max(by_word[first[phrase], column], by_word[last[phrase], column])
        size = sizes[phrase]
        length, often = 2 * np.log2(float(size)), min(np.log(1.0 + repeats[phrase]), 3.0)
        for pair in range(edges[phrase], edges[phrase + 1]):
            cell, precision, balance = cells[pair], precisions[pair], balanced[pair]
            relation = cell % relations
            share = balance / rivals[relations + relation]
            values[cell, SCORE] = max(values[cell, SCORE], balance)
            values[cell, 2] = max(values[cell, 2], balance * length)
            values[cell, 3] = max(values[cell, 3], balance * often)
            values[cell, 4] = max(values[cell, 4], 2 * balance * (share * share))
            values[cell, 9] += (balance * balance) * (balance * balance)
            if precision == values[cell, 1]:
                values[cell, 5] = max(values[cell, 5], together[pair])
                values[cell, 6] = max(values[cell, 6], size / 2)
                values[cell, 7] = max(values[cell, 7], precision / rivals[relation])
                values[cell, 8] = max(values[cell, 8], 1.0 if rivals[-1] > size else 0.0)
            # A phrase that points to the code beats one that merely occurs in all its notes.
            telling = precision * precision * (together[pair] / (patients[cell] + 1.0))
            if telling >= most_telling[cell]:
                most_telling[cell], of_shown[cell] = telling, precision
                shown[cell, 0], shown[cell, 1] = first[phrase], last[phrase]
    features = np.zeros(values.shape, np.float32)
    for cell in range(len(values)):
        if values[cell, SCORE] > 0:
            values[cell, SCORE], values[cell, 1] = 2 * values[cell, SCORE], 2 * values[cell, 1]
            values[cell, 5] = np.log(1 + values[cell, 5]) / 2
            values[cell, 9] = 2 * np.sqrt(np.sqrt(values[cell, 9]))
            for column in range(FEATURES):
                features[cell, column] = values[cell, column]
    return features, shown, of_shown
