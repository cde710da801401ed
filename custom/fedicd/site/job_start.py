"""The audit log's entry for a job that the site accepts."""

from dataclasses import asdict

from fedicd.protocol.refusals import Refused
from fedicd.settings import Settings
from fedicd.site.admission import Admitted
from fedicd.site.approval.consent import Provenance
from fedicd.site.audit import AuditLog
from fedicd.site.events import JobStarted
from fedicd.site.policy import Policy


def record_start(
    audit: AuditLog, job_id: str, job: Admitted, policy: Policy, provenance: Provenance
) -> None:
    """`job` has only the patients that it will use."""
    # That of a pipeline's first stage has the settings of both.
    whole = Settings.model_validate(job.start.settings)
    event = JobStarted(
        run=job.start.run,
        name=whole.name,
        stage=job.settings.stage,
        dataset=job.settings.dataset,
        resumed=job.start.step is not None,
        sites=job.start.sites,
        settings=whole.model_dump(mode="json"),
        policy=policy.model_dump(mode="json"),
        patients={str(split): count for split, count in job.sizes.patients.items()},
        **asdict(provenance),
    )
    try:
        audit.record(event, job_id)
    except OSError as error:
        raise Refused("audit_log", str(error)) from error
