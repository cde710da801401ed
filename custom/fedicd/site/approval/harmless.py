"""How a job differs from the nearest one that ships with this release, and whether that matters."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from fedicd.assets import asset_folder
from fedicd.documents import Document, read_document
from fedicd.job import SETTINGS_FILE
from fedicd.settings import FirstStage, Settings


@dataclass(frozen=True)
class Harmless:
    because: str
    within: Callable[[Any, Mapping[str, Any]], bool] = lambda value, shipped: True
    """Takes the job's value, and all the settings of the shipped job."""


_DATASET = Harmless("jobs can name only the datasets that this site's staff have bound")
_AT_THE_SERVER = Harmless("only the server reads it, and a server may wait and repeat as it likes")
_PRECISIONS = ("precision_at_5", "precision_at_8", "precision_at_15")
_FEWER_ROUNDS = (
    "each round still passes over every training note, and a server sees the first rounds of the "
    "longer job anyway. More rounds would memorise more"
)

# A setting that is not here needs approval, so a new one does until someone has judged it.
HARMLESS = {
    "name": Harmless("it only names the folder in which the result is kept"),
    "dataset": _DATASET,
    "pretrain.dataset": _DATASET,
    "encoder": Harmless(
        "a site takes only `none`, one that its policy lists or its staff imported, or the result "
        "of a job that it ran"
    ),
    "model": Harmless(
        "it names the result of a job that this site ran. A model in the job counts as a file, "
        "and so does one whose own job brought words, a list of codes or a model"
    ),
    "rounds": Harmless(_FEWER_ROUNDS, lambda value, shipped: value <= shipped["rounds"]),
    "pretrain.rounds": Harmless(
        _FEWER_ROUNDS, lambda value, shipped: value <= shipped["pretrain.rounds"]
    ),
    "select_by": Harmless(
        "the server picks a round by a score that every round releases anyway",
        lambda value, _: value in ("micro_f1", "map", "auc", "loss", *_PRECISIONS),
    ),
    "dp.epsilon": Harmless(
        "a smaller ε than the shipped job's only adds noise",
        lambda value, shipped: value is not None and value <= (shipped["dp.epsilon"] or 0),
    ),
    "dp.spare_epsilon": Harmless(
        "it spends no more than submitting the shipped job once more would",
        lambda value, shipped: value <= (shipped["dp.epsilon"] or 0),
    ),
    "dp.only_with_budget": Harmless("it only leaves out patients whose budget is spent"),
    "labels.procedures": Harmless("without them, less leaves", lambda value, _: not value),
    "preflight": Harmless("the job ends once it has counted the patients"),
    "task_deadline_minutes": _AT_THE_SERVER,
    "site_wait_minutes": _AT_THE_SERVER,
    "retries": _AT_THE_SERVER,
    "resume": _AT_THE_SERVER,
}


class Difference(Document):
    setting: str
    value: JsonValue
    shipped: JsonValue
    harmless: bool


def nearest_shipped(settings: Settings) -> tuple[str, list[Difference]]:
    own = _flat(settings)
    compared = [
        (name, list(_differences(own, shipped)))
        for name, shipped in _shipped_jobs().items()
        if shipped["stage"] == settings.stage
    ]
    return min(compared, key=lambda job: (sum(not d.harmless for d in job[1]), len(job[1])))


def _differences(own: Mapping[str, Any], shipped: Mapping[str, Any]) -> Iterator[Difference]:
    for key, value in own.items():
        if value != shipped[key]:
            harmless = key in HARMLESS and HARMLESS[key].within(value, shipped)
            yield Difference(setting=key, value=value, shipped=shipped[key], harmless=harmless)


@functools.cache
def _shipped_jobs() -> dict[str, dict[str, Any]]:
    """From this site's own installation."""
    folders = sorted(asset_folder("jobs").iterdir())
    jobs = {f.name: read_document(Settings, f / "app" / "config" / SETTINGS_FILE) for f in folders}
    return {name: _flat(settings) for name, settings in jobs.items() if not settings.preflight}


def _flat(settings: Settings) -> dict[str, Any]:
    if settings.stage == "pipeline" and settings.pretrain is None:
        settings = settings.model_copy(update={"pretrain": FirstStage()})
    flat: dict[str, Any] = {}
    for key, value in settings.model_dump(mode="json").items():
        inner = value.items() if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}.{k}": v for k, v in inner}
    return flat
