"""`fedicd site models`: for a hospital's head of coding."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedicd.cli.terminal import say, table, warn, with_progress
from fedicd.corpus.notes import Note
from fedicd.errors import InputError

if TYPE_CHECKING:
    from fedicd.site.history.comparison import Listed
    from fedicd.site.state_folder import SiteState


def models(
    kit: Annotated[Path, typer.Argument(help="The site's startup kit.")],
    use: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Give coders this one: its id, `previous` or `none`."),
    ] = None,
    remove: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Delete this one and its report.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who decided, for the record.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before deleting.")] = False,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Score on this dataset's held-out patients.")
    ] = None,
    no_scores: Annotated[bool, typer.Option("--no-scores", help="Only list them.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="The list as JSON.")] = False,
) -> None:
    """Compare the site's models on its own patients, and choose the one that coders get."""
    from fedicd.flare.kit import Kit
    from fedicd.site.history.comparison import compare_models, list_models

    site_state = Kit.open(kit, "site").site_state()
    changes = use is not None or remove is not None
    if by and not changes:
        raise InputError("--by names who chose or removed a model. Give --use or --remove too.")
    if dataset and (changes or no_scores):
        raise InputError("--dataset is for the scores, and this command works out none. Drop it.")
    tell = warn if as_json else say
    if use is not None:
        tell(_use(site_state, use, by))
    if remove is not None:
        tell(_remove(site_state, remove, by, asks=not yes))
    if changes and not as_json:
        return
    unscored = changes or no_scores
    listed = list_models(site_state) if unscored else compare_models(site_state, dataset, _watch)
    if as_json:
        say(json.dumps([each.model_dump(mode="json") for each in listed], indent=1))
    else:
        _show(listed, site_state.coders_model)


def _watch(model: str, notes: list[Note]) -> Iterable[Note]:
    warn(f"Scoring {model} on {len(notes):,} notes")
    return with_progress(notes, len(notes))


def _use(site_state: "SiteState", wanted: str, by: str | None) -> str:
    from fedicd.site.history.choice import use_model

    if chosen := use_model(site_state, wanted, by):
        return f"Coders now get {chosen.id}, as {site_state.coders_model}"
    return "Coders now get no model."


def _remove(site_state: "SiteState", wanted: str, by: str | None, *, asks: bool) -> str:
    from fedicd.site.history.choice import removable_model, remove_model

    model = removable_model(site_state, wanted)
    if asks and not typer.confirm(f"Delete {model.id} and its report, for good?", err=True):
        warn("Nothing was removed.")
        raise typer.Exit(1)
    remove_model(site_state, model.id, by)
    return f"Removed {model.id}. The server and the other hospitals have their own copies."


def _show(listed: "list[Listed]", path: Path) -> None:
    if not listed:
        say("This site has no models. Each job that trains a coder leaves one.")
        return
    scored_on = next((each.scored_on for each in listed if each.scored_on), None)
    scores = ["Micro-F1", "MAP"] if scored_on else []
    table(
        ["", "Model", "Date (UTC)", "Job", "Parent", *scores],
        [
            [
                "*" * each.in_use,
                each.id,
                f"{each.date:%Y-%m-%d %H:%M}",
                each.job[:8] if each.job else "not recorded",
                each.parent or "none",
                *(_score(each, metric) for metric in ("micro_f1", "map") if scored_on),
            ]
            for each in listed
        ],
    )
    say()
    if scored_on:
        say(
            f"Scored on {scored_on.notes:,} notes of {scored_on.patients:,} {scored_on.split} "
            f"patients in the dataset {scored_on.dataset}. These scores stay at this site."
        )
    if any(each.in_use_scores and not each.in_use for each in listed):
        say("In brackets is the difference from the model in use.")
    for problem in dict.fromkeys(each.problem for each in listed if each.problem):
        say(f"No scores for {', '.join(e.id for e in listed if e.problem == problem)}: {problem}")
    if any(each.in_use for each in listed):
        say(f"* Coders get this one, as {path}\nTo change it, give --use MODEL or --use previous.")
    else:
        say("Coders get no model yet. Choose one with --use MODEL.")


def _score(listed: "Listed", metric: str) -> str:
    if listed.scores is None:
        return "-"
    own = listed.scores[metric]
    if listed.in_use or listed.in_use_scores is None:
        return f"{own:.3f}"
    return f"{own:.3f} ({own - listed.in_use_scores[metric]:+.3f})"
