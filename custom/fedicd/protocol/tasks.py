"""The complete list of what the server can ask of a site."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, TypeAdapter

from fedicd.documents import Document
from fedicd.dp.guarantee import Guarantee, RunId
from fedicd.evaluation.scores import Scores
from fedicd.protocol.schedule import is_purpose
from fedicd.protocol.signatures import BundleSignature, RoundProof
from fedicd.protocol.wire import Message
from fedicd.secagg.messages import Offer


def _known_purpose(purpose: str) -> str:
    """A site writes it into its audit log, so it cannot be any text of the server's."""
    if not is_purpose(purpose):
        raise ValueError("unknown purpose")
    return purpose


class Step(Document):
    """A place in a stage's rounds, from which it can go on."""

    purpose: Literal["update", "validation", "final"]
    round: int = Field(ge=0, le=100_000)

    @property
    def model_round(self) -> int:
        """The round whose model the step starts from."""
        return self.round - (self.purpose == "update")


class Request(Message):
    parcels: int = Field(0, ge=0)
    """How many parcels went ahead of this one, with the first of its arrays."""


class Start(Request):
    """Its arrays hold the bundle to evaluate or continue, when the job brings one."""

    kind: Literal["start"] = "start"
    run: RunId
    """Ties the stages of a job together, so that they share its ε. No limit rests on it."""
    sites: list[str]
    settings: dict[str, Any]
    label_list: list[str] | None
    titles: dict[str, str]
    synonyms: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)
    edition: list[str] | None = Field(None, min_length=1)
    procedure_titles: dict[str, str] = Field(default_factory=dict)
    attempt: int = Field(1, ge=1)
    step: Step | None = None
    """Where a resumed job goes on. A `Regroup` follows."""
    encoder_digest: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    """Once it is known, since another job may keep a newer encoder under the same name."""


class Regroup(Request):
    """These sites count themselves, and go on from `step`. Its arrays hold that step's model."""

    kind: Literal["regroup"] = "regroup"
    sites: list[str]
    step: Step
    moments: bool
    """Whether all of them were in the model's round, and so keep their Adam moments."""
    privacy: Guarantee
    """So far, for the sake of the sites that have left."""
    proof: RoundProof | None = None


class Contribute(Request):
    """Do the local work for one sum, and offer a key. For `final`, its arrays may hold a model."""

    kind: Literal["contribute"] = "contribute"
    purpose: Annotated[str, AfterValidator(_known_purpose)]
    round: int = Field(0, ge=0, le=100_000)
    attempt: int = Field(1, ge=1)
    scores: Scores | None = None
    """For `final`: what the sites released of that round's validation, with its threshold."""
    proof: RoundProof | None = None


class Parcel(Request):
    """One piece of the arrays of the next task, which are too large for one message."""

    kind: Literal["parcel"] = "parcel"


class NextPiece(Request):
    kind: Literal["next_piece"] = "next_piece"


class Upload(Request):
    kind: Literal["upload"] = "upload"
    roster: list[Offer]


class Reveal(Request):
    kind: Literal["reveal"] = "reveal"
    roster: bytes
    sealed_keys: dict[str, bytes]


class Open(Request):
    """Its arrays hold the total for the site to verify. A blind sum's is still masked."""

    kind: Literal["open"] = "open"
    sealed: dict[str, bytes]


class Finish(Request):
    """After a coder's last sum, the time for a site to train its own model. It answers `Done`."""

    kind: Literal["finish"] = "finish"
    signatures: list[BundleSignature] = Field(default_factory=list)
    """For the site's copy of the shared model."""


Task = Start | Regroup | Parcel | Contribute | Upload | NextPiece | Reveal | Open | Finish
TASKS: TypeAdapter[Task] = TypeAdapter(Annotated[Task, Field(discriminator="kind")])
