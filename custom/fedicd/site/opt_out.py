"""The patients who have objected. The list holds keyed hashes, and no identifier."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from filelock import FileLock
from pydantic import Field

from fedicd.corpus.identifiers import identifier_of, plain_identifier
from fedicd.documents import Document, read_document, write_document
from fedicd.errors import InputError
from fedicd.site.budget.ledger_file import keyed_hash
from fedicd.site.events import OptOutsChanged
from fedicd.site.state_folder import SiteState


class _Stored(Document):
    format: Literal[1] = 1
    patients: list[Annotated[str, Field(pattern="^[0-9a-f]{32}$")]]


@dataclass(frozen=True)
class OptOutList:
    key: bytes = field(repr=False)
    entries: frozenset[str] = field(repr=False)

    @classmethod
    def of(cls, site_state: SiteState) -> Self:
        """Raises InputError if it has fewer entries than the audit log says."""
        logged, stored = _logged_total(site_state), cls.stored(site_state)
        if len(stored.entries) < logged:
            raise InputError(
                f"The opt-out list {site_state.opt_out_file} is missing or older than the audit "
                f"log, which says that it holds {logged:,}. No job runs until you restore it, or "
                "give the whole list again with `fedicd site init KIT --opt-out FILE`."
            )
        return stored

    @classmethod
    def stored(cls, site_state: SiteState) -> Self:
        path = site_state.opt_out_file
        try:
            entries = read_document(_Stored, path).patients if path.exists() else []
        except InputError:
            raise InputError(
                f"The opt-out list {path} is damaged or cannot be read. Restore it, or delete it "
                "and give the whole list again with `fedicd site init KIT --opt-out FILE`."
            ) from None
        return cls(keyed_hash(site_state.splitter().key, b"opt-out list"), frozenset(entries))

    def entry(self, identifier: str) -> str:
        plain = plain_identifier(identifier).encode("utf-8", "surrogatepass")
        return keyed_hash(self.key, plain)[:16].hex()

    def holds(self, subject: str) -> bool:
        return bool(self.entries) and self.entry(identifier_of(subject)) in self.entries

    def among(self, subjects: Iterable[str]) -> set[str]:
        return set(filter(self.holds, subjects))


@dataclass(frozen=True)
class Change:
    added: int
    removed: int
    total: int
    not_given: int
    """Those who were on the list, and stay on it although `objecting` lacks them."""


def change_list(
    site_state: SiteState,
    objecting: Collection[str],
    withdrawing: Collection[str],
    *,
    whole: bool = False,
) -> Change:
    """It only adds `objecting`, so that a file of this month's objections undoes no earlier one.

    `whole` vouches for a list that comes out shorter than the one that was lost.
    """
    with FileLock(f"{site_state.opt_out_file}.lock"):
        before = OptOutList.stored(site_state) if objecting else OptOutList.of(site_state)
        given = set(map(before.entry, objecting))
        added = given - before.entries
        removed = before.entries.intersection(map(before.entry, withdrawing))
        entries = before.entries | added
        # In this order, no crash leaves a shorter list than the log states.
        if added:
            _write(site_state, entries)
        if len(entries) < (logged := _logged_total(site_state)) and not whole:
            raise InputError(
                f"The opt-out list was lost in part. With this file it holds {len(entries):,}, and "
                f"it held {logged:,}, so no job runs yet. Give the others too or, if these are all "
                "who object, give this file again with --opt-out-is-whole."
            )
        entries -= removed
        if added or removed or len(entries) != _logged_total(site_state):
            site_state.audit.record(
                OptOutsChanged(added=len(added), removed=len(removed), total=len(entries))
            )
        if removed:
            _write(site_state, entries)
    return Change(len(added), len(removed), len(entries), len(entries - given))


def _write(site_state: SiteState, entries: Iterable[str]) -> None:
    write_document(site_state.opt_out_file, _Stored(patients=sorted(entries)), private=True)


def _logged_total(site_state: SiteState) -> int:
    event = site_state.audit.last_event("opt_outs")
    return event.total if isinstance(event, OptOutsChanged) else 0
