"""The support floor: nothing released is specific to fewer patients than the policy names."""

import functools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from fedicd.evaluation.scorecard import (
    GROUP_KINDS,
    PER_ROW,
    PER_TEXT,
    REST,
    Part,
    Scorecard,
    Tally,
    View,
)
from fedicd.evaluation.scores import CodeRow
from fedicd.privacy.replies import Census, FinalScores, LabelList, PhraseCounts, Reply
from fedicd.privacy.wire import join

MERGED = "other"


def merge_rare_rows(rows: Sequence[CodeRow], floor: int) -> list[CodeRow]:
    """Codes under the floor as one row, so that the totals do not give them back.

    Adding up their patients would count one patient with five rare codes as five. So the merged
    row also takes in the rarest code that does reach the floor, and states that code's patients,
    which is a true lower bound.
    """
    common = sorted((row for row in rows if row.patients >= floor), key=lambda row: -row.patients)
    rare = [row for row in rows if row.patients < floor]
    if not common or not rare:
        return common
    rare.append(common.pop())
    totals = (sum(getattr(row, name) for row in rare) for name in ("true", "false", "missed"))
    return [*common, CodeRow(MERGED, rare[-1].patients, *totals)]


def parts_at_floor(card: Scorecard, floor: int, fewest_sites: int) -> list[Part]:
    """Nothing released, and nothing left over from the totals, is of too few patients or sites."""
    tallies = {view: t for view, t in card.tallies.items() if view != PER_ROW and t.grid["notes"]}
    if 0 < card.patients_repeated < floor:
        tallies.pop(PER_TEXT, None)
    parts = [t.part(view) for view, t in tallies.items() if view[0] not in GROUP_KINDS]
    for kind in GROUP_KINDS:
        groups = {view: tally for view, tally in tallies.items() if view[0] == kind}
        parts += _groups_at_floor(groups, (kind, REST), floor, fewest_sites)
    return [part for part in parts if part.patients >= floor]


def _groups_at_floor(groups: dict[View, Tally], rest: View, floor: int, sites: int) -> list[Part]:
    """As with codes, the rest take in a group that is large enough, unless one of them is."""

    def is_enough(view: View) -> bool:
        return groups[view].grid["patients"] >= floor and groups[view].grid["sites"] >= sites

    named = [view for view in groups if view != rest and is_enough(view)]
    merged = [view for view in groups if view not in named]
    if named and merged and not any(map(is_enough, merged)):
        merged.append(min(named, key=lambda view: (groups[view].grid["patients"], view)))
    parts = [groups[view].part(view) for view in named if view not in merged]
    if parts and merged:
        # A patient may be in several, so the sum is no bound.
        patients = max(groups[view].grid["patients"] for view in merged)
        parts.append(
            functools.reduce(operator.add, (groups[view] for view in merged)).part(rest, patients)
        )
    return parts


def respects_floor(reply: Reply, floor: int) -> bool:
    """Checked again at the gate, apart from the code that built the reply."""
    patients: Iterable[int] = ()
    match reply:
        case Census():
            patients = reply.patients.values()
        case LabelList():
            patients = reply.labels.patients.values()
        case PhraseCounts():
            patients = np.unique(join(reply.arrays, np.uint64)[1::2]).tolist()
        case FinalScores():
            patients = [
                e.patients
                for entries in (reply.rows, reply.parts, reply.thresholds)
                for e in entries
            ]
    return all(count >= floor for count in patients)
