"""What a hospital enforces. A job asks, and the policy decides."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from fedicd.assets import asset_folder
from fedicd.documents import Document, Number, Whole, read_document
from fedicd.dp.guarantee import Unit
from fedicd.errors import InputError
from fedicd.settings import EncoderName, Stage

LARGEST_FLOOR = 1000


class DpPolicy(Document):
    required: bool
    epsilon: Number | None = Field(gt=0)
    """For a patient's whole life at this site."""
    job_epsilon: Number | None = Field(ge=0.05)
    """A job that asks for more gets the noise of this ε."""
    delta: Number = Field(ge=1e-12, le=1e-3)
    unit: Unit

    @model_validator(mode="after")
    def _require_a_limit(self) -> Self:
        if self.required and self.epsilon is None:
            raise ValueError("requires differential privacy, but has no limit. Set `epsilon`")
        return self


class Policy(Document):
    """A line lost from the file must not weaken it, so only a later field has a default."""

    format: Literal[1]
    min_sites: Whole = Field(ge=2)
    max_share: Number = Field(gt=0, le=1)
    min_support: Whole = Field(ge=1, le=LARGEST_FLOOR)
    min_difference: Whole = Field(ge=1)
    allow_absent_sites: bool
    stages: list[Stage]
    tune: list[Literal["lora", "full"]]
    encoders: list[EncoderName]
    dp: DpPolicy
    approval: Literal["changed_jobs", "every_job", "none"] = "changed_jobs"

    @model_validator(mode="before")
    @classmethod
    def _assume_min_difference(cls, content: Any) -> Any:
        """The first release's files lack it. With no floor, the notes are public."""
        if not isinstance(content, dict):
            return content
        return {"min_difference": 1 if content.get("min_support") == 1 else 20} | content


def find_policy(name_or_file: str, relative_to: Path = Path()) -> Path:
    """The file of a built-in policy or of the user's own, checked."""
    builtin = {path.stem: path for path in asset_folder("policies").glob("*.yaml")}
    path = builtin.get(name_or_file, relative_to / Path(name_or_file).expanduser())
    if not path.is_file():
        raise InputError(
            f"The policy {name_or_file!r} is neither a file nor built in. "
            f"Give a YAML file, or one of: {', '.join(sorted(builtin))}."
        )
    read_document(Policy, path)
    return path
