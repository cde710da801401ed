"""`fedicd site`: for a hospital's IT staff and its data protection officer."""

import itertools
import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.site_record import show_events
from fedicd.cli.source_flags import (
    CodeFiles,
    EditionChoice,
    OneNoteEach,
    OptInFile,
    OptOutColumn,
    OptOutFile,
    named_sources,
    one_note_flag,
)
from fedicd.cli.terminal import PolicyChoice, SiteFiles, new_app, say, table, warn
from fedicd.errors import FedicdError, InputError

if TYPE_CHECKING:
    from fedicd.flare.kit import Kit

app = new_app("Set up, check and audit a hospital's site.")

KitFolder = Annotated[Path, typer.Argument(help="The site's startup kit.")]


def _kit(folder: Path) -> "Kit":
    from fedicd.flare.kit import Kit

    return Kit.open(folder, "site")


@app.command()
def init(
    kit: KitFolder,
    state: Annotated[Path | None, typer.Option(help="The state folder, outside the kit.")] = None,
    dataset: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PATH", help="Notes. Repeat for each dataset.")
    ] = None,
    codes: CodeFiles = None,
    system: EditionChoice = None,
    one_note_per_patient: OneNoteEach = False,
    unbind: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A dataset that jobs may no longer use."),
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Default: the kit's.")
    ] = None,
    peers: Annotated[
        Path | None, typer.Option(help="The members file. Default: the kit's.")
    ] = None,
    opt_out: OptOutFile = None,
    opt_in: OptInFile = None,
    opt_out_column: OptOutColumn = None,
    opt_out_is_whole: Annotated[
        bool, typer.Option("--opt-out-is-whole", help="Accept a shorter list than a lost one.")
    ] = False,
    new_identifiers: Annotated[
        bool,
        typer.Option("--new-identifiers", help="Accept that every patient has a new identifier."),
    ] = False,
    validation: Annotated[
        float | None, typer.Option(help="Share of patients; default 0.1.")
    ] = None,
    test: Annotated[float | None, typer.Option(help="Share of patients; default 0.1.")] = None,
    device: Annotated[str | None, typer.Option(help="auto (default), cpu, cuda or cuda:N.")] = None,
    precision: Annotated[
        str | None, typer.Option(help="auto (default), fp32, bf16 or fp16.")
    ] = None,
    gradient_checkpointing: Annotated[
        bool | None, typer.Option(help="Slower, in less memory.")
    ] = None,
    threads: Annotated[int | None, typer.Option(help="CPU threads; default all.")] = None,
    cache_gb: Annotated[float | None, typer.Option(help="For encoder states; default 20.")] = None,
) -> None:
    """Bind datasets, and set the policy, split, device and state folder. Run again to change."""
    from fedicd.deploy.opt_outs import OptOutFiles, describe_list
    from fedicd.deploy.sites import SiteChoices, init_site, membership_code
    from fedicd.site.known_notes import accept_new_identifiers

    def given(**values: float | str | None) -> dict[str, float | str]:
        return {name: value for name, value in values.items() if value is not None}

    flags = given(system=system and system.value) | one_note_flag(one_note_per_patient)
    if flags and not dataset:
        raise InputError(
            f"--{next(iter(flags)).replace('_', '-')} is for the datasets given with it. "
            "Give --dataset NAME=PATH too."
        )
    choices = SiteChoices(
        named_sources("--dataset", dataset or (), codes, flags),
        unbind or (),
        policy,
        peers,
        given(validation=validation, test=test),
        given(
            device=device,
            precision=precision,
            gradient_checkpointing=gradient_checkpointing,
            threads=threads,
            cache_gb=cache_gb,
        ),
        OptOutFiles(opt_out, opt_in, opt_out_column, opt_out_is_whole),
    )
    site_state = init_site(_kit(kit), state, choices, warn)
    say(f"State folder: {site_state.folder}\nPolicy in force: {site_state.policy_file}")
    say(f"Datasets: {', '.join(site_state.config().datasets)}")
    if new_identifiers:
        accept_new_identifiers(site_state)
        say("New identifiers accepted. An objection holds only once you give it in the new ones.")
    if opt_out or opt_in or new_identifiers:
        say(f"Opt-outs: {describe_list(site_state)}.")
    if site_state.peers_file.exists():
        pinned = site_state.peers()
        say(f"Pinned {', '.join(pinned.sites)}. Membership code: {membership_code(pinned)}")
    else:
        say("No peers are pinned, so every job is refused. Run `fedicd site peers --accept`.")


@app.command()
def check(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KIT] [JOB]", help="KIT defaults to $FEDICD_KIT, then ./kit."),
    ] = None,
) -> None:
    """Report every problem at once. With a job, also estimate its time and disk here."""
    from fedicd.deploy.jobs import CONFIG, find_job
    from fedicd.deploy.site_check import check_job, check_site
    from fedicd.flare.kit import Kit
    from fedicd.job import Job

    jobs = list(paths or ())
    named = len(jobs) > 1 or (jobs and Kit(Path(jobs[0])).role)
    kit = _kit(Path(jobs.pop(0) if named else os.environ.get("FEDICD_KIT", "kit")))
    checks = [check_job(kit, Job.read(find_job(job) / CONFIG)) for job in jobs]
    problems = []
    for finding in itertools.chain(check_site(kit), *checks):
        say(f"{'ok     ' if finding.ok else 'PROBLEM'} {finding.subject}: {finding.text}")
        problems += [] if finding.ok else [finding.subject]
    if problems:
        raise InputError(f"The site is not ready: {', '.join(problems)}.")


@app.command()
def peers(
    kit: KitFolder,
    accept: Annotated[Path | None, typer.Option(help="A members file to pin from now on.")] = None,
) -> None:
    """Show the pinned peers, or accept a changed membership."""
    from fedicd.deploy.sites import accept_members, membership_code

    opened = _kit(kit)
    for change in accept_members(opened, accept) if accept else ():
        say(change)
    pinned = opened.site_state().peers()
    table(["Site", "Key fingerprint"], list(pinned.sites.items()))
    say(f"Membership code: {membership_code(pinned)}\nIt must be the same at every hospital.")


@app.command()
def audit(
    kit: KitFolder,
    job: Annotated[str, typer.Option(help="Only the replies to jobs whose id starts so.")] = "",
    refusals: Annotated[bool, typer.Option("--refusals", help="Only refusals.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="JSON Lines, with whole digests.")
    ] = False,
) -> None:
    """Show each release, refusal and event."""
    from fedicd.protocol.refusals import RULES

    lines = list(_kit(kit).site_state().audit.read())
    entries = [e for _, e, _ in lines if e and e.job.startswith(job) and (e.rule or not refusals)]
    # So that a job's entries are those of the server's `received.jsonl`, one for one.
    entries = [e for e in entries if not (job and e.event)]
    if as_json:
        for entry in entries:
            say(entry.model_dump_json())
    else:
        table(
            ["When (UTC)", "Job", "Step", "Kind", "Bytes", "Digest", "Rule"],
            [
                [
                    f"{e.when:%Y-%m-%d %H:%M:%S}",
                    e.job[:8],
                    e.step,
                    e.kind,
                    e.size,
                    e.digest[:12],
                    e.rule or "",
                ]
                for e in entries
                if not e.event
            ],
        )
        for rule in sorted({entry.rule for entry in entries if entry.rule}):
            say(f"{rule}: {RULES.get(rule, '')}")
        show_events(entries)
    if broken := [number for number, _, follows in lines if not follows]:
        raise FedicdError(
            f"The log was damaged or edited at line {broken[0]}. Keep a copy, and investigate."
        )


@app.command()
def budget(
    kit: KitFolder,
    as_json: Annotated[bool, typer.Option("--json", help="With every charge.")] = False,
    write_off: Annotated[
        bool, typer.Option("--write-off", help="Go on after the record of some spending was lost.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before a write-off.")] = False,
) -> None:
    """Show how much privacy budget the site's patients have spent, and on which jobs."""
    from fedicd.site.budget.statement import statement

    def shown(epsilon: float | None) -> str:
        return "unbounded" if epsilon is None else f"{epsilon:.4f}"

    site_state = _kit(kit).site_state()
    if write_off:
        question = "End the privacy budget of every patient in the ledger or a dataset, for good?"
        if not yes and not typer.confirm(question):
            warn("Nothing was changed.")
            raise typer.Exit(1)
        warn(f"Wrote off the budget of {site_state.write_off():,} patients.")
    spent = statement(site_state.ledger(), site_state.policy().dp)
    if as_json:
        say(spent.model_dump_json())
        return
    say(spent.headline())
    if not spent.jobs:
        return
    say()
    table(["ε spent", "Patients"], [[shown(g.epsilon), f"{g.patients:,}"] for g in spent.groups])
    say()
    table(
        ["Started (UTC)", "Job", "Charges", "Patients", "ε of the job alone"],
        [
            [f"{j.started:%Y-%m-%d %H:%M}", j.job[:8], j.releases, j.patients, shown(j.epsilon)]
            for j in spent.jobs
        ],
    )
    say("\nThis is for this hospital only. A patient also treated at another spends there too.")


@app.command()
def purge(
    kit: KitFolder,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    keep_models: Annotated[
        bool, typer.Option("--keep-models", help="Leave the models, encoders and their reports.")
    ] = False,
) -> None:
    """Remove what was derived from notes: the cache, checkpoints, kept results and site.log."""
    from fedicd.deploy.sites import purge as remove

    site_state = _kit(kit).site_state()
    results = "" if keep_models else ", kept results"
    question = f"Remove the cache, checkpoints{results} and site.log in {site_state.folder}?"
    if site_state.coders_model.exists() and not keep_models:
        warn("This also removes the model that your coders use, unless you give --keep-models.")
    if not yes and not typer.confirm(question):
        warn("Nothing was removed.")
        raise typer.Exit(1)
    remove(site_state, keep_models=keep_models)
    say("Purged. The notes, settings, policy, pins, split key, ledger and audit log remain.")


class Stock(StrEnum):
    simulator = "simulator"
    poc = "poc"


@app.command()
def install(
    mode: Stock,
    workspace: Annotated[Path, typer.Argument(help="The simulator's or the POC's workspace.")],
    site: SiteFiles,
    state: Annotated[Path, typer.Option(help="A new folder, outside the workspace.")],
    policy: PolicyChoice = "standard",
    one_note_per_patient: OneNoteEach = False,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="For the POC's server.")
    ] = None,
) -> None:
    """Install policies and data in NVFlare's own simulator or POC mode."""
    from fedicd.simulation.scratch_sites import ScratchSites
    from fedicd.site.policy import find_policy

    notes = named_sources("--site", site, None, one_note_flag(one_note_per_patient))
    scratch_sites = ScratchSites(notes, find_policy(policy), state.resolve())
    for finding in scratch_sites.check():
        warn(finding)
    if mode is Stock.poc:
        scratch_sites.install_in_poc(workspace, port)
        say("Installed. Next: nvflare poc start")
    else:
        scratch_sites.install_in_simulator(workspace)
        names = ",".join(scratch_sites.notes)
        say(f"Installed. Next: nvflare simulator JOB -w {workspace} -c {names} -t {len(site)}")
