"""Ties a checkpoint to its notes: a job goes on with just those, and only if none has changed.

Otherwise the result would hold a patient who has since been erased, or be scored on notes that it
was trained on.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedicd.corpus.splits import count_subjects
from fedicd.digest import digest
from fedicd.models.encoders.store import kept_results
from fedicd.protocol.refusals import Refused
from fedicd.site.admission import Admitted, refusing
from fedicd.site.checkpoint import SiteCheckpoint
from fedicd.site.fingerprints import as_arrays, fingerprint, from_arrays
from fedicd.site.state_folder import SiteState
from fedicd.snapshot import Snapshot

_NOTES = "notes"


class _FirstStage(BaseModel):
    format: Literal[1] = 1
    dataset: str


def _first_stage(checkpoints: Path, run: str) -> Snapshot[_FirstStage]:
    """Named by the run, which is all that a pipeline's second stage knows of its first."""
    return Snapshot(checkpoints / digest("first stage", run).hex()[:32], _FirstStage)


def keep_first_stage(job: Admitted, site_state: SiteState) -> None:
    if len(job.stages) > 1:
        record = _FirstStage(dataset=job.settings.dataset)
        _first_stage(site_state.checkpoints, job.start.run).write(
            record, {_NOTES: as_arrays(job.notes)}
        )


def require_first_stage_unchanged(job: Admitted, site_state: SiteState) -> set[str]:
    """The second stage builds on an encoder that has learnt from those notes. Returns whose."""
    snapshot = _first_stage(site_state.checkpoints, job.start.run)
    with refusing("no_checkpoint"):
        if job.settings.pretrains or (record := snapshot.read()) is None:
            return set()
        used = from_arrays(snapshot.arrays(_NOTES))
    with refusing("data"):
        present = {fingerprint(s, n, coded=False): n.subject for s, n in job.read(record.dataset)}
    _require_all(used, present)
    return {present[mark] for mark in used}


def on_the_same_notes(job: Admitted, site_state: SiteState) -> Admitted:
    """A resumed stage, without the notes that were added since it began."""
    checkpoint = SiteCheckpoint(site_state.checkpoints, job)
    if checkpoint.recall().format == 1:
        job = _on_the_same_patients(job, site_state)
        keep_first_stage(job, site_state)
        checkpoint.keep_notes(job.notes)
        return job
    used = checkpoint.notes()
    _require_all(used, job.notes.keys())
    return job.narrowed(used)


def _require_all(used: set[int], present: Collection[int]) -> None:
    if missing := used.difference(present):
        raise Refused(
            "notes_changed",
            f"{len(missing):,} of {len(used):,} changed, are gone or were objected to",
        )


def _on_the_same_patients(job: Admitted, site_state: SiteState) -> Admitted:
    """A record of format 1 lists no notes, but the ledger lists the job's patients."""
    datasets = job.datasets
    # The ledger also has the patients of a first stage, which may have read any dataset.
    if kept_results(site_state.folder, job.settings.encoder, "encoder"):
        datasets = set(site_state.config().datasets)
    with refusing("data"):
        present = count_subjects(placed for name in datasets for placed in job.read(name))
    kept = {}
    for split, subjects in present.items():
        with refusing("ledger"):
            kept[split], used = site_state.ledger().covered(job.start.run, split, subjects)
        if gone := used - len(kept[split]):
            raise Refused("notes_changed", f"{gone:,} of the job's {split} patients are gone")
    return job.restricted(kept)
