"""What a job leaves at a site: its copy of the model, and a report that never leaves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedicd.icd.catalogue import Catalogue
from fedicd.models.bundle import Bundle
from fedicd.protocol.replies import FinalScores
from fedicd.reports.results import final_section, write_model, write_report
from fedicd.site.admission import Admitted
from fedicd.version import VERSION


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
    write_model(folder, bundle, job.encoder_files, metrics, share_disk=True)
