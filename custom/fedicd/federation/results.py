"""What a finished job leaves: metrics, a report, and the bundle with its model card."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fedicd.federation.admission import Admitted
from fedicd.files import write_file
from fedicd.icd.catalogue import Catalogue
from fedicd.learning.bundle import ENCODER, Bundle
from fedicd.learning.checkpoint import Checkpoint
from fedicd.privacy.floor import MERGED
from fedicd.privacy.replies import FinalScores
from fedicd.version import VERSION

_TEMPLATES = Environment(
    loader=PackageLoader("fedicd.federation"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def final_section(final: FinalScores) -> dict[str, Any]:
    rows = [asdict(row) | {"f1": round(row.f1, 4)} for row in final.rows]
    # Under differential privacy nothing is released by code, so there are no means over codes.
    scores = {**final.scores} | {n: final.scores.get(n) for n in ("macro_f1", "weighted_f1")}
    return {"final_split": final.split, final.split: scores, "codes": rows}


def write_report(folder: Path, metrics: Mapping[str, Any], catalogue: Catalogue) -> None:
    write_file(folder / "metrics.json", json.dumps(metrics, indent=1) + "\n")
    page = _TEMPLATES.get_template("report.html")
    write_file(
        folder / "report.html", page.render(m=metrics, title=catalogue.describe, merged=MERGED)
    )


def write_model(
    folder: Path,
    bundle: Bundle,
    checkpoint: Checkpoint | None,
    metrics: Mapping[str, Any],
    *,
    share_disk: bool = False,
) -> None:
    card = _TEMPLATES.get_template("model-card.md").render(m=metrics, bundle=bundle)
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
