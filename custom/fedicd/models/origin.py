"""When a model was made, by which job, and from which earlier model.

It is no part of the bundle's files, which are equal wherever and whenever a job gave that model.
"""

from datetime import UTC, datetime
from typing import Literal, Self

from fedicd.documents import Document
from fedicd.models.bundle import Bundle


class Origin(Document):
    format: Literal[1] = 1
    model: str
    """The bundle's id."""
    date: datetime
    job: str | None
    """The id that the console and the audit log have."""
    run: str | None
    parent: str | None
    """The id of the model that it continues."""

    @classmethod
    def now(cls, bundle: Bundle, job: str, run: str, parent: Bundle | None) -> Self:
        return cls(
            model=bundle.id,
            date=datetime.now(UTC).replace(microsecond=0),
            job=job or None,
            run=run,
            parent=parent.id if parent else None,
        )
