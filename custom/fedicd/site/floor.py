"""The support floor: nothing released is specific to fewer patients than the policy names."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedicd.evaluation.scores import MERGED, CodeRow
from fedicd.protocol.replies import (
    Accepted,
    Census,
    CountTable,
    Dealt,
    Done,
    FinalScores,
    LabelList,
    Masked,
    Offered,
    Refusal,
    RoundScores,
    SealedSeeds,
    Seed,
    Signed,
    WordCount,
)
from fedicd.protocol.wire import Message, join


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


def respects_floor(reply: Message, floor: int) -> bool:
    """Checked again at the gate, apart from the code that built the reply."""
    patients: Iterable[int]
    match reply:
        case Refusal() | Accepted() | Done() | Offered() | Masked() | Seed() | SealedSeeds():
            return True
        case Dealt():
            return True
        case Signed():
            # It is of a model that the server has.
            return True
        case RoundScores():
            # They are of a whole split, which the census held to the floor.
            return True
        case WordCount():
            # Each of those words reached the floor at two sites.
            return True
        case Census():
            patients = reply.patients.values()
        case LabelList():
            sets = filter(None, (reply.labels, reply.labels.procedures))
            patients = [count for labels in sets for count in labels.patients.values()]
        case CountTable():
            patients = np.unique(join(reply.arrays, np.uint64)[1::2]).tolist()
        case FinalScores():
            patients = [
                e.patients
                for entries in (reply.rows, reply.parts, reply.thresholds)
                for e in entries
            ]
        case _:
            # Nobody has said where its counts are.
            return False
    return all(count >= floor for count in patients)
