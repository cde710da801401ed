"""`fedicd study`: whether federating is worth it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from fedicd.cli.source_flags import (
    Flags,
    OneNoteEach,
    named_sources,
    one_note_flag,
    source_of,
    with_source_flags,
)
from fedicd.cli.terminal import Overrides, progress, say, table
from fedicd.errors import InputError


@with_source_flags(codes=False)
def study(
    job: Annotated[str, typer.Argument(help="A job or a study file: its path or built-in name.")],
    out: Annotated[Path, typer.Option(help="A new folder, or that of a study to resume.")],
    flags: Flags,
    site: Annotated[
        list[str] | None, typer.Option(metavar="NAME=PATH", help="A site's notes. Repeat for each.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="One corpus, to divide among sites.")] = None,
    partition: Annotated[
        str | None, typer.Option(help="even:K, dirichlet:K:ALPHA or column:NAME.")
    ] = None,
    codes: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]PATH", help="The codes of --data, or of the named site."),
    ] = None,
    one_note_per_patient: OneNoteEach = False,
    test: Annotated[
        Path | None, typer.Option(help="Test notes, in place of a held-out share.")
    ] = None,
    overrides: Overrides = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="A setting's values to compare. Repeat for each."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="How many. [default: 3]")] = None,
    arms: Annotated[str | None, typer.Option(help="Some of alone,federated,pooled.")] = None,
    metric: Annotated[
        str | None, typer.Option(help="The headline. [default: micro_f1, or macro_f1 for classes]")
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="Of the federated sites. [default: open-data]"),
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(help="For encoder states. [default: ~/.cache/fedicd/states]")
    ] = None,
) -> None:
    """Compare each site alone, federated and pooled, on notes that this machine may hold."""
    if bool(site) == bool(data) or len(site or "ab") < 2 or (data and len(codes or ()) > 1):
        raise InputError(
            "Give --site NAME=PATH for two sites or more, or one --data PATH with --partition."
        )
    from fedicd.simulation.simulate import default_cache
    from fedicd.study.conduct import conduct
    from fedicd.study.division import ONE_CORPUS
    from fedicd.study.plan import find_plan, with_flags

    flags |= one_note_flag(one_note_per_patient)
    if data:
        sources = {ONE_CORPUS: source_of(data, flags | ({"codes": codes[0]} if codes else {}))}
    else:
        sources = named_sources("--site", site or (), codes, flags)
    named = [
        f"{key}={value}" for key, value in (("partition", partition), ("policy", policy)) if value
    ]
    plan = with_flags(
        find_plan(job),
        [*(overrides or ()), *named],
        grid or (),
        seeds=seeds,
        arms=arms.split(",") if arms else None,
        metric=metric,
    )
    tested = source_of(test, flags) if test else None
    _show(conduct(plan, sources, tested, out, (cache or default_cache()).resolve(), progress()))
    say(f"Report: {out / 'report.html'}")


def _show(study: Mapping[str, Any]) -> None:
    from fedicd.study.output import ARMS
    from fedicd.study.summary import headline

    def shown(views: Mapping[str, Any], metric: str, form: str) -> str:
        own = views.get("per_row", {}).get(metric)
        if own is None:
            return ""
        return form.format(own["mean"]) + (
            "" if own["sd"] is None else f" ± {form.format(own['sd']).lstrip('+')}"
        )

    cells = study["cells"]
    arms = [arm for arm in cells[0]["arms"] if arm != "alone"]
    for cell in (cell for cell in cells if cell["hospitals"]):
        choices = "".join(f"{key}={value}: " for key, value in cell["choices"].items())
        say(f"\n{choices}{headline(cell['hospitals'])}")
        table(
            ["Hospital", "Notes", "Own model", "Alone", "95% interval of the gain", "Verdict"],
            [
                [
                    site,
                    f"{row['notes']:,}",
                    *(f"{row[model]:.3f}" for model in ("own", "alone")),
                    f"{row['low']:+.3f} to {row['high']:+.3f}",
                    row["verdict"],
                ]
                for site, row in cell["hospitals"].items()
            ],
        )
    say("\nOn all test notes, where Federated is the shared model:")
    table(
        [*cells[0]["choices"], "Metric", *(ARMS[arm] for arm in arms), "Gain", "Locality cost"],
        [
            [
                *cell["choices"].values(),
                cell["metric"],
                *(shown(cell["arms"][arm], cell["metric"], "{:.3f}") for arm in arms),
                shown(cell["gain"], cell["metric"], "{:+.3f}"),
                shown(cell["locality_cost"], cell["metric"], "{:.1%}"),
            ]
            for cell in cells
        ],
    )
    if "federated" in arms and all(cell["design"]["policy"] == "open-data" for cell in cells):
        say("\nThe policy was `open-data`, with no support floor. Hospitals use `standard`.")
