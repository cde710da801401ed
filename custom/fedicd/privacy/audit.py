"""The append-only log of everything that a site released or refused."""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

from filelock import FileLock
from pydantic import ValidationError

from fedicd.digest import digest
from fedicd.documents import Document

_LONGEST_LINE = 4096


class Entry(Document):
    format: Literal[1] = 1
    when: datetime
    job: str
    kind: str
    step: str
    size: int
    digest: str
    rule: str | None
    previous: str
    """The digest of the line before, so that a changed or removed line shows."""


def printable_job(job: str) -> str:
    """The server chooses a job's id."""
    return re.sub(r"[^A-Za-z0-9_.-]", "?", job[:64])


class AuditLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(
        self, *, job: str, kind: str, step: str, size: int, digest_hex: str, rule: str | None
    ) -> None:
        """On the disk when this returns. A missing log raises: it is never begun again silently."""
        with FileLock(f"{self.path}.lock"), self.path.open("r+b") as file:
            last = _last_line(file)
            entry = Entry(
                when=datetime.now(UTC).replace(microsecond=0),
                job=printable_job(job),
                kind=kind,
                step=step,
                size=size,
                digest=digest_hex,
                rule=rule,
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
                try:
                    entry = Entry.model_validate_json(line)
                except ValidationError:
                    entry = None
                yield number, entry, entry is not None and entry.previous == _link(before)
                before = line


def _link(line: bytes) -> str:
    return digest(line.rstrip(b"\n")).hex()


def _last_line(file: IO[bytes]) -> bytes:
    """Leaves the file at its end."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_LINE))
    return next(reversed(file.readlines()), b"")
