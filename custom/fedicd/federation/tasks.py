"""The complete list of what the server can ask of a site."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from fedicd.privacy.guarantee import RunId
from fedicd.privacy.wire import Message
from fedicd.secagg.messages import Offer

Purpose = Literal[
    "census", "labels", "phrase_sizes", "phrases", "update", "validation", "final", "codes"
]


class Start(Message):
    """Its arrays hold the bundle to evaluate or continue, when the job brings one."""

    kind: Literal["start"] = "start"
    run: RunId
    """Ties the stages of a job together, so that they share its ε. No limit rests on it."""
    sites: list[str]
    settings: dict[str, Any]
    label_list: list[str] | None
    titles: dict[str, str]


class Contribute(Message):
    """Do the local work for one sum, and offer a key. Its arrays hold a new model, if any."""

    kind: Literal["contribute"] = "contribute"
    purpose: Purpose
    round: int = Field(0, ge=0, le=100_000)
    attempt: int = Field(1, ge=1)


class Parcel(Message):
    """One piece of the arrays of the next task, which are too large for one message."""

    kind: Literal["parcel"] = "parcel"


class NextPiece(Message):
    kind: Literal["next_piece"] = "next_piece"


class Upload(Message):
    kind: Literal["upload"] = "upload"
    roster: list[Offer]


class Reveal(Message):
    kind: Literal["reveal"] = "reveal"
    roster: bytes


class Open(Message):
    """Its arrays hold the uploads of a blind sum, in the order of `sealed`."""

    kind: Literal["open"] = "open"
    sealed: dict[str, dict[str, bytes]]


Task = Start | Parcel | Contribute | Upload | NextPiece | Reveal | Open
TASKS: TypeAdapter[Task] = TypeAdapter(Annotated[Task, Field(discriminator="kind")])
