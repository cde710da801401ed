"""Agreeing on which named groups may have scores of their own, before any score is summed.

A group needs enough patients and sites, and no site may hold too much of it. The same goes for the
rest, whose scores the totals would give back. It takes three blind sums, since a site can judge its
share only once it knows the pooled size.
"""

from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.evaluation.counts import ScoredNote
from fedicd.evaluation.scorecard import GROUP_KINDS, View

Counts = NDArray[np.int64]
Walk = Generator[Counts, Counts, list[View]]
"""Yields this site's part of each sum, is sent its total, and returns the groups."""


@dataclass(frozen=True)
class GroupLimits:
    floor: int
    fewest_sites: int
    max_share: float
    """This site's own. The other two are the highest of any site."""
    contributes: bool
    """Whether this site is large enough to count as one of the fewest."""


def walk_groups(notes: Sequence[ScoredNote], named: Sequence[View], limits: GroupLimits) -> Walk:
    if not named:
        return []

    def is_enough(patients: int, sites: int) -> bool:
        return patients >= limits.floor and sites >= limits.fewest_sites

    def spread(own: Collection[ScoredNote]) -> tuple[int, int]:
        return len({note.subject for note in own}), bool(own) and limits.contributes

    def holds_too_much(own: Collection[ScoredNote], pooled: int) -> bool:
        return len(own) / max(pooled, 1) > limits.max_share

    members: dict[View, list[ScoredNote]] = {group: [] for group in named}
    for note in notes:
        for group in members.keys() & note.about.groups():
            members[group].append(note)
    rows = [[len(own), *spread(own)] for own in (notes, *members.values())]
    (all_notes, _, _), *totals = (yield np.array(rows).ravel()).reshape(-1, 3).tolist()
    sizes = dict(zip(named, totals, strict=True))
    large = [group for group in named if is_enough(*sizes[group][1:])]
    if not large:
        return []

    vetoes = yield np.array([holds_too_much(members[g], sizes[g][0]) for g in large], np.int64)
    fit = [group for group, vetoed in zip(large, vetoes.tolist(), strict=True) if not vetoed]
    if not fit:
        return []

    # The rest takes in the smallest groups, one by one, until it is fit itself.
    fit.sort(key=lambda group: (sizes[group][1], group))
    by_kind = [[group for group in fit if group[0] == kind] for kind in GROUP_KINDS]
    choices = [groups[taken:] for groups in by_kind for taken in range(len(groups))]
    rows = []
    for kept in choices:
        inside = {id(note) for group in kept for note in members[group]}
        rest = [note for note in notes if id(note) not in inside]
        pooled = all_notes - sum(sizes[group][0] for group in kept)
        rows.append([*spread(rest), holds_too_much(rest, pooled)])
    rests = (yield np.array(rows).ravel()).reshape(-1, 3).tolist()
    chosen: dict[str, list[View]] = {}
    for kept, (patients, sites, vetoed) in zip(choices, rests, strict=True):
        if not patients or (is_enough(patients, sites) and not vetoed):
            chosen.setdefault(kept[0][0], kept)
    return sorted(group for kept in chosen.values() for group in kept)
