"""What a finished job leaves: metrics, a report, and the bundle with its model card."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedicd.evaluation.frequency import f1_by_frequency
from fedicd.evaluation.scorecard import REST, sections
from fedicd.evaluation.scores import CodeRow
from fedicd.federation.admission import Admitted
from fedicd.files import write_file
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.classes import shown_label
from fedicd.learning.bundle import ENCODER, Bundle
from fedicd.learning.checkpoint import Checkpoint
from fedicd.pages.rendering import render
from fedicd.privacy.floor import MERGED
from fedicd.privacy.replies import FinalScores
from fedicd.version import VERSION


def _shown(code: str, classes: Sequence[str]) -> str:
    """A class may well be named as the merged row of codes is."""
    return REST if classes and code == MERGED else shown_label(code, classes)


def final_section(final: FinalScores) -> dict[str, Any]:
    rows = [
        asdict(row) | {"code": _shown(row.code, final.classes), "f1": round(row.f1, 4)}
        for row in final.rows
    ]
    # Under differential privacy nothing is released by code, so there are no means over codes.
    scores = {**final.scores} | {n: final.scores.get(n) for n in ("macro_f1", "weighted_f1")}
    found = {
        "final_split": final.split,
        final.split: scores,
        **sections(final.parts, final.duplicates),
    }
    if final.classes:
        found["classes"] = list(final.classes)
    if final.thresholds:
        found["thresholds"] = {entry.code: entry.threshold for entry in final.thresholds}
    return found | {"codes": rows}


def write_report(folder: Path, metrics: Mapping[str, Any], catalogue: Catalogue) -> None:
    write_file(folder / "metrics.json", json.dumps(metrics, indent=1) + "\n")
    rows = [
        CodeRow(**{n: v for n, v in row.items() if n != "f1"}) for row in metrics.get("codes", ())
    ]
    merged = _shown(MERGED, metrics.get("classes", ()))
    named = [row for row in rows if row.code != merged]
    bands = f1_by_frequency(named, {row.code: row.patients for row in named})
    page = render(
        __package__, "report.html", m=metrics, title=catalogue.describe, merged=merged, bands=bands
    )
    write_file(folder / "report.html", page)


def write_model(
    folder: Path,
    bundle: Bundle,
    checkpoint: Checkpoint | None,
    metrics: Mapping[str, Any],
    *,
    share_disk: bool = False,
) -> None:
    card = render(__package__, "model-card.md", m=metrics, bundle=bundle)
    bundle.write(folder / "model", card)
    if checkpoint is not None:
        checkpoint.copy_to(folder / "model" / ENCODER, share_disk=share_disk)


def _about(job: Admitted) -> dict[str, Any]:
    settings = job.settings.model_dump(mode="json")
    return {
        "format": 1,
        "fedicd": VERSION,
        "settings": settings,
        "sites": job.start.sites,
        "warnings": [],
    }


def report_own_losses(
    folder: Path, job: Admitted, losses: Mapping[int, float], kept_round: int, encoder_digest: str
) -> None:
    rounds = [
        {"round": n, "stage": "pretrain", "validation": {"loss": x}} for n, x in losses.items()
    ]
    encoder = {"name": job.settings.name, "digest": encoder_digest, "round": kept_round}
    local = {"local": True, "notes": job.sizes.notes, "rounds": rounds, "encoder": encoder}
    write_report(folder, _about(job) | local, Catalogue({}, {}))


def report_own_scores(
    folder: Path,
    job: Admitted,
    catalogue: Catalogue,
    own: FinalScores,
    pooled: FinalScores,
    masking_seconds: float,
) -> None:
    """They never leave the site."""
    local = {
        "local": True,
        "notes": job.sizes.notes,
        "pooled": pooled.scores,
        "seconds": {"masking": round(masking_seconds, 3)},
    }
    write_report(folder, _about(job) | local | final_section(own), catalogue)


def keep_site_model(folder: Path, job: Admitted, bundle: Bundle, pooled: FinalScores) -> None:
    metrics = _about(job) | final_section(pooled)
    write_model(folder, bundle, job.checkpoint, metrics, share_disk=True)
