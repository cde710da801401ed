"""The append-only log of everything that a site released or refused."""

import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

from filelock import FileLock
from pydantic import Field, ValidationError

from fedicd.digest import digest
from fedicd.documents import Document
from fedicd.errors import InputError

AUDIT_FILE = "audit.jsonl"
_LONGEST_LINE = 4096


class Mark(Document):
    """How far the ledger had got: a length, and the HMAC of that many of its bytes."""

    size: int = Field(gt=0)
    hmac: str


class Entry(Document):
    format: Literal[1, 2] = 2
    when: datetime
    job: str
    kind: str
    step: str
    size: int
    digest: str
    rule: str | None
    ledger: Mark | None = None
    """Since format 2."""
    previous: str
    """The digest of the line before, so that a changed or removed line shows."""


def printable_job(job: str) -> str:
    """The server chooses a job's id."""
    return re.sub(r"[^A-Za-z0-9_.-]", "?", job[:64])


class AuditLog:
    def __init__(
        self, path: Path, next_mark: Callable[[Mark | None], Mark | None] = lambda last: last
    ) -> None:
        """`next_mark` gives a new entry's mark, from that of the entry before."""
        self.path = path
        self._next_mark = next_mark

    def append(
        self, *, job: str, kind: str, step: str, size: int, digest_hex: str, rule: str | None
    ) -> None:
        """On the disk when this returns. A missing log raises: it is never begun again silently."""
        with FileLock(f"{self.path}.lock"), self.path.open("r+b") as file:
            mark = self._next_mark(_last_mark(file))
            last = _last_line(file)
            entry = Entry(
                when=datetime.now(UTC).replace(microsecond=0),
                job=printable_job(job),
                kind=kind,
                step=step,
                size=size,
                digest=digest_hex,
                rule=rule,
                ledger=mark,
                previous=_link(last),
            )
            cut_short = b"\n" if last and not last.endswith(b"\n") else b""
            file.write(cut_short + entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def read(self) -> Iterator[tuple[int, Entry | None, bool]]:
        """Each line's number, its entry unless damaged, and whether it follows the line before."""
        before = b""
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                entry = _entry(line)
                yield number, entry, entry is not None and entry.previous == _link(before)
                before = line

    def last_mark(self) -> Mark | None:
        try:
            with self.path.open("rb") as file:
                mark = _last_mark(file)
                # The ledger will rely on this entry, whose writer may not have synced it yet.
                os.fsync(file.fileno())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(
                f"The audit log {self.path} cannot be read ({error.strerror}), so the ledger "
                "cannot be checked. Let the site's account read it."
            ) from None
        return mark


def _entry(line: bytes) -> Entry | None:
    try:
        return Entry.model_validate_json(line)
    except ValidationError:
        return None


def _last_mark(file: IO[bytes]) -> Mark | None:
    """Of the last entry that is whole, however much damage follows it."""
    start, span = file.seek(0, os.SEEK_END), _LONGEST_LINE
    while start:
        start, span = max(0, start - span), 2 * span
        file.seek(start)
        for line in reversed(file.readlines()):
            if entry := _entry(line):
                return entry.ledger
    return None


def _link(line: bytes) -> str:
    return digest(line.rstrip(b"\n")).hex()


def _last_line(file: IO[bytes]) -> bytes:
    """Leaves the file at its end."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_LINE))
    return next(reversed(file.readlines()), b"")
