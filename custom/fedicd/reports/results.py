"""What a finished job leaves: metrics, a report, and the bundle with its model card."""

from collections.abc import Sequence
from pathlib import Path

from fedicd.evaluation.frequency import f1_by_frequency
from fedicd.evaluation.scores import CodeRow
from fedicd.files import write_file
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.edition import BUILT_IN_EDITION
from fedicd.models.bundle import ENCODER, Bundle
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.origin import Origin
from fedicd.models.signatures import write_signatures
from fedicd.protocol.signatures import BundleSignature
from fedicd.reports.any_language import render_report
from fedicd.reports.job_report import JobReport
from fedicd.reports.metric_names import METRICS
from fedicd.reports.rendering import render

_WORST_CODES = 10


def write_report(folder: Path, report: JobReport, catalogue: Catalogue) -> None:
    report.write(folder)
    rows = [
        CodeRow(**entry.model_dump(exclude={"f1"}))
        for entry in report.codes
        if entry.code != report.merged_row
    ]
    bands = f1_by_frequency(rows, {row.code: row.patients for row in rows})
    worst = sorted(
        (e for e in report.own_codes or report.codes if e.code != report.merged_row and e.f1 < 1),
        key=lambda entry: (-entry.false - entry.missed, entry.code),
    )
    page = render_report(
        __package__,
        "report.html",
        m=report,
        METRICS=METRICS,
        title=catalogue.describe,
        bands=bands,
        worst=worst[:_WORST_CODES],
    )
    write_file(folder / "report.html", page)


def write_model(
    folder: Path,
    bundle: Bundle,
    encoder_files: EncoderFiles | None,
    report: JobReport,
    origin: Origin,
    signatures: Sequence[BundleSignature],
    *,
    share_disk: bool = False,
) -> None:
    card = render(
        __package__,
        "model-card.md",
        m=report,
        bundle=bundle,
        origin=origin,
        edition=_edition(bundle),
    )
    bundle.write(folder / "model", card)
    if signatures:
        write_signatures(folder / "model", signatures)
    if encoder_files is not None:
        encoder_files.copy_to(folder / "model" / ENCODER, share_disk=share_disk)


def write_own_model(
    folder: Path,
    bundle: Bundle,
    encoder_files: EncoderFiles | None,
    report: JobReport,
    parent: str | None,
) -> None:
    card = render(
        __package__,
        "own-model-card.md",
        m=report,
        bundle=bundle,
        parent=parent,
        edition=_edition(bundle),
    )
    bundle.write(folder, card)
    if encoder_files is not None:
        encoder_files.copy_to(folder / ENCODER, share_disk=True)


def _edition(bundle: Bundle) -> str:
    system, table = bundle.settings.labels.system, bundle.catalogue.edition
    if table:
        return f"The job's own table of `{system}`, with {len(table):,} codes. Sheets keep to it"
    if system != "icd10cm":
        return f"`{system}`, as the job's table of titles has it"
    return f"{BUILT_IN_EDITION}. It has codes that CIE-10-ES lacks: `labels.edition` keeps them off"
