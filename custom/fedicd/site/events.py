"""What a site's audit log records besides its replies: `site_state.audit.record(event)`.

An event stays for good, so none has a field for a patient's identifier or for a note's text.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from fedicd.documents import Document
from fedicd.printable import printable

_LONGEST_TEXT = 1000


def _one_line(text: Any) -> Any:
    return printable(" ".join(text.split()))[:_LONGEST_TEXT] if isinstance(text, str) else text


Text = Annotated[str, BeforeValidator(_one_line)]
"""Whoever wrote it, it can neither fill the log nor pose as another line on a screen."""


class JobStarted(Document):
    """The site accepted a stage of a job, from its beginning or to resume it."""

    kind: Literal["job_started"] = "job_started"
    run: Text
    """As the ledger names it."""
    name: Text
    stage: Text
    dataset: Text
    resumed: bool
    sites: list[Text]
    settings: dict[str, JsonValue]
    policy: dict[str, JsonValue]
    patients: dict[str, int]
    """How many there are in each split."""
    request: Text | None = None
    submitter: Text | None = None
    approver: Text | None = None
    purpose: Text | None = None


class RequestChanged(Document):
    """A job asked for the word of the site's staff, or they gave it."""

    kind: Literal["requested", "approved", "declined", "withdrawn"]
    request: Text
    """Its id."""
    name: Text
    """The job's."""
    submitter: Text | None = None
    by: Text | None = None
    purpose: Text | None = None
    expires: datetime | None = None


class PolicyChanged(Document):
    kind: Literal["policy"] = "policy"
    policy: dict[str, JsonValue]


class PeersChanged(Document):
    kind: Literal["peers"] = "peers"
    sites: dict[str, str]
    """Each member's key fingerprint."""


class OptOutsChanged(Document):
    """Numbers of patients."""

    kind: Literal["opt_outs"] = "opt_outs"
    added: int
    removed: int
    total: int


class IdentifiersReplaced(Document):
    """Staff accepted an export in which the site no longer knows its earlier patients."""

    kind: Literal["identifiers_replaced"] = "identifiers_replaced"


class Purged(Document):
    kind: Literal["purged"] = "purged"
    kept_models: bool = False


class ModelChosen(Document):
    """The model that the site's coders get from now on."""

    kind: Literal["model_chosen"] = "model_chosen"
    model: Text | None
    previous: Text | None
    by: Text | None


class ModelRemoved(Document):
    kind: Literal["model_removed"] = "model_removed"
    model: Text
    by: Text | None


Event = Annotated[
    JobStarted
    | RequestChanged
    | PolicyChanged
    | PeersChanged
    | OptOutsChanged
    | IdentifiersReplaced
    | Purged
    | ModelChosen
    | ModelRemoved,
    Field(discriminator="kind"),
]
