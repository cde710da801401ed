"""What a finished job leaves: metrics, a report, and the bundle with its model card."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedicd.evaluation.frequency import f1_by_frequency
from fedicd.evaluation.scorecard import REST, sections
from fedicd.evaluation.scores import MERGED, CodeRow
from fedicd.files import write_file
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.classes import shown_label
from fedicd.models.bundle import ENCODER, Bundle
from fedicd.models.encoders.files import EncoderFiles
from fedicd.protocol.replies import FinalScores
from fedicd.reports.rendering import render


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
    encoder_files: EncoderFiles | None,
    metrics: Mapping[str, Any],
    *,
    share_disk: bool = False,
) -> None:
    card = render(__package__, "model-card.md", m=metrics, bundle=bundle)
    bundle.write(folder / "model", card)
    if encoder_files is not None:
        encoder_files.copy_to(folder / "model" / ENCODER, share_disk=share_disk)
