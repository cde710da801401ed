"""Who submitted a job, as far as the site can tell without the server's word."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from fedicd.documents import Document
from fedicd.job import Job
from fedicd.settings import Settings
from fedicd.site.admission import Proposal, carried_model
from fedicd.site.approval.content import Content


@dataclass(frozen=True)
class SignedJob:
    """What was deployed at this site, with the certified name of whoever signed it."""

    name: str
    role: str
    settings: Settings
    digest: str | None
    """Of the settings and files together. A folder that fedicd did not write has none."""


Signature = Callable[[], SignedJob | None]


class Submitter(Document):
    verified: bool
    name: str | None = None
    text: str

    @classmethod
    def unknown(cls, reason: str) -> Self:
        return cls(verified=False, text=f"NOT VERIFIED: {reason}")


def submitter_of(proposal: Proposal, signed: SignedJob | None, *, second: bool) -> Submitter:
    """`second` is whether the site knows the proposal as the second stage of a pipeline."""
    if signed is None:
        return Submitter.unknown("this site found no valid signature of an admin or a researcher")
    sent = Content.of(proposal)
    whole = replace(sent, settings=signed.settings)
    expected = whole.second_stage(sent.encoder) if second else whole
    if (expected.digest, expected.settings.preflight) != (sent.digest, sent.settings.preflight):
        return Submitter.unknown(f"the server sent other settings than {signed.name} signed")
    if not _covers_files(signed, proposal):
        return Submitter.unknown(
            f"{signed.name} signed these settings, but not together with these files"
        )
    text = f"{signed.name} ({signed.role}), whose signature and certificate this site has checked"
    return Submitter(verified=True, name=signed.name, text=text)


def _covers_files(signed: SignedJob, proposal: Proposal) -> bool:
    start, labels = proposal.start, signed.settings.labels
    if not (proposal.carries_files or labels.names_files):
        return True
    model = carried_model(start, signed.settings)
    job = replace(Job.with_tables_of(start, signed.settings), model_files=model)
    return job.digest().hex() == signed.digest
