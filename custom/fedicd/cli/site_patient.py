"""`fedicd site patient`: for whoever answers a patient's request."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.terminal import say, table, warn
from fedicd.errors import InputError

if TYPE_CHECKING:
    from fedicd.site.history.patient import PatientUse

_USES = {
    "trained": "learnt from this patient",
    "inherited": "builds on {}, which learnt from this patient",
    "validated": "was chosen among its rounds with this patient's help",
    "tested": "was only scored on this patient",
    "unknown": "builds on {}, whose patients are not known here",
}


def patient(
    kit: Annotated[Path, typer.Argument(help="The site's startup kit.")],
    identifier: Annotated[str, typer.Argument(metavar="ID", help="As the export has it.")],
    as_json: Annotated[bool, typer.Option("--json", help="The answer as JSON.")] = False,
) -> None:
    """Show which jobs and models used a patient, and whether they have objected."""
    from fedicd.flare.kit import Kit
    from fedicd.site.history.patient import patient_use

    if not identifier.strip():
        raise InputError("The patient's identifier is empty. Give it as the export has it.")
    use = patient_use(Kit.open(kit, "site").site_state(), identifier)
    if as_json:
        say(use.model_dump_json(indent=1))
    else:
        _show(use)
    for warning in use.warnings:
        warn(f"Warning: {warning}")


def _show(use: "PatientUse") -> None:
    if use.identifiers:
        say(f"Patient: {', '.join(use.identifiers)}")
        say(f"In today's datasets: {', '.join(use.datasets) or 'none'}")
    else:
        say("Neither today's notes nor any job has a patient of this identifier. Check it.")
    say(f"On the opt-out list: {'yes' if use.opted_out else 'no'}")
    if not use.jobs:
        say("No job used this patient.")
        return
    say()
    table(
        ["Started (UTC)", "Job", "Name", "Stage", "Split", "Differential privacy"],
        [
            [
                f"{job.started:%Y-%m-%d %H:%M}",
                job.job[:8],
                job.name or "-",
                job.stage or "-",
                job.split,
                "yes" if job.private else "no",
            ]
            for job in use.jobs
        ],
    )
    say()
    for model in use.models:
        chosen = ", which the coders use," if model.in_use else ""
        did = _USES[model.use].format(model.through)
        say(f"The {model.kind} {model.id} of {model.date:%Y-%m-%d}{chosen} {did}.")
    if not use.models:
        say("No model that this site keeps used this patient.")
    say("The server and the other hospitals have their own copies of what these jobs made.")
