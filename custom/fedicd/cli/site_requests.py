"""`fedicd site requests`, `approve` and `decline`: a hospital's word on each job."""

import getpass
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedicd.cli.site import KitFolder
from fedicd.cli.terminal import Overrides, say, warn
from fedicd.errors import InputError

if TYPE_CHECKING:
    from fedicd.flare.kit import Kit
    from fedicd.site.approval.desk import Case, Desk
    from fedicd.site.approval.request import Request

Wanted = Annotated[
    str,
    typer.Argument(metavar="ID|JOB", help="A request's id, or a job's folder or built-in name."),
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. Default: this account.")]


def _open(folder: Path) -> tuple["Kit", "Desk"]:
    from fedicd.flare.kit import Kit
    from fedicd.site.approval.desk import Desk

    kit = Kit.open(folder, "site")
    site_state = kit.site_state()
    return kit, Desk(site_state.folder, site_state.audit)


def requests(
    kit: KitFolder,
    everything: Annotated[bool, typer.Option("--all", help="Also those decided.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="A list, with every setting.")] = False,
) -> None:
    """Show the jobs that wait for this hospital's word."""
    from fedicd.site.approval.desk import MOST_UNDECIDED

    _, desk = _open(kit)
    desk.forget_stale()
    cases = desk.cases()
    shown = [case for case in cases if everything or case.status == "waiting"]
    if sum(case.decision is None for case in cases) >= MOST_UNDECIDED:
        warn("Warning: there is no room for another request. Decide on some of these.")
    if as_json:
        say(json.dumps([_as_json(case) for case in shown], indent=1))
        return
    for case in shown:
        say(f"{_in_words(case)}\n")
    if any(case.status == "waiting" for case in shown):
        say(f"Decide with `fedicd site approve {kit} ID` or `fedicd site decline {kit} ID`.")
    else:
        say("No job is waiting.")


def approve(
    kit: KitFolder,
    wanted: Wanted,
    by: By = None,
    purpose: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the job is for, for the record.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long it holds.")] = 30,
    overrides: Overrides = None,
) -> None:
    """Let exactly this job run here, until the approval expires or is withdrawn."""
    opened, desk = _open(kit)
    request = _request(opened, desk, wanted, overrides)
    desk.approve(request, _who(by), days, purpose)
    say(_in_words(desk.find(request.digest)))


def decline(kit: KitFolder, wanted: Wanted, by: By = None, overrides: Overrides = None) -> None:
    """Refuse a job, or withdraw its approval. If it is running, this site sends nothing more."""
    opened, desk = _open(kit)
    request = _request(opened, desk, wanted, overrides)
    desk.decline(request, _who(by))
    say(_heading(desk.find(request.digest)))


def _who(by: str | None) -> str:
    return (by or "").strip() or f"the account {getpass.getuser()}"


def _request(kit: "Kit", desk: "Desk", wanted: str, overrides: list[str] | None) -> "Request":
    from fedicd.deploy.jobs import CONFIG, find_job, write_job
    from fedicd.job import Job
    from fedicd.protocol.refusals import Refused
    from fedicd.site.admission import examine
    from fedicd.site.approval.desk import is_request_id
    from fedicd.site.approval.request import describe
    from fedicd.site.approval.submitter import Submitter

    if is_request_id(wanted):
        if overrides:
            raise InputError("A request is decided as it stands. Drop --set, or give a job.")
        return desk.find(wanted).request
    try:
        folder = find_job(wanted)
    except InputError as error:
        raise InputError(f"{error} Or give an id from `fedicd site requests KIT`.") from None
    with tempfile.TemporaryDirectory() as scratch:
        write_job(folder, overrides or (), Path(scratch, "job"))
        job = Job.read(Path(scratch, "job") / CONFIG)
    site_state = kit.site_state()
    policy = site_state.policy()
    try:
        proposal = examine(job.start([kit.name]), site_state, policy)
    except Refused as error:
        raise InputError(f"This site refuses that job whatever is decided. {error}") from None
    nobody = Submitter.unknown("it was read from a folder at this site, and not submitted")
    request, files = describe(proposal, policy, nobody)
    if asked := desk.case(request.digest):
        return asked.request
    desk.keep(request, files)
    return request


def _as_json(case: "Case") -> dict[str, Any]:
    decided = case.decision and case.decision.event.model_dump(
        mode="json", include={"kind", "by", "purpose", "expires"}
    )
    described = case.request.model_dump(mode="json", exclude={"format", "after"})
    return {"id": case.id, "status": case.status, **described, "decision": decided}


def _heading(case: "Case") -> str:
    text = f"Request {case.id}, for the job `{case.request.name}`: "
    if case.decision is None or case.status == "waiting":
        return f"{text}waiting since {case.request.asked:%Y-%m-%d %H:%M} UTC"
    event = case.decision.event
    text += f"{event.kind} by {event.by} on {case.decision.when:%Y-%m-%d}"
    if event.expires:
        text += f", until {event.expires:%Y-%m-%d %H:%M} UTC"
    ended = {"expired": ". It no longer holds", "used": ". Its one run has begun"}
    return text + ended.get(case.status, "")


def _in_words(case: "Case") -> str:
    request, shipped = case.request, f"the shipped job `{case.request.shipped_job}`"
    differences = [
        f"{d.setting} is {_value(d.value)}, in place of {_value(d.shipped)}"
        + (" (harmless)" if d.harmless else "")
        for d in sorted(request.differences, key=lambda d: d.harmless)
    ]
    files = []
    for file in request.files:
        path = case.folder / file.name
        where = f"Read all of it in {path}" if path.exists() else "It is too large to keep here"
        files.append("\n      ".join([file.holds, *(f"| {x}" for x in file.first_lines), where]))
    datasets = [f"{name} ({', '.join(paths)})" for name, paths in request.datasets.items()]
    purpose = case.decision.event.purpose if case.decision and case.status != "waiting" else None
    return "\n".join(
        [
            _heading(case),
            *([f"  Purpose: {purpose}"] if purpose else []),
            f"  Submitted by: {request.submitter.text}",
            f"  Dataset: {'; '.join(datasets)}",
            _listed(f"How it differs from {shipped}", differences, "in no setting"),
            _listed("Files that it carries", files, "none"),
            _listed("What would leave, added up over all hospitals", request.leaves, "nothing"),
            f"  {request.protection}",
        ]
    )


def _value(value: object) -> str:
    return "unset" if value in (None, []) else json.dumps(value, ensure_ascii=False)


def _listed(title: str, items: list[str], otherwise: str) -> str:
    return f"  {title}:" + ("".join(f"\n    - {item}" for item in items) or f" {otherwise}")
