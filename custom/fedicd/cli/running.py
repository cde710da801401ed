"""`demo` and `simulate`: a whole federation on this machine."""

import contextlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.coding import show_prediction
from fedicd.cli.monitoring import keep_serving
from fedicd.cli.serving import run_service
from fedicd.cli.source_flags import CodeFiles, OneNoteEach, named_sources, one_note_flag
from fedicd.cli.terminal import (
    JobChoice,
    Overrides,
    PolicyChoice,
    SiteFiles,
    progress,
    say,
)
from fedicd.corpus.source import Source
from fedicd.errors import InputError

if TYPE_CHECKING:
    from fedicd.flare.kit import Kit


class Engine(StrEnum):
    provisioned = "provisioned"
    simulator = "simulator"
    inprocess = "inprocess"


def simulate(
    job: JobChoice,
    site: SiteFiles,
    out: Annotated[Path, typer.Option(help="A new folder for the model, metrics and report.")],
    codes: CodeFiles = None,
    one_note_per_patient: OneNoteEach = False,
    policy: PolicyChoice = "standard",
    overrides: Overrides = None,
    engine: Annotated[
        Engine, typer.Option(help="Real kits on loopback, NVFlare's simulator, or no network.")
    ] = Engine.provisioned,
    cache: Annotated[
        Path | None, typer.Option(help="For encoder states. [default: ~/.cache/fedicd/states]")
    ] = None,
) -> None:
    """Run a job with one site for each file of notes."""
    from fedicd.simulation.simulate import simulate as run

    notes = named_sources("--site", site, codes, one_note_flag(one_note_per_patient))
    run(
        job,
        notes,
        out,
        policy=policy,
        overrides=overrides or (),
        engine=engine,
        cache=cache,
        announce=progress(),
    )
    summarise(out)


def _main_scores(scores: Mapping[str, float | None]) -> str:
    names = {"micro_f1": "micro-F1", "macro_f1": "macro-F1", "map": "MAP"}
    return ", ".join(
        f"{name} {scores[key]:.3f}" for key, name in names.items() if scores[key] is not None
    )


def summarise(out: Path) -> None:
    from fedicd.reports.job_report import JobReport

    report = JobReport.read(out)
    if split := report.final_split:
        best = f" of round {report.best_round}" if report.best_round else ""
        noised = ", with noise" if report.settings.private else ""
        say(f"\nPooled {split} scores{best}{noised}: {_main_scores(report.final_scores)}")
        if report.alone:
            say(f"Alone, with each site's own head: {_main_scores(report.alone)}")
    if (privacy := report.privacy) and privacy.epsilon is not None:
        say(f"Privacy: ε = {privacy.epsilon} for each {privacy.unit}, at δ = {privacy.delta:g}")
    if report.preflight and not report.preflight.ready:
        raise InputError("\n".join([*report.warnings, f"Report: {out / 'report.html'}"]))
    for warning in report.warnings:
        say(f"Warning: {warning}")
    say(f"Report: {out / 'report.html'}")
    if report.encoder:
        say(f"Encoder: {out / 'encoder'}, which the sites keep as `{report.encoder.name}`")
    if (out / "model").is_dir():
        say(f"Model:  {out / 'model'}")
    if any(out.glob("sites/*/model")):
        say(f"Each hospital's own model, as sensitive as its notes: {out / 'sites/NAME/model'}")


def demo(
    out: Annotated[Path | None, typer.Option(help="A new folder. [default: runs/demo]")] = None,
    monitor: Annotated[
        bool, typer.Option("--monitor", help="Show the run live, in Prometheus.")
    ] = False,
    serve: Annotated[
        bool, typer.Option("--serve", help="End in the coders' worklist, with synthetic reports.")
    ] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="For --serve. 0 takes a free one.")
    ] = 0,
) -> None:
    """Train on synthetic notes of three hospitals, over real NVFlare, and code one note."""
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    out = out or next(Path("runs", name) for name in names if not Path("runs", name).exists())
    if monitor:
        _watched_demo(out, lingers=not serve)
    else:
        _demo(out)
    if serve:
        _serve_demo(out, port)


def _serve_demo(out: Path, port: int) -> None:
    from fedicd.review.serving import Address
    from fedicd.simulation.demo import write_synthetic_reports

    model, state = min(out.glob("sites/*/model")), out / "coders"
    reports = write_synthetic_reports(out / "notes" / "reports.jsonl")
    say(f"\nCtrl-C stops the service. To start it again: fedicd serve {model} --state {state}")
    run_service(model, state, Address("127.0.0.1", port), Source(notes=reports))


def _watched_demo(out: Path, *, lingers: bool) -> None:
    from fedicd.deploy.monitor import Prometheus, find_prometheus, watching

    find_prometheus()
    started: list[Prometheus] = []
    with contextlib.ExitStack() as stack:

        def watch(kits: Sequence["Kit"]) -> None:
            started.append(stack.enter_context(watching(kits)))
            say(f"Watch the run at {started[0].page('federation')}?minutes=10")

        _demo(out, watch, stack)
        if lingers and sys.stdout.isatty():
            say(f"\nThe run is still shown at {started[0].page('federation')}?minutes=10")
            with contextlib.suppress(KeyboardInterrupt):
                keep_serving(started[0])


def _demo(
    out: Path,
    watch: Callable[[Sequence["Kit"]], None] | None = None,
    keep_scratch: contextlib.ExitStack | None = None,
) -> None:
    from fedicd.simulation.demo import EXAMPLE_NOTE, TITLES_FILE, write_synthetic_notes
    from fedicd.simulation.simulate import simulate as run

    say("These notes are synthetic: the scores show that fedicd runs, not how well it codes.")
    with tempfile.TemporaryDirectory() as scratch:
        notes = write_synthetic_notes(Path(scratch))
        # Without an encoder there is nothing to download, so the demo also runs offline.
        overrides = [
            "encoder=none",
            "rounds=6",
            f"labels.descriptions={Path(scratch, TITLES_FILE)}",
        ]
        run(
            "icd-head",
            notes,
            out,
            overrides=overrides,
            announce=progress(),
            watch=watch,
            keep_scratch=keep_scratch,
        )
        shutil.copytree(scratch, out / "notes")
    summarise(out)

    from fedicd.models.coder import Coder

    say(f"\n{EXAMPLE_NOTE}\n")
    show_prediction(EXAMPLE_NOTE, Coder.load(out / "model").predictions([EXAMPLE_NOTE], top=0)[0])
