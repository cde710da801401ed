"""What a job asks for. Nothing here can turn protection off: that belongs to site policy."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedicd.documents import Document, Number, Whole, check_name
from fedicd.errors import InputError
from fedicd.icd.codes import Level
from fedicd.secagg.fixed_point import DEFAULT_RANGE

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NO_ENCODER = "none"

Stage = Literal["head", "evaluate", "preflight"]


def check_encoder_name(name: str) -> str:
    for part in name.split("/", 1):
        check_name(part)
    return name


def _check_site_name(name: str) -> str:
    if "." in check_name(name) or len(name) > 63 or name.lower() in ("server", "localhost"):
        raise ValueError("should be a short name of letters, digits, `-` and `_`, and not `server`")
    return name


def _as_text(value: Any) -> Any:
    """YAML reads `dataset: 2025` as a number."""
    return str(value) if type(value) is int else value


Name = Annotated[str, BeforeValidator(_as_text), AfterValidator(check_name)]
SiteName = Annotated[str, BeforeValidator(_as_text), AfterValidator(_check_site_name)]
EncoderName = Annotated[str, AfterValidator(check_encoder_name)]


class LabelSettings(Document):
    level: Level = "full"
    min_share: Number = Field(0.0, ge=0, le=1)
    at_every_site: bool = False
    # The names of files in the job. Their content reaches the sites in the first task.
    list: Name | None = None
    descriptions: Name | None = None


class Settings(Document):
    format: Literal[1] = 1
    stage: Stage = "head"
    name: Name = "coder"
    dataset: Name = "default"
    model: Name | None = None
    encoder: EncoderName = DEFAULT_ENCODER
    head: Literal["mention", "linear"] = "mention"
    tune: Literal["none"] = "none"
    hierarchy: Literal["none"] = "none"
    labels: LabelSettings = LabelSettings()
    rounds: Whole = Field(15, ge=1, le=10_000)
    local_epochs: Whole = Field(2, ge=1, le=1000)
    local_steps: Whole | None = Field(None, ge=1)
    learning_rate: Number | None = Field(None, gt=0)
    batch_size: Whole = Field(16, ge=1, le=4096)
    max_tokens: Whole | None = Field(None, ge=1)
    chunk_tokens: Whole = Field(128, ge=16, le=8192)
    value_range: Number = Field(DEFAULT_RANGE, ge=1e-6, le=1e9)
    seed: Whole = Field(0, ge=0, lt=2**32)
    task_deadline_minutes: Number = Field(1440, gt=0, le=100_000)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.head == "linear" and self.encoder == NO_ENCODER:
            raise ValueError("the linear head needs an encoder. Name one, or use `head=mention`")
        if self.model is not None and self.stage == "head":
            raise ValueError("`model` names what the evaluate job scores. Remove it, or use `name`")
        if self.model is None and self.stage == "evaluate":
            raise ValueError(
                "the evaluate job needs a `model`. Give a bundle or a kept model's name"
            )
        return self

    @property
    def work(self) -> Stage:
        """What the job does or, for a preflight, what it asks about."""
        return "head" if self.model is None else "evaluate"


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
