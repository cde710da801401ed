"""The support floor: nothing released is specific to fewer patients than the policy names."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from fedicd.evaluation.scorecard import PER_ROW, REST, Part, Scorecard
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


def parts_at_floor(card: Scorecard, floor: int) -> list[Part]:
    """The notes outside every named group are one more group. If they are too few, they take in
    the smallest named one, so that the totals do not give them back."""
    tallies = {view: t for view, t in card.tallies.items() if view != PER_ROW and t.grid["notes"]}
    patients = {view: tally.grid["patients"] for view, tally in tallies.items()}
    for rest in [view for view in tallies if view[1] == REST and patients[view] < floor]:
        named = [view for view in tallies if view[0] == rest[0] and view != rest]
        smallest = min(named, key=lambda view: (patients[view], view))
        tallies[rest] += tallies.pop(smallest)
        # Some may be in both, so the sum is no bound.
        patients[rest] = patients[smallest]
    kinds = Counter(kind for kind, _ in tallies)
    return [
        tally.part(view, patients[view])
        for view, tally in tallies.items()
        if patients[view] >= floor and (view[1] != REST or kinds[view[0]] > 1)
    ]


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
