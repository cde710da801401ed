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
    folder: Path,
    report: JobReport,
    losses: Mapping[int, float],
    kept_round: int,
    encoder_digest: str,
) -> None:
    report.rounds = [
        RoundEntry(round=number, stage="pretrain", validation={"loss": loss})
        for number, loss in losses.items()
    ]
    report.encoder = EncoderEntry(
        name=report.settings.name, digest=encoder_digest, round=kept_round
    )
    write_report(folder, report, Catalogue({}, {}))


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
    write_model(
        folder, bundle, job.encoder_files, report, origin, pooled.signatures, share_disk=True
    )
    write_document(folder / ORIGIN_FILE, origin)


def own_report(job: Admitted, site: str) -> JobReport:
    report = JobReport.own_to(site, job.settings, job.start.sites, job.sizes.notes)
    report.warnings = list(job.left_out)
    return report
