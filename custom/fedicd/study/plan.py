"""What a study compares: its cells, each a job and a way to divide the notes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field

from fedicd.assets import asset_folder
from fedicd.deploy.jobs import find_job
from fedicd.documents import Document, Whole, read_document, validate
from fedicd.errors import InputError
from fedicd.job import Job
from fedicd.settings import LABEL_FILES, DpSettings, SplitShares, job_settings, with_overrides
from fedicd.simulation.local_job import LocalJob
from fedicd.site.policy import find_policy

Arm = Literal["alone", "federated", "pooled"]
Value = bool | int | float | str | None

_MOST_CELLS = 1000
_CLASSES = "labels.classes"
_NO_DP = ("none", "inf", "null", "")


def _leaves(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _dotted(content: Any) -> dict[str, Any]:
    """Keys may be nested, as they are in a job's own settings."""
    if not isinstance(content, dict | None):
        raise ValueError("should be `key: value` pairs")
    flat: dict[str, Any] = {}
    for key, value in _leaves(content or {}):
        if key in flat:
            raise ValueError(f"has `{key}` twice. Give each key once")
        flat[key] = value
    return flat


def _as_settings(content: Any) -> dict[str, Any]:
    settings = _dotted(content)
    if isinstance(classes := settings.get(_CLASSES), list):
        settings[_CLASSES] = ",".join(map(str, classes))
    for key, value in settings.items():
        if not isinstance(value, Value):
            raise ValueError(f"takes one value for `{key}`. To compare several, move it to `grid`")
    return settings


def _as_grid(content: Any) -> dict[str, Any]:
    grid = _dotted(content)
    if _CLASSES in grid:
        raise ValueError(f"cannot hold `{_CLASSES}`. Set them once, for the whole study")
    for key, values in grid.items():
        if not isinstance(values, list) or not all(isinstance(value, Value) for value in values):
            raise ValueError(f"takes a list of plain values for `{key}`. Write it as [A, B]")
    return grid


class Plan(Document):
    """A study file holds these fields."""

    format: Literal[1] = 1
    job: str
    settings: Annotated[dict[str, Value], BeforeValidator(_as_settings)] = Field(
        default_factory=dict
    )
    grid: Annotated[dict[str, list[Value]], BeforeValidator(_as_grid)] = Field(default_factory=dict)
    seeds: Whole = Field(3, ge=1, le=100)
    arms: list[Arm] = Field(default_factory=lambda: list(get_args(Arm)), min_length=1)
    metric: Literal["micro_f1", "macro_f1", "weighted_f1", "map", "auc", "exact_match"] | None = (
        None
    )

    def resolved(self, base: Path) -> Self:
        """With its relative paths starting at `base`."""
        return self.model_copy(
            update={
                "job": _located(base, "job", self.job),
                "settings": {key: _located(base, key, v) for key, v in self.settings.items()},
                "grid": {k: [_located(base, k, v) for v in own] for k, own in self.grid.items()},
            }
        )


def _located(base: Path, key: str, value: Value) -> Value:
    """A job, a policy or an encoder may also be a name, which stays as it is."""
    if not isinstance(value, str) or value in ("", "null") or value.startswith("~"):
        return value
    path = base / value
    if key == "job":
        is_path = path.is_dir() or not (asset_folder("jobs") / value).is_dir()
    elif key == "policy":
        is_path = not (asset_folder("policies") / f"{value}.yaml").is_file()
    elif key == "encoder":
        is_path = path.is_dir() or value.startswith(".")
    else:
        is_path = key in ("init_from", *(f"labels.{name}" for name in LABEL_FILES))
    if not is_path:
        return value
    # The dot tells a folder from a name.
    return str(path) if path.is_absolute() else f"./{path}"


class Split(SplitShares):
    method: Literal["hash", "stratified"] = "hash"
    seed: Whole = Field(0, ge=0)
    test_from: Whole | None = Field(None, ge=1900, le=9999)
    service: str | None = None


class Design(Document):
    """The settings that are the study's own, and not its job's."""

    policy: str = "open-data"
    partition: str | None = None
    pretraining: bool | None = None
    split: Split = Split()
    baseline: dict[str, Any] = Field(default_factory=dict)

    def of_all_services(self) -> "Design":
        return self.model_copy(update={"split": self.split.model_copy(update={"service": None})})


@dataclass(frozen=True, repr=False)
class Cell:
    choices: Mapping[str, str]
    """Its value for each key of the grid."""
    design: Design
    local: LocalJob
    baseline: Job
    """For training alone and pooled, which release nothing and so need no noise."""
    policy: Path

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.choices.items())


def find_plan(name_or_path: str) -> Plan:
    """A study file, a built-in study or any job."""
    builtin = {path.stem: path for path in asset_folder("studies").glob("*.yaml")}
    path = Path(name_or_path)
    if path.is_file():
        return read_document(Plan, path).resolved(path.parent)
    if name_or_path in builtin and not path.is_dir():
        return read_document(Plan, builtin[name_or_path])
    try:
        find_job(name_or_path)
    except InputError as error:
        raise InputError(
            f"{error} Or give a study file, or one of: {', '.join(sorted(builtin))}."
        ) from None
    return Plan(job=name_or_path)


def with_flags(plan: Plan, overrides: Sequence[str], grids: Sequence[str], **others: Any) -> Plan:
    """A key that a flag sets leaves the file's grid, and the other way round."""
    settings = dict(_pair("--set", override) for override in overrides)
    grid = {key: values.split(",") for key, values in (_pair("--grid", axis) for axis in grids)}
    if len(grid) < len(grids) or settings.keys() & grid.keys():
        raise InputError("A key is in the grid twice, or is also set. Give each key once.")
    content = plan.model_dump() | {name: v for name, v in others.items() if v is not None}
    content["settings"] = {k: v for k, v in (plan.settings | settings).items() if k not in grid}
    content["grid"] = {k: v for k, v in (plan.grid | grid).items() if k not in settings}
    return validate(Plan, content, "The study")


def _pair(flag: str, text: str) -> tuple[str, str]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        example = "rounds=5" if flag == "--set" else "head=mention,linear"
        raise InputError(f"{flag} {text}: write it as KEY=VALUE, such as {example}.")
    return key, value


def _written(value: Value) -> str:
    return (
        "null"
        if value is None
        else str(value).lower()
        if isinstance(value, bool)
        else str(value).strip()
    )


def cells_of(plan: Plan, scratch: Path) -> Iterator[Cell]:
    axes = {key: list(dict.fromkeys(map(_written, values))) for key, values in plan.grid.items()}
    if "seed" in axes or not all(axes.values()):
        raise InputError("Each key of the grid needs a value, and seeds are given by --seeds.")
    combinations = list(itertools.islice(itertools.product(*axes.values()), _MOST_CELLS + 1))
    if len(combinations) > _MOST_CELLS:
        raise InputError(f"The grid has over {_MOST_CELLS:,} cells. Drop some keys or values.")
    fixed = {key: _written(value) for key, value in plan.settings.items()}
    for number, values in enumerate(combinations):
        choices = dict(zip(axes, values, strict=True))
        try:
            yield _cell(plan, choices, fixed | choices, scratch / f"job-{number}")
        except InputError as error:
            raise in_cell(choices, error) from None


def in_cell(choices: Mapping[str, str], error: Exception) -> InputError:
    name = ", ".join(f"{key}={value}" for key, value in choices.items())
    return InputError(f"In the cell {name}:\n{error}\nNothing was trained." if name else str(error))


def _cell(plan: Plan, choices: Mapping[str, str], given: Mapping[str, str], folder: Path) -> Cell:
    if given.get("dp.epsilon") in _NO_DP:
        # The other `dp` settings are for the other cells. `dp=null` clears the job's own too.
        others = {key: value for key, value in given.items() if not key.startswith("dp.")}
        given = others | {"dp": "null", "dp.epsilon": "null"}
    own: list[str] = []
    of_job: list[str] = []
    for key, value in given.items():
        (own if key.partition(".")[0] in Design.model_fields else of_job).append(f"{key}={value}")
    design = validate(Design, with_overrides({}, own), "Settings")
    if design.pretraining is not None:
        of_job += ["stage=pipeline"] if design.pretraining else ["stage=head", "pretrain=null"]
    local = LocalJob.write(find_job(plan.job), [*of_job, "compare_alone=false"], folder)
    settings = local.job.settings
    if settings.stage not in ("head", "pipeline") or settings.preflight:
        raise InputError("A study trains a head. Give the icd-head, icd-head-dp or pipeline job.")
    plain = settings.model_copy(update={"dp": DpSettings(), "fedprox_mu": 0.0}).model_dump()
    if settings.labels.label_system.headline != "micro_f1":
        # Without DP the default would be the headline, by which DP cannot choose its round.
        plain["select_by"] = settings.selection
    changes = [
        setting.removeprefix("baseline.") for setting in own if setting.startswith("baseline.")
    ]
    if fixed := design.baseline.keys() & {"labels", "encoder", "stage", "dp", "init_from"}:
        raise InputError(
            f"`baseline.{min(fixed)}` would compare different tasks. Put it in the grid."
        )
    baseline = job_settings(with_overrides(plain, changes), "`baseline`")
    return Cell(
        choices, design, local, replace(local.job, settings=baseline), find_policy(design.policy)
    )
