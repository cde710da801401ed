"""Notices an export that gives the same patients new identifiers.

The opt-out list, the budget and the splits know a patient only by their identifier, so fresh
pseudonyms would undo all three without a sign. The site therefore remembers whose a sample of each
dataset's texts were, as keyed hashes.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from fedicd.corpus.duplicates import text_key
from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.documents import Document, read_document, write_document
from fedicd.errors import InputError
from fedicd.protocol.refusals import Refused
from fedicd.site.admission import refusing
from fedicd.site.budget.ledger_file import keyed_hash
from fedicd.site.policy import Policy
from fedicd.site.state_folder import SiteState

_SAMPLE = 2000
# Different patients often have the same short text.
_SHORTEST = 100
# Below these, it is a few records that were merged, or a form that others were also given.
_FEWEST_PATIENTS, _LEAST_SHARE = 5, 0.1

Sample = dict[str, str]
"""For each text, its one patient."""


class _Stored(Document):
    format: Literal[1] = 1
    datasets: dict[str, Sample]


@dataclass(frozen=True, repr=False)
class KnownNotes:
    path: Path
    samples: Mapping[str, Sample]
    """Of the job's datasets, as they are now."""

    def remember(self) -> None:
        if self.samples:
            with FileLock(f"{self.path}.lock"), refusing("identifiers"):
                before = _read(self.path)
                if (after := {**before, **self.samples}) != before:
                    write_document(self.path, _Stored(datasets=after), private=True)


def require_same_identifiers(
    site_state: SiteState, policy: Policy, datasets: Iterable[str], *, private: bool
) -> KnownNotes:
    """It writes nothing, so that checking an export does not vouch for it."""
    path, samples = site_state.known_notes_file, {}
    # With no floor, the notes are public.
    if policy.min_support == 1 and not private:
        return KnownNotes(path, {})
    key, sources = (
        keyed_hash(site_state.splitter().key, b"known notes"),
        site_state.config().datasets,
    )
    with refusing("identifiers"):
        earlier = _read(path).values()
    for dataset in set(datasets):
        with refusing("data"):
            owners = _owners(read_notes(sources[dataset]), key)
        if any(_has_moved(sample, owners) for sample in earlier):
            raise Refused(
                "identifiers",
                f"notes that an earlier job read have other patient identifiers in `{dataset}`, so "
                "objections and spent privacy budgets would no longer apply. Export the "
                "identifiers just as before, with any leading zeros. If they are gone for good "
                "and your data protection officer agrees, give the opt-out list again in the new "
                f"ones, and delete {path}.",
            )
        single = (text for text, patients in owners.items() if len(patients) == 1)
        samples[dataset] = {text: min(owners[text]) for text in heapq.nsmallest(_SAMPLE, single)}
    return KnownNotes(path, samples)


def _owners(notes: Iterable[Note], key: bytes) -> dict[str, set[str]]:
    owners = defaultdict(set)
    for note in notes:
        if len(note.text) >= _SHORTEST:
            # An export may begin to name its patients, which replaces no patient's identifier.
            text = bytes([note.patient is None]) + text_key(note.text)
            patient = keyed_hash(key, note.subject.encode("utf-8", "surrogatepass"))
            owners[keyed_hash(key, text)[:8].hex()].add(patient[:8].hex())
    return dict(owners)


def _has_moved(sample: Sample, owners: Mapping[str, set[str]]) -> bool:
    moved = {who for text, who in sample.items() if text in owners and who not in owners[text]}
    return len(moved) >= max(_FEWEST_PATIENTS, _LEAST_SHARE * len(set(sample.values())))


def _read(path: Path) -> dict[str, Sample]:
    try:
        return read_document(_Stored, path).datasets if path.exists() else {}
    except InputError:
        raise InputError(
            f"{path} is damaged. Restore it or, if you know that the patients' identifiers are as "
            "in the last job, delete it."
        ) from None
