"""What a dataset holds, for its own staff. It keeps no text but a sample to tell the language."""

import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fedicd.corpus.duplicates import text_key
from fedicd.corpus.findings import Findings, Tally
from fedicd.corpus.language import SAMPLE_TEXTS
from fedicd.corpus.notes import Note, SplitName
from fedicd.corpus.reading import read_placed
from fedicd.corpus.source import Source
from fedicd.corpus.splits import SPLITS, Splitter, stated_splits

_COMMONEST = 10


@dataclass(slots=True)
class _Text:
    """The notes that have one text."""

    place: str
    split: SplitName
    answer: int | None = None
    """The hash of the codes and the label."""
    notes: int = 0
    conflicting: bool = False
    straddling: bool = False


@dataclass(repr=False)
class Survey:
    splits: Counter[str] = field(default_factory=Counter)
    patients: set[str] = field(default_factory=set)
    without_patient: int = 0
    words: list[int] = field(default_factory=list)
    codes_of_notes: list[int] = field(default_factory=list)
    codes: Counter[str] = field(default_factory=Counter)
    services: Counter[str] = field(default_factory=Counter)
    years: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    with_evidence: int = 0
    with_principal: int = 0
    with_procedures: int = 0
    texts: dict[bytes, _Text] = field(default_factory=dict)
    sample: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, source: Source, splitter: Splitter, findings: Findings) -> "Survey":
        survey, stated = cls(), stated_splits([source])
        for place, note in read_placed(source, findings):
            survey._add(place, note, stated.get(note.subject) or splitter.place(note.subject))
        return survey

    def _add(self, place: str, note: Note, split: SplitName) -> None:
        self.splits[split] += 1
        if note.patient is None:
            self.without_patient += 1
        else:
            self.patients.add(note.patient)
        self.words.append(len(note.text.split()))
        if note.codes is not None:
            self.codes_of_notes.append(len(note.codes))
            self.codes.update(note.codes)
        self.with_evidence += bool(note.evidence)
        self.with_principal += bool(note.principal)
        self.with_procedures += bool(note.procedures)
        for counts, value in (
            (self.services, note.service),
            (self.years, note.date and note.date[:4]),
            (self.labels, note.label),
        ):
            counts.update([value] if value else [])
        if len(self.sample) < SAMPLE_TEXTS:
            self.sample.append(note.text[:2000])

        same = self.texts.setdefault(text_key(note.text), _Text(place, split))
        same.notes += 1
        same.straddling |= split != same.split
        if note.codes is not None or note.label is not None:
            answer = hash((note.codes, note.label))
            same.conflicting |= same.answer not in (None, answer)
            same.answer = answer

    def duplicates(self) -> dict[str, Tally]:
        """Each text counts once, at its first row."""
        tallies = {kind: Tally() for kind in ("repeated", "conflicting", "straddling")}
        for text in self.texts.values():
            kinds = (text.notes > 1, text.conflicting, text.straddling)
            for tally, holds in zip(tallies.values(), kinds, strict=True):
                if holds:
                    tally.add(text.place)
        return tallies

    def summary(self) -> dict[str, Any]:
        return {
            "notes": len(self.words),
            "coded_notes": len(self.codes_of_notes),
            "notes_with_evidence": self.with_evidence,
            "notes_with_principal": self.with_principal,
            "notes_with_procedures": self.with_procedures,
            "patients": len(self.patients),
            "notes_without_patient": self.without_patient,
            "splits": {name: self.splits[name] for name in SPLITS},
            "words": _spread(self.words),
            "codes_of_a_note": _spread(self.codes_of_notes),
            "distinct_codes": len(self.codes),
            "commonest_codes": dict(self.codes.most_common(_COMMONEST)),
            "services": dict(self.services.most_common()),
            "years": dict(sorted(self.years.items())),
            "labels": dict(self.labels.most_common()),
            "distinct_texts": len(self.texts),
            "duplicates": {kind: vars(tally) for kind, tally in self.duplicates().items()},
        }


def _spread(counts: list[int]) -> dict[str, float] | None:
    if not counts:
        return None
    return {"least": min(counts), "median": statistics.median(counts), "most": max(counts)}
