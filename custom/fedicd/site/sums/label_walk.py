"""Agreeing on the label set by blind sums, with no catalogue.

The sites count patients for every root, such as a category, keep those at the floor, extend the
survivors by one character, and so on. A rare code is never counted unless its parent is common.
With a public list there is one sum, over the list.
"""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note, labelled
from fedicd.icd.labels import HEAD_VERSION, LabelSet
from fedicd.icd.pcs import PROCEDURES
from fedicd.job import Job
from fedicd.secagg.contribution import MODULUS
from fedicd.settings import LabelSettings, ProcedureLabels, Settings

# Ends a whole code, to tell "E11 itself" from "any code that starts with E11".
_END = "$"
_PATIENTS, _NOTES, _LACKING = range(3)


def can_learn(settings: Settings, labels: LabelSet) -> bool:
    """Only a head that knows the catalogue can suggest a listed code that is under the floor."""
    return bool(labels.codes if settings.head_spec.knows_catalogue else labels.patients)


class LabelWalk:
    def __init__(
        self,
        notes: Sequence[Note],
        settings: LabelSettings,
        label_list: list[str] | None,
        floor: int,
        pooled_notes: int,
    ) -> None:
        self._settings = settings
        self._floor = floor
        self._pooled_notes = pooled_notes
        self._system = system = settings.label_system
        listed, level = system.listed(label_list), settings.level
        self._public = None if listed is None else sorted(system.all_at_level(listed, level))
        self._patients: dict[str, set[str]] = defaultdict(set)
        self._notes: Counter[str] = Counter()
        holders: dict[str, list[str]] = defaultdict(list)
        for note in notes:
            for code in system.all_at_level(note.codes or (), level):
                holders[code].append(note.subject)
        for code, subjects in holders.items():
            self._notes[code + _END] = len(subjects)
            for node in (code + _END, code, *system.ancestors(code)):
                self._patients[node].update(subjects)
        self._kept: dict[str, int] = {}
        if self._public is None:
            self._frontier = self._nodes(sorted(system.all_at_level(system.roots, level)))
        else:
            self._frontier = [code + _END for code in self._public]

    def _nodes(self, labels: Iterable[str]) -> list[str]:
        """A label that can have no children needs no sum to tell it from them."""
        system, level = self._system, self._settings.level
        return [label if any(system.children(label, level)) else label + _END for label in labels]

    @property
    def finished(self) -> bool:
        return not self._frontier

    @property
    def rows(self) -> int:
        """The server sees the vector's length, so that says little of how many nodes survived."""
        return 1 << max(12, len(self._frontier).bit_length())

    def counts(self) -> NDArray[np.int64]:
        counts = np.zeros((self.rows, 3), np.int64)
        for row, node in zip(counts, self._frontier, strict=False):
            row[_PATIENTS] = len(self._patients.get(node, ()))
            if self._settings.min_share:
                row[_NOTES] = self._notes[node]
            if self._settings.at_every_site and not row[_PATIENTS]:
                # Random, so that the total says whether any site lacks the code, not how many do.
                row[_LACKING] = secrets.randbelow(MODULUS)
        return counts

    def advance(self, totals: NDArray[np.int64]) -> None:
        frontier: list[str] = []
        for (patients, notes, lacking), node in zip(totals.tolist(), self._frontier, strict=False):
            if patients < self._floor or lacking:
                continue
            if not node.endswith(_END):
                children = self._system.children(node, self._settings.level)
                frontier += [node + _END, *self._nodes(children)]
            elif notes / self._pooled_notes >= self._settings.min_share:
                self._kept[node.removesuffix(_END)] = patients
        self._frontier = frontier

    def label_set(self) -> LabelSet:
        # Whether a code under the floor meets a restriction is itself a fact about few patients.
        counted = self._settings.min_share or self._settings.at_every_site
        return LabelSet(
            self._settings.level,
            sorted(self._kept) if self._public is None or counted else self._public,
            dict(sorted(self._kept.items())),
            self._floor,
            closed=bool(counted) or self._public is not None,
            head_version=HEAD_VERSION,
        )


class JobWalk:
    """The walk over a job's own labels and, in the same sums, that over its procedures."""

    def __init__(self, job: Job, notes: Sequence[Note], floor: int, pooled_notes: int) -> None:
        settings = job.settings
        self._walks = [LabelWalk(notes, settings.labels, job.label_list, floor, pooled_notes)]
        if settings.learns_procedures:
            coded = list(labelled(notes, PROCEDURES))
            self._walks.append(LabelWalk(coded, ProcedureLabels(), None, floor, pooled_notes))

    @property
    def finished(self) -> bool:
        return all(walk.finished for walk in self._walks)

    def counts(self) -> NDArray[np.int64]:
        return np.concatenate([walk.counts() for walk in self._walks if not walk.finished])

    def advance(self, totals: NDArray[np.int64]) -> None:
        for walk in [walk for walk in self._walks if not walk.finished]:
            own, totals = np.split(totals, [walk.rows])
            walk.advance(own)

    def label_set(self) -> LabelSet:
        labels, *others = (walk.label_set() for walk in self._walks)
        return replace(labels, procedures=next((own for own in others if own.patients), None))


def walk_together(job: Job, sites: Sequence[Sequence[Note]], floor: int) -> LabelSet:
    """For one user who holds every site's notes, and so needs no blind sum."""
    pooled = sum(map(len, sites))
    walks = [JobWalk(job, own, floor, pooled) for own in sites]
    while not walks[0].finished:
        totals = np.sum([walk.counts() for walk in walks], axis=0)
        for walk in walks:
            walk.advance(totals)
    return walks[0].label_set()
