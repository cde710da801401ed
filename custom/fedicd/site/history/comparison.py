"""Each kept model's scores beside those of the model in use, on the same patients.

They are worked out when staff ask and never in a job, so neither they, their failure nor the time
that they take can show in a reply.
"""

import contextlib
import json
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path

from fedicd.corpus.notes import Note, SplitName, labelled
from fedicd.digest import digest_all
from fedicd.documents import Document, read_document, write_document
from fedicd.errors import FedicdError, InputError
from fedicd.site.history.choice import model_in_use
from fedicd.site.history.held_out import HeldOut, held_out
from fedicd.site.history.kept import KeptModel, kept_models
from fedicd.site.state_folder import SiteState
from fedicd.version import VERSION

_SCORES_FILE = "held-out-scores.json"
_METRICS = ("micro_f1", "micro_precision", "micro_recall", "macro_f1", "map")

Watch = Callable[[str, list[Note]], Iterable[Note]]
"""Is given a model's id and the notes that it is about to score, and hands those back."""


class ScoredOn(Document):
    dataset: str
    split: SplitName
    patients: int
    notes: int


class Listed(Document):
    id: str
    date: datetime
    job: str | None
    run: str | None
    parent: str | None
    path: Path
    """Of the shared model."""
    own_path: Path | None
    """Of the site's own, which its coders get and the scores are of."""
    in_use: bool
    scored_on: ScoredOn | None = None
    scores: dict[str, float] | None = None
    in_use_scores: dict[str, float] | None = None
    """None also where the model in use gives other labels, such as another level of codes."""
    problem: str | None = None
    """Why it has no scores."""


class _Scored(Document):
    basis: str
    """The digest of the notes, and of the release that scored them."""
    labels: str
    """What the model predicts. Scores compare only where this is equal."""
    scores: dict[str, float]


def list_models(site_state: SiteState) -> list[Listed]:
    """The newest first, with no scores."""
    models = kept_models(site_state)
    in_use = model_in_use(site_state, models)
    return [_listed(model, in_use) for model in reversed(models)]


def compare_models(site_state: SiteState, dataset: str | None, watch: Watch) -> list[Listed]:
    """The newest first. By default on the dataset of the model in use, or else of the newest."""
    models = kept_models(site_state)[::-1]
    in_use = model_in_use(site_state, models)
    if not models:
        return []
    try:
        held = held_out(site_state, dataset or _dataset_of(in_use or models[0], site_state))
    except InputError as error:
        if dataset:
            raise
        return [_listed(model, in_use, problem=str(error)) for model in models]
    scored, problems = {}, {}
    for model in models:
        try:
            scored[model.id] = _score(model, held, site_state.config().device, watch)
        except FedicdError as error:
            problems[model.id] = str(error)
    reference = scored.get(in_use.id) if in_use else None
    on = ScoredOn(
        dataset=held.dataset, split=held.split, patients=held.patients, notes=len(held.notes)
    )

    def with_scores(model: KeptModel) -> Listed:
        if (own := scored.get(model.id)) is None:
            return _listed(model, in_use, problem=problems[model.id])
        beside = reference.scores if reference and reference.labels == own.labels else None
        return _listed(model, in_use, scored_on=on, scores=own.scores, in_use_scores=beside)

    return [with_scores(model) for model in models]


def _listed(model: KeptModel, in_use: KeptModel | None, **scoring: object) -> Listed:
    origin = model.origin.model_dump(include={"date", "job", "run", "parent"})
    own_path = None if model.for_coders == model.folder else model.for_coders
    own = {"id": model.id, "path": model.folder, "own_path": own_path, "in_use": model == in_use}
    return Listed.model_validate(origin | own | scoring)


def _dataset_of(model: KeptModel, site_state: SiteState) -> str:
    bound = site_state.config().datasets
    with contextlib.suppress(InputError):
        if (own := model.bundle().settings.dataset) in bound:
            return own
    return next(iter(bound))


def _score(model: KeptModel, held: HeldOut, device: str, watch: Watch) -> _Scored:
    parts = (json.dumps([n.subject, n.text, n.codes, n.label]) for n in held.notes)
    basis = digest_all([VERSION, held.system, model.for_coders.name, *parts]).hex()
    file = model.result / _SCORES_FILE
    labels = model.bundle().settings.labels
    with contextlib.suppress(InputError):
        if (known := read_document(_Scored, file)).basis == basis:
            return known
    if labels.label_system.published and labels.system != held.system:
        raise InputError(f"It codes in {labels.system}. Give a --dataset of that edition.")
    if all(note.codes is None for note in labelled(held.notes, labels.label_system)):
        raise InputError("No held-out note has its kind of label. Give another --dataset.")
    # It brings torch, which scores that are known already do not need.
    from fedicd.models.coder import Coder

    found = Coder.load(model.for_coders, device).evaluate(watch(model.id, held.notes))
    scored = _Scored(
        basis=basis,
        labels=labels.model_dump_json(include={"system", "level", "classes"}),
        scores={name: found[name] for name in _METRICS},
    )
    with contextlib.suppress(OSError):
        write_document(file, scored, private=True)
    return scored
