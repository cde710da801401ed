"""What a site keeps of a stage, so that it can go on in another process.

It is the site's own record of what it opened itself. The server's word never replaces it.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedicd.evaluation.scores import Scores
from fedicd.icd.labels import LabelSet
from fedicd.models.shared_words import SharedWords
from fedicd.protocol.refusals import Refused
from fedicd.site.admission import Admitted, refusing
from fedicd.site.fingerprints import as_arrays, from_arrays
from fedicd.snapshot import Arrays, Snapshot, forget_abandoned

_NOTES = "notes"
_WORDS = "words"


class Validated(BaseModel):
    model: str
    scores: Scores


class Inherited(BaseModel):
    """What a stage had reached under the first release, which verified no model."""

    rounds: int
    models: dict[int, str]
    """The digest of each round's model, as far as the site knows them."""


class Record(BaseModel):
    format: Literal[1, 2] = 2
    """1 has no fingerprints of the notes beside it."""
    floor: int
    final_split: Literal["validation", "test"]
    labels: LabelSet | None = None
    has_words: bool = False
    """Whether the stage keeps to shared words, which lie beside this."""
    validated: dict[int, Validated] = Field(default_factory=dict)
    lineages: dict[int, str] = Field(default_factory=dict)
    """For each round whose Adam moments are kept, the digest of the models that they came from."""
    opening: str = ""
    """The digest of the rosters before the rounds, whose fresh keys tell this start of the stage
    from any other. The first release left it empty."""
    verified: dict[int, str] = Field(default_factory=dict)
    """For each round whose total the site verified, the statement that it signed."""
    inherited: Inherited | None = None


class SiteCheckpoint:
    record: Record

    def __init__(self, checkpoints: Path, job: Admitted) -> None:
        """Named by the job's terms, so a server can neither choose a path nor swap two jobs."""
        forget_abandoned(checkpoints)
        self._snapshot = Snapshot(checkpoints / job.terms.hex()[:32], Record)
        self._statistics = [statistic.name for statistic in job.settings.statistics]

    def begin(
        self,
        record: Record,
        notes: Iterable[int],
        statistics: Mapping[str, Arrays],
        words: SharedWords | None,
    ) -> None:
        parts = {_NOTES: as_arrays(notes), **statistics}
        if words:
            parts[_WORDS] = as_arrays(words.agreed)
        record = record.model_copy(update={"has_words": bool(words)})
        self._snapshot.write(record, parts)
        self.record = record

    def recall(self) -> Record:
        with refusing("no_checkpoint"):
            record = self._snapshot.read()
        if record is None:
            raise Refused("no_checkpoint", f"{self._snapshot.folder} does not exist")
        self.record = record
        return record

    def notes(self) -> set[int]:
        """The fingerprints of those that the stage began with."""
        with refusing("no_checkpoint"):
            return from_arrays(self._snapshot.arrays(_NOTES))

    def keep_notes(self, notes: Iterable[int]) -> None:
        self._write({_NOTES: as_arrays(notes)}, format=2)

    def statistic(self, name: str) -> Arrays:
        with refusing("no_checkpoint"):
            return self._snapshot.arrays(name)

    def words(self) -> SharedWords:
        with refusing("no_checkpoint"):
            return SharedWords(frozenset(from_arrays(self._snapshot.arrays(_WORDS))))

    def moments(self, number: int) -> Arrays:
        with refusing("no_checkpoint"):
            return self._snapshot.arrays(f"moments-{number}")

    def keep_moments(self, number: int, lineage: str, moments: Arrays) -> None:
        """And those of the round before, from which this one is repeated if its sum never opens."""
        before = {n: known for n, known in self.record.lineages.items() if n == number - 1}
        self._write({f"moments-{number}": moments}, lineages=before | {number: lineage})

    def keep_validation(self, number: int, model: str, scores: Scores) -> None:
        validated = {number: Validated(model=model, scores=scores)}
        self._write({}, validated=self.record.validated | validated)

    def keep_verified(self, number: int, statement: str) -> None:
        self._write({}, verified=self.record.verified | {number: statement})

    def keep_inherited(self, inherited: Inherited) -> None:
        self._write({}, inherited=inherited)

    def forget_moments(self) -> None:
        if self.record.lineages:
            self._write({}, lineages={})

    def _write(self, new: dict[str, Arrays], **changes: object) -> None:
        record = self.record.model_copy(update=changes)
        moments = (f"moments-{number}" for number in record.lineages)
        self._snapshot.write(record, new, [_NOTES, _WORDS, *self._statistics, *moments])
        self.record = record
