"""Counting the patients who have a short phrase and a code in one note."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.models.heads.mention.phrases import IN_NOTE, NO_KEYS, Integers, PhraseTable, suffix
from fedicd.models.heads.mention.runs import Unsigned, distinct, top
from fedicd.models.workers import on_cores
from fedicd.secagg.sparse import Keys

# Weak pairs add up in the learned weights. Those of a few patients are chance, and run to millions.
_WEAKEST_PAIR, _FEWEST_IN_A_WEAK_PAIR = 0.002, 5
MOST_PAIRS = 400_000
# Pairs are cut down to the strongest whenever there are this many times too many.
_SLACK = 5


class NotePairs(NamedTuple):
    keys: Keys
    patients: Integers
    needed: Integers
    strengths: NDArray[np.float64]

    @classmethod
    def strongest(cls, parts: Iterable[Self]) -> Self:
        """Of equally strong ones, the first."""
        every = cls(*map(np.concatenate, zip(*parts, strict=True)))
        # Or an own model's rare pairs would crowd out those that the shared model has weights for.
        rare, kept = every.patients < _FEWEST_IN_A_WEAK_PAIR, np.zeros(len(every.keys), bool)
        for own in map(np.flatnonzero, (rare, ~rare)):
            kept[own[top(every.strengths[own], MOST_PAIRS)]] = True
        places = np.flatnonzero(kept)
        return cls._make(column.take(places) for column in every)


def pairs_in_notes(
    patients: Iterable[Sequence[tuple[Sequence[str], Keys]]],
    alone: PhraseTable,
    rows: Mapping[str, int],
    least: int,
    keep: Callable[[Unsigned], Unsigned],
    cores: int,
) -> NotePairs:
    """From the codes and phrases of each patient's notes. `alone` counts the phrases."""
    recurs = alone.counts >= least
    known = PhraseTable(alone.keys[recurs], alone.counts[recurs])
    holders: dict[str, list[list[Unsigned]]] = defaultdict(list)
    for notes in patients:
        own: dict[str, list[Unsigned]] = defaultdict(list)
        for codes, phrases in notes:
            starts, ends = known.runs_of(phrases)
            numbers = keep(starts[starts < ends])
            for code in codes:
                own[code].append(numbers)
        for code, numbered in own.items():
            holders[code].append(numbered)

    tally = np.zeros(len(known.keys), np.int32)

    def pairs_with(code: str) -> NotePairs:
        sets = [own[0] if len(own) == 1 else distinct(np.concatenate(own)) for own in holders[code]]
        numbers, counts = _recurring(np.concatenate(sets), least, tally)
        strength = counts**2 / ((known.counts.take(numbers) + 2) * (len(sets) + 1))
        needed = np.where(strength < _WEAKEST_PAIR, max(least, _FEWEST_IN_A_WEAK_PAIR), least)
        kept = np.flatnonzero(counts >= needed)
        kept = kept[np.argsort(numbers[kept])]
        keys = known.keys.take(numbers[kept]) | np.uint64(suffix(rows[code], IN_NOTE))
        return NotePairs(keys, counts[kept], needed[kept], strength[kept])

    parts, size = [NotePairs(NO_KEYS, np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))], 0
    common = sorted(code for code, own in holders.items() if len(own) >= least)
    for part in on_cores(pairs_with, common, cores):
        parts.append(part)
        if (size := size + len(part.keys)) > _SLACK * MOST_PAIRS:
            parts, size = [NotePairs.strongest(parts)], 0
    return NotePairs.strongest(parts)


@compiled
def _recurring(
    numbers: Unsigned, least: int, tally: NDArray[np.int32]
) -> tuple[Unsigned, Integers]:
    """Those that occur at least so often, and how often. `tally` is zeros, and is left so."""
    found, size = np.empty(len(numbers) // least + 1, np.uint32), np.uint32(0)
    for number in numbers:
        tally[number] += 1
        found[size] = number
        size = np.uint32(size + (tally[number] == least))
    counts = np.empty(size, np.int64)
    for place in range(size):
        counts[place] = tally[found[place]]
    for number in numbers:
        tally[number] = 0
    return found[:size], counts
