"""Changing a site's opt-out list from files, and telling its staff what came of each row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedicd.corpus.findings import Findings
from fedicd.corpus.identifiers import plain_identifier, subjects_by_identifier
from fedicd.corpus.readers.patient_list import COLUMN_FLAG, read_patient_list
from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source
from fedicd.corpus.splits import SPLITS, stated_splits
from fedicd.errors import InputError
from fedicd.site.differencing.selection import Selected
from fedicd.site.opt_out import OptOutList, change_list
from fedicd.site.state_folder import SiteState


@dataclass(frozen=True)
class OptOutFiles:
    objecting: Path | None = None
    withdrawing: Path | None = None
    column: str | None = None
    whole: bool = False


@dataclass(frozen=True, repr=False)
class Listed:
    objecting: list[str]
    withdrawing: list[str]
    whole: bool

    @classmethod
    def read(
        cls, files: OptOutFiles, sources: Iterable[Source], warn: Callable[[str], None]
    ) -> Self | None:
        if not (files.objecting or files.withdrawing):
            if files.column:
                raise InputError(f"{COLUMN_FLAG} is for a file. Give --opt-out FILE too.")
            return None
        try:
            known = subjects_by_identifier(sources)
        except InputError as error:
            # An objection must not have to wait for an export to be mended.
            warn(f"The identifiers cannot be compared with the notes. {error}")
            known = {}
        objecting, withdrawing = (
            _identifiers(path, files.column, known, warn) if path else []
            for path in (files.objecting, files.withdrawing)
        )
        if both := set(map(plain_identifier, objecting)) & set(map(plain_identifier, withdrawing)):
            raise InputError(
                f"{files.objecting} and {files.withdrawing} have {len(both):,} of their patients "
                "in common. Leave each in one file only."
            )
        return cls(objecting, withdrawing, files.whole)

    def apply(self, site_state: SiteState, warn: Callable[[str], None]) -> None:
        change = change_list(site_state, self.objecting, self.withdrawing, whole=self.whole)
        warn(f"Added to the opt-out list: {change.added:,}. Taken off it: {change.removed:,}.")
        if self.objecting and change.not_given:
            warn(
                f"The list keeps {change.not_given:,} who are not in this file. To take a patient "
                "off it, give --opt-in FILE."
            )


def _identifiers(
    path: Path, column: str | None, known: dict[str, set[str]], warn: Callable[[str], None]
) -> list[str]:
    findings = Findings()
    listed = read_patient_list(path, column, lambda text: plain_identifier(text) in known, findings)
    matches = [(place, len(known.get(plain_identifier(own), ()))) for place, own in listed]
    for place, count in matches if known else ():
        if count == 0:
            findings.notice("identifiers that match no patient in today's notes", place)
        elif count > 1:
            findings.notice("identifiers that match several spellings, and count for all", place)
    if not listed:
        findings.warn(f"{path} holds no identifiers.")
    elif known and not any(count for _, count in matches):
        findings.warn(
            f"Warning: nobody in {path} is in the notes. Check that it has the identifiers that "
            f"the export has as `patient`, or name another column with {COLUMN_FLAG}."
        )
    for line in findings.lines():
        warn(line)
    return [identifier for _, identifier in listed]


def describe_list(site_state: SiteState) -> str:
    opt_outs = OptOutList.of(site_state)
    if not opt_outs.entries:
        return "nobody is on the list"
    try:
        known = subjects_by_identifier(site_state.config().datasets.values())
    except InputError:
        return f"{len(opt_outs.entries):,} on the list"
    found = opt_outs.among(subject for subjects in known.values() for subject in subjects)
    return f"{len(opt_outs.entries):,} on the list, which leaves out {len(found):,} in the notes"


def describe_held_back(site_state: SiteState, dataset: str) -> list[str]:
    """By a job that trained a coder on it now. Raises Refused if the site could run none."""
    policy, datasets = site_state.policy(), site_state.config().datasets
    if policy.dp.required:
        return []
    opt_outs = OptOutList.of(site_state)
    notes = (
        note
        for note in read_notes(datasets[dataset])
        if note.has_text and note.codes is not None and not opt_outs.holds(note.subject)
    )
    placed = list(site_state.splitter().place_all(notes, stated_splits(datasets.values())))
    if not any(split == "train" for split, _ in placed):
        return []
    selected = Selected(placed, site_state.ledger(), policy, pretrains=False)
    selected.require_safe(SPLITS)
    return selected.explained()
