"""What a job leaves at a site: its copy of the model, and a report that never leaves."""

from collections.abc import Mapping
from pathlib import Path

from fedicd.documents import write_document
from fedicd.icd.catalogue import Catalogue
from fedicd.models.bundle import Bundle
from fedicd.models.origin import Origin
from fedicd.protocol.replies import FinalScores
from fedicd.reports.job_report import EncoderEntry, JobReport, RoundEntry
from fedicd.reports.results import write_model, write_report
from fedicd.site.admission import Admitted
from fedicd.site.history.kept import ORIGIN_FILE


def report_own_losses(
    folder: Path, job: Admitted, losses: Mapping[int, float], kept_round: int, encoder_digest: str
) -> None:
    report = _own_report(job)
    report.rounds = [
        RoundEntry(round=number, stage="pretrain", validation={"loss": loss})
        for number, loss in losses.items()
    ]
    report.encoder = EncoderEntry(name=job.settings.name, digest=encoder_digest, round=kept_round)
    write_report(folder, report, Catalogue({}, {}))


def report_own_scores(
    folder: Path,
    job: Admitted,
    catalogue: Catalogue,
    own: FinalScores,
    pooled: FinalScores,
    masking_seconds: float,
) -> None:
    """They never leave the site."""
    report = _own_report(job)
    report.pooled, report.seconds = pooled.scores, {"masking": round(masking_seconds, 3)}
    report.add_final(own)
    write_report(folder, report, catalogue)


def keep_site_model(
    folder: Path,
    job: Admitted,
    job_id: str,
    bundle: Bundle,
    pooled: FinalScores,
    *,
    shared_words: bool,
) -> None:
    report = JobReport.begin(job.settings, job.start.sites, shared_words=shared_words)
    report.add_final(pooled)
    origin = Origin.now(bundle, job_id, job.start.run, job.bundle)
    write_model(folder, bundle, job.encoder_files, report, origin, share_disk=True)
    write_document(folder / ORIGIN_FILE, origin)


def _own_report(job: Admitted) -> JobReport:
    report = JobReport.begin(job.settings, job.start.sites, local=True, notes=job.sizes.notes)
    report.warnings = list(job.left_out)
    return report
