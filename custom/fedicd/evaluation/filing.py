"""Counts behind the scores of the sheet, the principal diagnosis and the procedures."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.evaluation.counts import UNIT, ScoredNote
from fedicd.evaluation.ranking import DECIDED
from fedicd.evaluation.scorecard import Kind, Part
from fedicd.evaluation.scores import rounded

KINDS: tuple[Kind, ...] = ("sheet", "principal", "procedures")
_COLUMNS = ("patients", "notes", "true", "given", "gold", "with_gold", "average_precision")

Counts = NDArray[np.int64]


class FilingCounts:
    def __init__(self) -> None:
        self._counts = np.zeros((len(KINDS), len(_COLUMNS)), np.int64)
        self._subjects: dict[Kind, set[str]] = defaultdict(set)

    def _add(
        self,
        kind: Kind,
        subject: str,
        given: Collection[str | None],
        gold: Collection[str],
        average_precision: float = 0,
    ) -> None:
        true = sum(code in given for code in gold)
        self._subjects[kind].add(subject)
        own = [0, 1, true, len(given), len(gold), bool(gold), round(average_precision * UNIT)]
        self._counts[KINDS.index(kind)] += own

    def add(self, other: "FilingCounts") -> None:
        self._counts += other._counts
        for kind, subjects in other._subjects.items():
            self._subjects[kind] |= subjects

    def add_sheet(self, note: Note, diagnoses: Collection[str], principal: str | None) -> None:
        self._add("sheet", note.subject, diagnoses, set(note.codes or ()))
        if note.principal:
            self._add("principal", note.subject, [principal], [note.principal])

    def add_procedures(self, note: ScoredNote) -> None:
        """It is decided."""
        suggested = note.ranking.codes_where(note.ranking.suggested(DECIDED))
        self._add("procedures", note.subject, suggested, note.gold, note.average_precision)

    @property
    def table(self) -> Counts:
        """A row for each kind, which starts with its patients. Tables add across sites."""
        table = self._counts.copy()
        table[:, 0] = [len(self._subjects[kind]) for kind in KINDS]
        return table


def patients_by_kind(notes: Sequence[Note]) -> Counts:
    """Those whose coders gave what each kind is scored against."""
    coded = (
        [n for n in notes if n.codes],
        [n for n in notes if n.principal],
        [n for n in notes if n.procedures],
    )
    return np.array([len({note.subject for note in own}) for own in coded])


def filing_parts(table: Counts) -> Iterator[Part]:
    for kind, row in zip(KINDS, table.reshape(len(KINDS), -1).tolist(), strict=True):
        patients, notes, true, given, gold, with_gold, average_precision = row
        if not gold:
            continue
        scores = {
            "micro_f1": 2 * true / (given + gold),
            "micro_precision": true / max(given, 1),
            "micro_recall": true / gold,
        }
        if kind == "procedures":
            scores["map"] = average_precision / UNIT / with_gold
        yield Part(
            kind,
            "",
            notes,
            patients,
            rounded({"accuracy": true / gold} if kind == "principal" else scores),
        )
