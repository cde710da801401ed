"""The sites' signed word on a model: of each round, and of the bundle that a job delivers."""

from pydantic import Field

from fedicd.digest import digest
from fedicd.documents import Document
from fedicd.dp.guarantee import Guarantee
from fedicd.secagg.messages import SiteSignature


class RoundProof(Document):
    """It goes with a model that a site may not have added up itself."""

    round: int = Field(ge=1, le=100_000)
    """The last that changed the model."""
    privacy: Guarantee
    """As the sites of that round found it."""
    signatures: list[SiteSignature]


class BundleSignature(Document):
    signed: SiteSignature
    unverified_rounds: int = Field(ge=0)
    """How many rounds an earlier release ran, which took each model on the server's word."""


def bundle_statement(bundle: bytes, unverified_rounds: int) -> bytes:
    return digest(bundle, str(unverified_rounds))
