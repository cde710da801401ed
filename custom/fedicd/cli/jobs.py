"""`fedicd job`: for the researcher."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from fedicd.cli.running import summarise
from fedicd.cli.terminal import JobChoice, Overrides, new_app, progress, say, warn
from fedicd.files import atomic_folder

app = new_app("Write jobs, and run them on a deployed federation.")

Wait = Annotated[bool, typer.Option("--wait", help="The job waits for the hospitals' approval.")]


def _write(job: str, overrides: Overrides, out: Path, *, wait: bool) -> None:
    from fedicd.corpus.findings import Findings
    from fedicd.deploy.jobs import find_job, write_job

    findings = Findings()
    write_job(find_job(job), overrides or (), out, wait=wait, findings=findings)
    for line in findings.lines():
        warn(line)


@app.command()
def new(
    template: JobChoice,
    out: Annotated[Path, typer.Option(help="A new folder for the job.")],
    overrides: Overrides = None,
    wait: Wait = False,
) -> None:
    """Write a checked variant of a job, ready for `submit_job`."""
    _write(template, overrides, out, wait=wait)
    say(f"Wrote the job to {out.resolve()}")


@app.command()
def run(
    job: JobChoice,
    kit: Annotated[Path, typer.Option(help="Your admin or researcher kit.")],
    out: Annotated[Path, typer.Option(help="A new folder for the model, metrics and report.")],
    overrides: Overrides = None,
    sites: Annotated[int, typer.Option(min=2, help="Wait until this many are connected.")] = 2,
    restarts: Annotated[
        int, typer.Option(min=0, help="Supervise: resume by itself, up to this many times.")
    ] = 0,
    wait: Wait = False,
) -> None:
    """Submit or resume a job, follow it and download its result. Ctrl-C leaves it running."""
    from fedicd.deploy.console import gather_result
    from fedicd.deploy.supervisor import Supervisor
    from fedicd.flare.kit import Kit

    admin = Kit.open(kit, "admin")
    with tempfile.TemporaryDirectory() as scratch, atomic_folder(out) as draft:
        _write(job, overrides, Path(scratch, "job"), wait=wait)
        supervisor = Supervisor(admin, Path(scratch, "job"), restarts, progress())
        result = supervisor.run(draft / "download", sites)
        gather_result(result, draft / "download", draft)
    summarise(out)
