"""Notices an export that gives the same patients new identifiers.

The opt-out list, the budget and the splits know a patient only by their identifier, so fresh
pseudonyms would undo all three without a sign. The site therefore remembers whose a sample of each
export's texts were, as keyed hashes.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
from fedicd.site.events import IdentifiersReplaced
from fedicd.site.opt_out import OptOutList
from fedicd.site.policy import Policy
from fedicd.site.state_folder import SiteState

_SAMPLE = 2000
# Different patients often have the same short text.
_SHORTEST = 100
# Below these, it is a few records that were merged, or forms that others were also given.
_FEWEST_PATIENTS, _LEAST_SHARE = 5, 0.1
_DIGIT = re.compile(r"\d")


class _Sample(Document):
    dataset: str
    patients: dict[str, str]
    """For each text, its one patient."""


class _Stored(Document):
    format: Literal[1] = 1
    samples: list[_Sample]


@dataclass(repr=False)
class _Export:
    dataset: str
    patients: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each text."""
    unnamed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Whose each text would be, if the export named no patients."""

    def sample(self) -> _Sample:
        single = (text for text, patients in self.patients.items() if len(patients) == 1)
        chosen = {text: min(self.patients[text]) for text in heapq.nsmallest(_SAMPLE, single)}
        return _Sample(dataset=self.dataset, patients=chosen)

    def renames(self, earlier: _Sample) -> bool:
        moved = [
            who
            for text, who in earlier.patients.items()
            if text in self.patients and who not in self.patients[text] | self.unnamed[text]
        ]
        enough = len(moved) >= _LEAST_SHARE * len(earlier.patients)
        return enough and len(set(moved)) >= _FEWEST_PATIENTS

    def supersedes(self, earlier: _Sample) -> bool:
        kept = sum(text in self.patients for text in earlier.patients)
        return earlier.dataset == self.dataset and 2 * kept >= len(earlier.patients)


@dataclass(frozen=True, repr=False)
class KnownNotes:
    path: Path
    new: list[_Sample]
    superseded: list[_Sample]

    def remember(self) -> None:
        if self.new != self.superseded:
            with FileLock(f"{self.path}.lock"), refusing("identifiers"):
                kept = [each for each in _read(self.path) if each not in self.superseded]
                write_document(self.path, _Stored(samples=kept + self.new), private=True)


def require_same_identifiers(
    site_state: SiteState, policy: Policy, datasets: Iterable[str], *, private: bool
) -> KnownNotes:
    """It writes nothing, so that checking an export does not vouch for it."""
    known = KnownNotes(site_state.known_notes_file, [], [])
    # With no floor, the notes are public.
    if policy.min_support == 1 and not private:
        return known
    key = keyed_hash(site_state.splitter().key, b"known notes")
    with refusing("opt_out_list"):
        # An export may begin to name its patients, unless that would lose an objection.
        may_name = not OptOutList.of(site_state).entries
    with refusing("identifiers"):
        earlier = _read(known.path)
    for dataset in sorted(datasets):
        with refusing("data"):
            notes = read_notes(site_state.config().datasets[dataset])
            export = _hashed(dataset, notes, key, may_name=may_name)
        if other := next(filter(export.renames, known.new), None):
            raise Refused(
                "identifiers",
                f"`{dataset}` and `{other.dataset}` have the same notes under different patient "
                "identifiers, so an objection would reach only one. Export both with the same.",
            )
        if other := next(filter(export.renames, earlier), None):
            raise Refused(
                "identifiers",
                f"`{dataset}` has other patient identifiers for notes that an earlier job read in "
                f"`{other.dataset}`, so objections and spent privacy budgets would no longer "
                "apply. Export them as before: with any leading zeros, and not as row numbers. If "
                "they are gone for good, your data protection officer can read docs/erasure.md "
                "and allow `fedicd site init KIT --new-identifiers`.",
            )
        known.new.append(export.sample())
        known.superseded.extend(filter(export.supersedes, earlier))
    return known


def accept_new_identifiers(site_state: SiteState) -> None:
    site_state.audit.record(IdentifiersReplaced())
    site_state.known_notes_file.unlink(missing_ok=True)


def _hashed(dataset: str, notes: Iterable[Note], key: bytes, *, may_name: bool) -> _Export:
    def patient(note: Note) -> str:
        return keyed_hash(key, note.subject.encode("utf-8", "surrogatepass"))[:8].hex()

    export = _Export(dataset)
    for note in notes:
        # The pseudonym may stand in the text too, and dates may be shifted with it.
        words = " ".join(w for w in note.text.split() if w.isalpha() or not _DIGIT.search(w))
        if len(words) >= _SHORTEST:
            text = keyed_hash(key, text_key(words))[:8].hex()
            export.patients[text].add(patient(note))
            if may_name:
                export.unnamed[text].add(patient(replace(note, patient=None)))
    return export


def _read(path: Path) -> list[_Sample]:
    try:
        return read_document(_Stored, path).samples if path.exists() else []
    except InputError:
        raise InputError(
            f"{path} is damaged. Restore it or, if you know that the patients' identifiers are as "
            "in the last job, delete it."
        ) from None
