"""From the checkpoint of the best round to the model or encoder that a job delivers."""

import gc
from pathlib import Path

from fedicd.errors import FedicdError, SecureSumError
from fedicd.evaluation.ranking import Decision
from fedicd.files import atomic_folder
from fedicd.job import Job, catalogue_for
from fedicd.models.bundle import ENCODER, Bundle
from fedicd.models.encoders.store import new_result
from fedicd.models.origin import Origin
from fedicd.models.signatures import signed_digest, signer
from fedicd.models.training.assembly import Assembly
from fedicd.models.training.weights import shift
from fedicd.reports.results import write_model
from fedicd.server.checkpoint import JobCheckpoint
from fedicd.settings import Settings


def export_model(
    job: Job,
    settings: Settings,
    checkpoint: JobCheckpoint,
    assembly: Assembly,
    result: Path,
    job_id: str,
) -> None:
    stage, report, parent = checkpoint.progress.stage, checkpoint.report, job.earlier_model()
    bundle = _best_bundle(job, settings, checkpoint, assembly, parent)
    # The model and the bundle's files both grow with the sites, and need not be held together.
    gc.collect()
    origin = Origin.now(bundle, job_id, checkpoint.progress.run, parent)
    signed, signatures = signed_digest(bundle.to_files()), []
    for signature in stage.signatures:
        try:
            signer(signature, signed)
        except SecureSumError:
            report.warn(
                f"{signature.signed.site} signed another model than the server's. Use the copy "
                "that the site kept, and compare the installations."
            )
        else:
            signatures.append(signature)
    write_model(result, bundle, assembly.encoder_files, report, origin, signatures)


def _best_bundle(
    job: Job,
    settings: Settings,
    checkpoint: JobCheckpoint,
    assembly: Assembly,
    parent: Bundle | None,
) -> Bundle:
    stage = checkpoint.progress.stage
    assert stage.labels is not None
    assert stage.best is not None
    coding = assembly.coding(settings, stage.labels, catalogue_for(settings, job))
    for statistic in settings.statistics:
        coding.use(statistic.name, checkpoint.statistic(statistic.name))
    coding.start(parent)
    shift(coding.parameters(), checkpoint.model(stage.best.round))
    decision = Decision.of(stage.best.scores, checkpoint.report.thresholds)
    return coding.model.to_bundle(decision, stage.guarantee)


def export_encoder(
    settings: Settings,
    checkpoint: JobCheckpoint,
    assembly: Assembly,
    result: Path,
    state: Path,
) -> None:
    pretraining, kept = assembly.pretraining(settings), checkpoint.report.encoder
    assert kept is not None
    shift(pretraining.parameters(), checkpoint.model(kept.round))
    encoder = pretraining.save(result / ENCODER, checkpoint.progress.stage.guarantee)
    if encoder.digest != kept.digest:
        raise FedicdError(
            "The server's encoder differs from the sites'. Compare the installations."
        )
    with atomic_folder(new_result(state, settings.name)) as draft:
        encoder.copy_to(draft / ENCODER, share_disk=True)
