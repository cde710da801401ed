"""The append-only log of everything that a site released or refused, and of its events."""

import mmap
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal

from filelock import FileLock
from pydantic import Field, SerializerFunctionWrapHandler, ValidationError, model_serializer

from fedicd.digest import digest
from fedicd.documents import Document
from fedicd.errors import InputError
from fedicd.site.events import Event

AUDIT_FILE = "audit.jsonl"


class Mark(Document):
    """How far the ledger had got: a length, and the HMAC of that many of its bytes."""

    size: int = Field(gt=0)
    hmac: str


class Entry(Document):
    format: Literal[1, 2, 3] = 2
    """3 has an event."""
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
    event: Event | None = None
    """Where the entry is no reply. Nothing left the site."""

    def follows(self, line: bytes) -> bool:
        return self.previous == _link(line)

    @model_serializer(mode="wrap")
    def _without_absent_event(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {k: v for k, v in serialize(self).items() if k != "event" or v is not None}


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
        with self._locked() as file:
            self._write(file, job, kind=kind, step=step, size=size, digest=digest_hex, rule=rule)

    def record(self, event: Event, job: str = "") -> None:
        """As `append`. `job` is the id of the job that the event belongs to, if any."""
        with self._locked() as file:
            self._write_event(file, event, job)

    def record_if_changed(self, event: Event) -> None:
        """Unless the last event of its kind says the same."""
        with self._locked() as file:
            if _last_event(file, event.kind) != event:
                self._write_event(file, event, "")

    def last_event(self, kind: str) -> Event | None:
        """None too if the log cannot be read, and then nothing leaves the site."""
        with suppress(OSError), self.path.open("rb") as file:
            return _last_event(file, kind)
        return None

    @contextmanager
    def _locked(self) -> Iterator[IO[bytes]]:
        with FileLock(f"{self.path}.lock"), self.path.open("r+b") as file:
            yield file

    def _write_event(self, file: IO[bytes], event: Event, job: str) -> None:
        self._write(
            file, job, format=3, kind=event.kind, step="", size=0, digest="", rule=None, event=event
        )

    def _write(self, file: IO[bytes], job: str, **fields: Any) -> None:
        mark = self._next_mark(_last_mark(file))
        last = next(_backwards(file), b"")
        entry = Entry(
            when=datetime.now(UTC).replace(microsecond=0),
            job=printable_job(job),
            ledger=mark,
            previous=_link(last),
            **fields,
        )
        cut_short = b"\n" if last and not last.endswith(b"\n") else b""
        file.seek(0, os.SEEK_END)
        file.write(cut_short + entry.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())

    def read(self) -> Iterator[tuple[int, Entry | None, bool]]:
        """Each line's number, its entry unless damaged, and whether it follows the line before."""
        before = b""
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                entry = _entry(line)
                yield number, entry, entry is not None and entry.follows(before)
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
    return next((entry.ledger for entry in map(_entry, _backwards(file)) if entry), None)


def _last_event(file: IO[bytes], kind: str) -> Event | None:
    entries = map(_entry, _backwards(file, f'"kind":"{kind}"'.encode()))
    return next((entry.event for entry in entries if entry and entry.kind == kind), None)


def _link(line: bytes) -> str:
    return digest(line.rstrip(b"\n")).hex()


def _backwards(file: IO[bytes], holding: bytes = b"") -> Iterator[bytes]:
    """The lines that hold these bytes, the last first. The log may have grown for years."""
    end = os.fstat(file.fileno()).st_size
    if not end:
        return
    with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as content:
        while end and (found := content.rfind(holding, 0, end - 1)) >= 0:
            start = content.rfind(b"\n", 0, found) + 1
            yield content[start : content.find(b"\n", found) + 1 or None]
            end = start
