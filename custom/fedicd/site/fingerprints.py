"""Fingerprints, by which a site knows a note again. They never leave it."""

import json
from collections.abc import Iterable

import numpy as np

from fedicd.corpus.notes import Note, SplitName
from fedicd.digest import digest
from fedicd.snapshot import Arrays


def answers_of(note: Note) -> str:
    """All that its coders gave."""
    evidence = sorted((mention.code, mention.spans) for mention in note.evidence)
    procedures = None if note.procedures is None else sorted(note.procedures)
    return json.dumps([sorted(note.codes or ()), evidence, note.principal, procedures])


def fingerprint(split: SplitName, note: Note, *, coded: bool) -> int:
    """Of all that training takes from it. Pretraining takes no codes, so coding it is no change."""
    answers = answers_of(note) if coded else ""
    return int.from_bytes(digest(split, note.subject, note.id, note.text, answers)[:8], "big")


def as_arrays(fingerprints: Iterable[int]) -> Arrays:
    return {"fingerprints": np.fromiter(fingerprints, np.uint64)}


def from_arrays(arrays: Arrays) -> set[int]:
    return set(arrays["fingerprints"].tolist())
