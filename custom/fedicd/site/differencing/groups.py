"""Groups: the patients, or the notes, that have been in exactly the same jobs.

Any sum or difference of the jobs' totals weighs all of a group alike, and so does whatever two such
differences have in common. So if each group has the minimum of patients, none of those covers
fewer. The group that was in every job needs no minimum, since the other sites' patients are in it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.site.budget.ledger_file import Hashes

Mask = NDArray[np.bool_]


class Groups:
    def __init__(self, offered: Hashes, jobs: Sequence[Hashes], minimum: int, own_bits: int = 0):
        """`offered` has a key for each note that a new job could use, and masks go with it.

        Each of `jobs` has the keys that it used. All but a key's lowest `own_bits` are a keyed hash
        of its patient, so their order is one that the server cannot know or choose.
        """
        keys = np.unique(np.concatenate([offered, *jobs]))
        self._minimum = minimum
        self._places = np.searchsorted(keys, offered)
        self._patients = keys >> np.uint64(own_bits)
        self._groups = np.zeros(len(keys), np.intp)
        self._jobs = np.zeros((1, 0), bool)
        """For each group, which jobs it was in."""
        for job in jobs:
            used = np.zeros(len(keys), bool)
            used[np.searchsorted(keys, job)] = True
            self._groups, self._jobs = _divided(self._groups, self._jobs, used)
        ends = np.cumsum(np.bincount(self._groups))
        self._members = np.split(np.argsort(self._groups, kind="stable"), ends[:-1])

    def allowed(self, wanted: Mask) -> Mask:
        """`wanted`, without what would leave a part of a group under the minimum."""
        used = self._used(wanted)
        for group in np.unique(self._groups[used]):
            jobs, members = self._jobs[group], self._members[group]
            staying, leaving = members[used[members]], members[~used[members]]
            if jobs.any():
                if not len(leaving):
                    continue
                gone = np.unique(self._patients[leaving])
                others = np.setdiff1d(self._patients[staying], gone)
                cover = others[: max(0, self._minimum - len(gone))]
                used[staying[np.isin(self._patients[staying], cover)]] = False
                if len(gone) + len(cover) < self._minimum:
                    used[staying] = False
            rest = staying[used[staying]]
            if not jobs.all() and len(np.unique(self._patients[rest])) < self._minimum:
                used[rest] = False
        return wanted & used[self._places]

    def exposes(self, chosen: Mask) -> bool:
        """Whether a job of these would let some new combination of jobs cancel every large group.

        Only small groups would be left of it. Those come from a small split that had to leave
        whole, from jobs of the first release, or from a lower minimum.
        """
        after = _divided(self._groups, self._jobs, self._used(chosen))
        return self._isolable(*after) > self._isolable(self._groups, self._jobs)

    def without_a_group(self, chosen: Mask) -> Mask:
        """Less the minimum of patients, all from the largest group."""
        used = self._used(chosen)
        if not used.any():
            return chosen
        largest = used & (self._groups == np.bincount(self._groups[used]).argmax())
        cover = np.unique(self._patients[largest])[: self._minimum]
        return chosen & ~np.isin(self._patients[self._places], cover)

    def _used(self, chosen: Mask) -> Mask:
        used = np.zeros(len(self._groups), bool)
        used[self._places[chosen]] = True
        return used

    def _isolable(self, groups: NDArray[np.intp], jobs: Mask) -> int:
        """How many independent combinations of the jobs cover small groups alone."""
        if not jobs.size:
            return 0
        order = np.argsort(groups, kind="stable")
        groups, patients = groups[order], self._patients[order]
        first = np.ones(len(groups), bool)
        first[1:] = (groups[1:] != groups[:-1]) | (patients[1:] != patients[:-1])
        large = np.bincount(groups[first], minlength=len(jobs)) >= self._minimum
        other_sites = np.ones((1, jobs.shape[1]))
        every, hiding = (np.vstack([other_sites, own]) for own in (jobs, jobs[large]))
        return int(np.linalg.matrix_rank(every) - np.linalg.matrix_rank(hiding))


def _divided(groups: NDArray[np.intp], jobs: Mask, used: Mask) -> tuple[NDArray[np.intp], Mask]:
    """The groups and their jobs, after one more job."""
    kinds, groups = np.unique(2 * groups + used, return_inverse=True)
    return groups, np.column_stack([jobs[kinds // 2], kinds % 2 == 1])
