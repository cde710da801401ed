"""Which of a split's notes a job may use, given what earlier jobs used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedicd.site.budget.ledger_file import Hashes
from fedicd.site.differencing.groups import Groups, Mask

NOTE_BITS = 24
"""A note's key is its patient's hash, with these lowest bits from a hash of what it holds."""


@dataclass(frozen=True, repr=False)
class Earlier:
    """One split of the earlier jobs without differential privacy."""

    patients: Sequence[Hashes]
    """Of each job whose totals can be subtracted from this one's."""
    notes: Sequence[Hashes]
    """Of those of them whose notes are known."""
    all_patients: Sequence[Hashes]
    """Of every job. Pretraining and coding have only their census and their words in common."""
    rewritten: Sequence[Hashes] = ()
    """The patients of each job some of whose notes have since been replaced. A new letterhead does
    that and changes no total, so it would not hide a correction that came with it."""


def choose(
    patients: Hashes, notes: Hashes, earlier: Earlier, minimum: int, floor: int
) -> Mask | None:
    """`patients` and `notes` have an entry for each note. None if no choice is safe.

    Both need groups. By patients alone, one corrected note would be the whole difference between
    two jobs. By notes alone, a new letterhead on every note would hide that one patient has left.
    """
    by_patient = Groups(patients, earlier.patients, minimum)
    everything = np.ones(len(notes), bool)

    def size(chosen: Mask) -> int:
        return len(np.unique(patients[chosen]))

    # A small split may be exported anew, as long as that changes the notes of all its patients.
    fewest = min(minimum, max(floor, size(by_patient.allowed(everything))))
    by_note = Groups(notes, earlier.notes, fewest, NOTE_BITS)

    def allowed(wanted: Mask) -> Mask:
        while (fewer := by_note.allowed(by_patient.allowed(wanted))).sum() < wanted.sum():
            wanted = fewer
        return wanted

    def is_safe(chosen: Mask) -> bool:
        return not (by_patient.exposes(chosen) or by_note.exposes(chosen))

    def near_to(chosen: Mask) -> list[Hashes]:
        own = np.unique(patients[chosen])
        return [
            *(job for job in earlier.all_patients if 0 < len(np.setxor1d(own, job)) < minimum),
            *(job for job in earlier.rewritten if np.array_equal(own, np.unique(job))),
        ]

    most = allowed(everything)
    near = near_to(most)
    if is_safe(most) and not near:
        return most
    wishes = [
        *(np.isin(notes, job) for job in earlier.notes),
        *(np.isin(patients, job) for job in near),
        by_patient.without_a_group(most),
        by_note.without_a_group(most),
    ]
    safe = list(filter(is_safe, [most, *map(allowed, wishes)]))
    # A job that is still near is of the other kind or of the first release, which gives away too
    # little to be worth most of a small split. Or it was rewritten, and the census sees to that.
    apart = [c for c in safe if size(c) >= min(minimum, size(most) / 2) and not near_to(c)]
    return max(apart or safe, key=size, default=None)
