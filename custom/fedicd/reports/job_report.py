"""What a job did and how it scored. It is written as `metrics.json`, and shown in the report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from fedicd.dp.guarantee import Guarantee, Unit
from fedicd.evaluation.filing import FilingCounts, filing_parts
from fedicd.evaluation.gain import Gain
from fedicd.evaluation.scorecard import REST, Duplicates, Part, sections
from fedicd.evaluation.scores import MERGED, CodeRow, Scores
from fedicd.files import write_file
from fedicd.icd.codes import Level
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import system_for
from fedicd.protocol.replies import FinalScores
from fedicd.settings import Settings
from fedicd.version import VERSION

METRICS_FILE = "metrics.json"
_NO_ROWS = (
    "There are no results by code: beside an earlier job's, they could show the codes of a few "
    "patients. Each site's own report has them."
)

PartScores = dict[str, int | float]
"""The scores of some of the notes, with how many notes and patients those are."""


class _Section(BaseModel):
    """A field that was never set is left out of the file, and one that was set to None is null."""

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    @model_serializer(mode="wrap")
    def _as_set(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {
            key: value for key, value in serialise(self).items() if key in self.model_fields_set
        }


class RoundEntry(_Section):
    round: int
    stage: str
    sites: int | None = None
    validation: Scores | None
    absent: list[str] = []


class Privacy(_Section):
    epsilon: float | None
    delta: float | None
    unit: Unit | None = None

    @classmethod
    def of(cls, guarantee: Guarantee) -> Self:
        return cls(**guarantee.summary())


class Labels(_Section):
    level: Level
    codes: int
    floor: int


class EncoderEntry(_Section):
    name: str
    digest: str
    round: int


class Preflight(_Section):
    ready: bool
    sites: dict[str, str]
    """For each: `accepted`, `absent`, or the rule by which it refused."""


class CodeEntry(_Section):
    code: str
    patients: int
    true: int
    false: int
    missed: int
    f1: float


class JobReport(_Section):
    """The server's has all that applies to its job. A site's own has less, and is `local`."""

    format: Literal[1]
    fedicd: str
    sites: list[str]
    best_round: int | None = None
    rounds: list[RoundEntry] = []
    test: dict[str, float | None] | None = None
    privacy: Privacy | None = None
    warnings: list[str]
    settings: Settings
    resumes: int = 0
    local: bool = False
    notes: dict[str, int] = {}
    patients: dict[str, int] = {}
    encoder: EncoderEntry | None = None
    labels: Labels | None = None
    shared_words: bool = False
    """Whether the job kept to them."""
    preflight: Preflight | None = None
    pooled: Scores = {}
    """In a site's own report, the final scores of all sites."""
    final_split: Literal["validation", "test"] | None = None
    validation: dict[str, float | None] | None = None
    duplicates: Duplicates | None = None
    per_text: PartScores = {}
    levels: dict[str, PartScores] = {}
    periods: dict[str, PartScores] = {}
    services: dict[str, PartScores] = {}
    alone: PartScores = {}
    sheet: PartScores = {}
    principal: PartScores = {}
    procedures: PartScores = {}
    classes: list[str] = []
    thresholds: dict[str, float] = {}
    codes: list[CodeEntry] = []
    seconds: dict[str, float] = {}
    site: str = ""
    """In a site's own report, as are the rest."""
    date: str = ""
    own: PartScores = {}
    """Of the site's own model. All other scores are the shared model's."""
    own_filing: dict[str, PartScores] = {}
    """Its `sheet`, `principal` and `procedures`."""
    own_split: Literal["validation", "test"] | None = None
    own_codes: list[CodeEntry] = []
    gain: Gain | None = None

    @classmethod
    def begin(cls, settings: Settings, sites: list[str], **known: Any) -> Self:
        return cls(format=1, fedicd=VERSION, sites=sites, warnings=[], settings=settings, **known)

    @classmethod
    def own_to(
        cls, site: str, settings: Settings, sites: list[str], notes: Mapping[Any, int]
    ) -> Self:
        date = f"{datetime.now(UTC):%Y-%m-%d}"
        return cls.begin(settings, sites, local=True, site=site, date=date, notes=notes)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / METRICS_FILE).read_bytes())

    def write(self, folder: Path) -> None:
        write_file(folder / METRICS_FILE, json.dumps(self.model_dump(mode="json"), indent=1) + "\n")

    @property
    def final_scores(self) -> dict[str, float | None]:
        return (self.test if self.final_split == "test" else self.validation) or {}

    @property
    def label_system(self) -> LabelSystem:
        """An evaluation learns its model's classes only from the final scores."""
        return system_for(self.classes if self.final_split else self.settings.labels.classes)

    @property
    def merged_row(self) -> str:
        """The name of the row for all under the floor. A class may well be named as that is."""
        return MERGED if self.label_system.published else REST

    def warn(self, warning: str) -> None:
        """Once, however often a step is repeated."""
        if warning not in self.warnings:
            self.warnings.append(warning)

    def add_final(self, final: FinalScores) -> None:
        # Under differential privacy nothing is released by code, so there are no means over codes.
        means = {name: final.scores.get(name) for name in ("macro_f1", "weighted_f1")}
        self.final_split = final.split
        setattr(self, final.split, {**final.scores} | means)
        for name, section in sections(final.parts, final.duplicates).items():
            setattr(self, name, section)
        if final.classes:
            self.classes = list(final.classes)
        if final.thresholds:
            self.thresholds = {entry.code: entry.threshold for entry in final.thresholds}
        if not ("macro_f1" in final.scores or self.settings.private):
            self.warn(_NO_ROWS)
        self.codes = self._entries(final.rows)

    def add_own(self, overall: Part, rows: Sequence[CodeRow]) -> None:
        self.own = {"notes": overall.notes, "patients": overall.patients, **overall.scores}
        self.own_split, self.own_codes = self.final_split, self._entries(rows)

    def add_own_filing(self, counts: FilingCounts) -> None:
        self.own_filing = dict(sections(filing_parts(counts.table), None))

    def _entries(self, rows: Sequence[CodeRow]) -> list[CodeEntry]:
        system = self.label_system
        names = {row.code: system.shown(row.code) for row in rows} | {MERGED: self.merged_row}
        return [
            CodeEntry(**asdict(row) | {"code": names[row.code], "f1": round(row.f1, 4)})
            for row in rows
        ]
