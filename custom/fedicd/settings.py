"""What a job asks for. Nothing here can turn protection off: that belongs to site policy."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from fedicd.documents import Document, Number, Whole, check_name, explain
from fedicd.errors import InputError
from fedicd.head_specs import HEADS, HeadSpec, Statistic
from fedicd.icd.classes import MOST_CLASSES, same_name
from fedicd.icd.codes import Level, System
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import system_for
from fedicd.icd.pcs import PROCEDURES
from fedicd.languages.rules import BUILT_IN
from fedicd.secagg.fixed_point import DEFAULT_RANGE

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NO_ENCODER = "none"
CODER = "coder"
"""The name of the model that `evaluate` takes unless it is told another."""
COMPARISON = "coder-comparison"
"""What a job with `compare_alone` is called in its place, since that is an experiment."""

LABEL_FILES = ("list", "descriptions", "synonyms", "edition", "procedure_descriptions")
"""The settings under `labels` that name a file."""

_HIDDEN_SIZE = 128
# At this range the lowest default rate, a fully tuned encoder's, is still 20 steps of the sum.
_WIDEST_RANGE = 1024
_STIFFEST_MU = 100
_EACH_ALONE = "without the rules between settings"

Stage = Literal["pretrain", "head", "evaluate"]
Tune = Literal["none", "lora", "full"]
Metric = Literal[
    "micro_f1", "macro_f1", "weighted_f1", "map", "auc", "exact_match", "loss",
    "precision_at_5", "precision_at_8", "precision_at_15",
]  # fmt: skip


def check_encoder_name(name: str) -> str:
    for part in name.split("/", 1):
        check_name(part)
    return name


def _check_site_name(name: str) -> str:
    if "." in check_name(name) or len(name) > 63 or name.lower() in ("server", "localhost"):
        raise ValueError("should be a short name of letters, digits, `-` and `_`, and not `server`")
    return name


def _one_of(names: Collection[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"should be one of: {', '.join(names)}")
        return name

    return AfterValidator(check)


def _heads(fits: Callable[[HeadSpec], bool]) -> str:
    return " and ".join(f"`head={name}`" for name, spec in HEADS.items() if fits(spec))


def _as_text(value: Any) -> Any:
    """YAML reads `dataset: 2025` as a number."""
    return str(value) if type(value) is int else value


Name = Annotated[str, BeforeValidator(_as_text), AfterValidator(check_name)]
SiteName = Annotated[str, BeforeValidator(_as_text), AfterValidator(_check_site_name)]
EncoderName = Annotated[str, AfterValidator(check_encoder_name)]


def _as_classes(value: Any) -> Any:
    names = value.split(",") if isinstance(value, str) else () if value is None else value
    return [_as_text(name) for name in names] if isinstance(names, list | tuple) else names


def _check_classes(names: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(" ".join(name.split()) for name in names)
    if not all(name.isprintable() and "," not in name and 0 < len(name) <= 80 for name in names):
        raise ValueError("should be names of up to 80 characters, with commas between them")
    if len(names) == 1 or len(names) > MOST_CLASSES or len(set(map(same_name, names))) < len(names):
        raise ValueError(f"should list from 2 to {MOST_CLASSES} different names")
    return names


ClassNames = Annotated[
    tuple[str, ...], BeforeValidator(_as_classes), AfterValidator(_check_classes)
]


class LabelSettings(Document):
    system: System = "icd10cm"
    level: Level = "full"
    min_share: Number = Field(0.0, ge=0, le=1)
    at_every_site: bool = False
    # The names of files in the job. Their content reaches the sites in the first task.
    list: Name | None = None
    descriptions: Name | None = None
    synonyms: Name | None = None
    classes: ClassNames = ()
    edition: Name | None = None
    procedures: bool = True
    procedure_descriptions: Name | None = None

    @property
    def label_system(self) -> LabelSystem:
        return system_for(self.classes)

    @property
    def names_files(self) -> bool:
        return any(getattr(self, key) for key in LABEL_FILES)


class ProcedureLabels(LabelSettings):
    """Of a model's second head. No job states them."""

    @property
    def label_system(self) -> LabelSystem:
        return PROCEDURES


class DpSettings(Document):
    epsilon: Number | None = Field(None, ge=0.05, le=1000)
    clip: Number = Field(1.0, ge=1e-3, le=1e3)
    evaluations: Whole = Field(1, ge=1, le=10_000)
    only_with_budget: bool = False
    spare_epsilon: Number = Field(0.0, ge=0, le=1000)


class Training(Document):
    """What each stage of a pipeline sets for itself."""

    tune: Tune = "none"
    rounds: Whole = Field(15, ge=1, le=10_000)
    local_epochs: Whole = Field(2, ge=1, le=1000)
    local_steps: Whole | None = Field(None, ge=1)
    learning_rate: Number | None = Field(None, gt=0)
    batch_size: Whole = Field(16, ge=1, le=4096)
    max_tokens: Whole | None = Field(None, ge=1)
    chunk_tokens: Whole = Field(128, ge=16, le=8192)
    lora_rank: Whole = Field(8, ge=1, le=256)
    fedprox_mu: Number = Field(0.0, ge=0)


class FirstStage(Training):
    dataset: Name | None = None
    tune: Literal["lora", "full"] = "full"


class Settings(Training):
    format: Literal[1] = 1
    stage: Stage | Literal["pipeline"] = "head"
    preflight: bool = False
    name: Name = Field(CODER, max_length=80)
    dataset: Name = "default"
    model: Name | None = None
    init_from: Name | None = None
    encoder: EncoderName = DEFAULT_ENCODER
    encoder_learning_rate: Number | None = Field(None, gt=0)
    clean: bool = False
    language: Annotated[str, _one_of(("auto", *BUILT_IN))] = "auto"
    head: Annotated[str, _one_of(HEADS)] = "mention"
    hidden_size: Whole = Field(_HIDDEN_SIZE, ge=1, le=4096)
    hierarchy: Literal["none", "hard", "fuzzy"] = "none"
    class_weights: bool = False
    select_by: Metric | None = None
    thresholds: Literal["global", "per_code"] = "global"
    compare_alone: bool = False
    labels: LabelSettings = LabelSettings()
    dp: DpSettings = DpSettings()
    pretrain: FirstStage | None = None
    value_range: Number = Field(DEFAULT_RANGE, ge=1e-6, le=1e9)
    seed: Whole = Field(0, ge=0, lt=2**32)
    task_deadline_minutes: Number = Field(1440, gt=0, le=100_000)
    # A site gives a sign of life every ten seconds.
    site_wait_minutes: Number = Field(15, ge=0.25, le=100_000)
    retries: Whole = Field(3, ge=0, le=100)
    resume: bool = True

    @model_validator(mode="after")
    def _check_combination(self, info: ValidationInfo) -> Self:
        found = [problem for problem, holds in _CONFLICTS.items() if holds(self)]
        if found and info.context != _EACH_ALONE:
            raise ValueError(".\n".join(found))
        return self

    @property
    def private(self) -> bool:
        return self.dp.epsilon is not None

    @property
    def has_rounds(self) -> bool:
        return self.stage != "evaluate" and not self.preflight

    @property
    def trains_head(self) -> bool:
        return self.stage in ("head", "pipeline")

    @property
    def pretrains(self) -> bool:
        return self.stage in ("pretrain", "pipeline")

    @property
    def head_spec(self) -> HeadSpec:
        return HEADS[self.head]

    @property
    def learns_procedures(self) -> bool:
        """Where the notes have them."""
        asked = self.labels.procedures and self.labels.label_system.published
        return asked and self.head_spec.learns_procedures

    def for_procedures(self) -> "Settings":
        """What the second head is built from."""
        plain = {"hierarchy": "none", "class_weights": False, "thresholds": "global"}
        return self.model_copy(update=plain | {"labels": ProcedureLabels(), "select_by": None})

    @property
    def statistics(self) -> list[Statistic]:
        """Those that the sites pool for the head before its rounds."""
        wanted = self.head_spec.statistics if self.trains_head else ()
        return [statistic for statistic in wanted if statistic.under_dp or not self.private]

    @property
    def selection(self) -> Metric:
        """What chooses the round."""
        return self.select_by or ("micro_f1" if self.private else self.labels.label_system.headline)

    @property
    def bundle_name(self) -> str | None:
        """The earlier model that the job evaluates or continues."""
        return self.model or self.init_from

    @property
    def evaluated_rounds(self) -> set[int]:
        """Under DP each evaluation costs budget, so they are few, and spread up to the last round.

        Pretraining is also evaluated before it starts.
        """
        count = self.dp.evaluations if self.dp.epsilon else self.rounds
        first = 0 if self.pretrains else 1
        return {math.ceil(self.rounds * number / count) for number in range(first, count + 1)}

    @property
    def checkpoint_name(self) -> str:
        """Stored checkpoints know a comparison as `coder`."""
        return CODER if self.compare_alone and self.name == COMPARISON else self.name

    def identity(self) -> str:
        """All but the settings that may change when a job is resumed.

        Without defaults, so that a checkpoint keeps its name when a release adds a setting.
        """
        free = dict.fromkeys(
            ("task_deadline_minutes", "site_wait_minutes", "retries", "resume"), True
        )
        return self.model_copy(update={"name": self.checkpoint_name}).model_dump_json(
            exclude={**free, "dp": {"spare_epsilon"}}, exclude_defaults=True
        )

    def stages(self) -> list["Settings"]:
        """A pipeline is a pretraining job, and then a head job on its result."""
        if self.stage != "pipeline":
            return [self]
        own = (self.pretrain or FirstStage()).model_dump()
        own |= {"dataset": own["dataset"] or self.dataset, "name": f"{self.name}-encoder"}
        return [
            self.model_copy(update=own | {"stage": "pretrain", "pretrain": None}),
            self.model_copy(update={"stage": "head", "pretrain": None, "encoder": own["name"]}),
        ]


_Rules = dict[str, Callable[[Settings], object]]

_CONFLICTS: _Rules = {
    f"this job needs an encoder. Only {_heads(lambda spec: not spec.needs_encoder)} with "
    "`tune=none` does without": lambda s: (
        s.encoder == NO_ENCODER and (s.pretrains or s.head_spec.needs_encoder or s.tune != "none")
    ),
    "the evaluate job, and only that, needs a `model`: a bundle or a kept model's name": lambda s: (
        (s.model is not None) != (s.stage == "evaluate")
    ),
    "`init_from` continues a coding head. Use it with the icd-head job": lambda s: (
        s.init_from is not None and s.stage != "head"
    ),
    "`pretrain.*` is for the pipeline job. Drop the prefix, or use that job": lambda s: (
        s.pretrain is not None and s.stage != "pipeline"
    ),
    "pretraining trains the encoder. Set `tune` to `full` or `lora`": lambda s: (
        s.stage == "pretrain" and s.tune == "none"
    ),
    "`dp.*` has no effect without `dp.epsilon`. Set that, or use a job without DP": lambda s: (
        not s.private and s.dp != DpSettings()
    ),
    "`labels.min_share` and `labels.at_every_site` count codes, which `dp.epsilon` forbids. "
    "Give the codes as `labels.list`": lambda s: (
        s.private and (s.labels.min_share or s.labels.at_every_site)
    ),
    "only ICD-10-CM is built in. Give this edition's titles as `labels.descriptions`": lambda s: (
        s.trains_head
        and s.labels.system != "icd10cm"
        and not (s.labels.descriptions or s.labels.edition)
    ),
    "`labels.procedure_descriptions` has no effect with `labels.procedures=false`. "
    "Drop one": lambda s: s.labels.procedure_descriptions and not s.labels.procedures,
    "with `dp.epsilon`, this head needs a public list of codes. Set `labels.list`": lambda s: (
        s.private
        and s.trains_head
        and not s.head_spec.knows_catalogue
        and not (s.labels.list or s.labels.classes)
    ),
    f"`hidden_size` is for {_heads(lambda spec: spec.has_hidden_size)}. Drop it, or use one of "
    "those": lambda s: s.hidden_size != _HIDDEN_SIZE and not s.head_spec.has_hidden_size,
    f"`language` and `labels.synonyms` are for {_heads(lambda spec: spec.reads_language)}. "
    "Drop them, or use that": lambda s: (
        not s.head_spec.reads_language and (s.language, s.labels.synonyms) != ("auto", None)
    ),
    "letters have no parents. Set `hierarchy=none`, or a lower `labels.level`": lambda s: (
        s.hierarchy != "none" and s.labels.level == "letter"
    ),
    "`class_weights` come from counts of codes, which `dp.epsilon` forbids. Drop one": lambda s: (
        s.private and s.class_weights
    ),
    "with `dp.epsilon`, only `micro_f1`, `map` and `loss` are released. Set `select_by` to one "
    "of those": lambda s: s.private and s.selection not in ("micro_f1", "map", "loss"),
    "`thresholds=per_code` counts codes, which `dp.epsilon` forbids. Drop one": lambda s: (
        s.private and s.thresholds != "global"
    ),
    "a code's own threshold could pass it without its parent. Drop `thresholds`, or use "
    "`hierarchy=fuzzy`": lambda s: s.thresholds != "global" and s.hierarchy == "hard",
    "`compare_alone` trains at each site without noise, which `dp.epsilon` forbids. "
    "Drop one": lambda s: s.private and s.compare_alone,
    "`compare_alone` trains a head from the start. Use the compare job, without "
    "`init_from`": lambda s: s.compare_alone and (s.stage != "head" or s.init_from is not None),
    "`labels.classes` are not codes. Drop `hierarchy`, `thresholds` and the other `labels` "
    "settings": lambda s: (
        s.labels.classes
        and (
            s.labels != LabelSettings(classes=s.labels.classes)
            or (s.hierarchy, s.thresholds) != ("none", "global")
        )
    ),
}


def _rounded_away(rate: float | None, settings: Settings) -> bool:
    """A step moves a weight by about the rate, and the sum rounds to `value_range` / 2^30."""
    return rate is not None and rate < min(settings.value_range, _WIDEST_RANGE) / 2**26


_TOO_SLOW = (
    "is so low that the secure sum would round the updates away. Raise it to at least "
    "`value_range` / 2^26, which is 2.4e-7 by default"
)
_TOO_STIFF = f"above {_STIFFEST_MU} keeps the model from learning. Lower it: 0.01 is usual"

# Only for a job that is to run. A stored model that was trained beyond these still has to open.
_LIMITS: _Rules = {
    f"`value_range` above {_WIDEST_RANGE} makes the secure sum round small updates away. "
    "Lower it, or drop it": lambda s: s.value_range > _WIDEST_RANGE,
    f"`learning_rate` {_TOO_SLOW}": lambda s: _rounded_away(s.learning_rate, s),
    f"`encoder_learning_rate` {_TOO_SLOW}": lambda s: _rounded_away(s.encoder_learning_rate, s),
    f"`pretrain.learning_rate` {_TOO_SLOW}": lambda s: (
        s.pretrain and _rounded_away(s.pretrain.learning_rate, s)
    ),
    f"`fedprox_mu` {_TOO_STIFF}": lambda s: s.fedprox_mu > _STIFFEST_MU,
    f"`pretrain.fedprox_mu` {_TOO_STIFF}": lambda s: (
        s.pretrain and s.pretrain.fedprox_mu > _STIFFEST_MU
    ),
}


def job_settings(content: Mapping[str, Any], source: str) -> Settings:
    """The settings of a job that is to run, or one error that lists every problem."""
    problems, invalid = [], set()
    try:
        settings = Settings.model_validate(content, context=_EACH_ALONE)
    except ValidationError as error:
        problems, invalid = explain(Settings, error), {each["loc"][0] for each in error.errors()}
        valid = {key: content[key] for key in (content.keys() & Settings.model_fields) - invalid}
        settings = Settings.model_validate(valid, context=_EACH_ALONE)
    # Its default is not what was meant, so a rule that reads an invalid setting has to wait.
    for key in invalid:
        vars(settings).pop(str(key), None)
    for problem, holds in (_CONFLICTS | _LIMITS).items():
        try:
            if holds(settings):
                problems.append(f"{problem}.")
        except AttributeError:
            if not invalid:
                raise
    if problems:
        raise InputError("\n".join(f"{source}: {problem}" for problem in problems))
    if settings.compare_alone and settings.name == CODER:
        return settings.model_copy(update={"name": COMPARISON})
    return settings


class SplitShares(Document):
    """Fixed by each site. Only a simulation, with its scratch sites, takes them as settings."""

    validation: Number = Field(0.1, gt=0, lt=1)
    test: Number = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _leave_training_patients(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("leaves no patients for training. Lower `validation` or `test`")
        return self


def with_overrides(content: Mapping[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """`content` with each KEY=VALUE applied. Values stay text, for the model to convert."""
    merged = dict(content)
    for override in overrides:
        key, equals, value = (part.strip() for part in override.partition("="))
        if not (key and equals):
            raise InputError(f"--set {override}: write it as KEY=VALUE, such as rounds=5.")
        *groups, last = key.split(".")
        target = merged
        for group in groups:
            inner = target.get(group)
            target[group] = dict(inner) if isinstance(inner, dict) else {}
            target = target[group]
        target[last] = None if value in ("", "null") else value
    return merged
