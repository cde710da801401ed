"""What a site's staff have decided. The audit log is the only record of it.

So no message and no file can stand in for an approval, and none exists that the log does not show.
"""

import os
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from fedicd.digest import digest
from fedicd.site.audit import Entry
from fedicd.site.events import RequestChanged

_DECISIONS = (b'"kind":"approved"', b'"kind":"declined"', b'"kind":"withdrawn"')


@dataclass(frozen=True)
class Decision:
    event: RequestChanged
    when: datetime
    token: str
    """Tells it from every other decision, also from one of the same second."""
    intact: bool
    """Whether the log is whole from its line on. Damage after it could hide a withdrawal."""

    @property
    def forbids(self) -> bool:
        return self.event.kind != "approved"

    @property
    def allows(self) -> bool:
        """A clock that was set back to before the approval would otherwise prolong it."""
        ends = self.event.expires or self.when
        return not self.forbids and self.intact and self.when <= now() < ends


def now() -> datetime:
    return datetime.now(UTC)


class Decisions:
    """It reads only the lines that are new, since a running job asks before every reply."""

    def __init__(self, audit_log: Path) -> None:
        self._path = audit_log
        self._begin(inode=None)

    def _begin(self, inode: int | None) -> None:
        self._inode, self._offset, self._before = inode, 0, b""
        self._last: dict[str, Decision] = {}
        self._in_force: list[str] = []

    def latest(self) -> dict[str, Decision]:
        """By the digest of the job."""
        with self._path.open("rb") as file:
            found = os.fstat(file.fileno())
            if found.st_ino != self._inode or found.st_size < self._offset:
                self._begin(found.st_ino)
            file.seek(self._offset)
            for line in file:
                # Another process may be in the middle of writing it.
                if not line.endswith(b"\n"):
                    break
                if self._in_force or any(kind in line for kind in _DECISIONS):
                    self._take(line)
                self._offset, self._before = self._offset + len(line), line
        return self._last

    def _take(self, line: bytes) -> None:
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError:
            entry = None
        follows = entry is not None and entry.follows(self._before)
        if not follows:
            self._last |= {job: replace(self._last[job], intact=False) for job in self._in_force}
            self._in_force = []
        if entry and isinstance(entry.event, RequestChanged) and entry.event.kind != "requested":
            decision = Decision(entry.event, entry.when, digest(line).hex()[:32], follows)
            self._last[entry.event.request] = decision
            if decision.event.expires and decision.event.expires > now():
                self._in_force.append(entry.event.request)
