"""Counts of a site's releases and refusals, from an audit log that grows for years."""

import os
from collections import Counter
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from fedicd.protocol.refusals import RULES
from fedicd.protocol.replies import Refusal, Reply
from fedicd.site.audit import Entry
from fedicd.telemetry.scrape import OTHER, known_rule

KINDS = tuple(r.model_fields["kind"].default for r in get_args(Reply) if r is not Refusal)


class Tally:
    """Every count exists from the start, so that Prometheus sees the first one as an increase."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._begin(inode=None)

    def _begin(self, inode: int | None) -> None:
        self._inode, self._offset = inode, 0
        self.releases = Counter(dict.fromkeys((*KINDS, OTHER), 0))
        self.refusals = Counter(dict.fromkeys((*RULES, OTHER), 0))
        self.released_bytes = 0
        self.damaged_lines = 0

    def catch_up(self) -> bool:
        """Read the lines added since the last call. False if the log cannot be read."""
        try:
            with self._path.open("rb") as file:
                found = os.fstat(file.fileno())
                if found.st_ino != self._inode or found.st_size < self._offset:
                    self._begin(found.st_ino)
                file.seek(self._offset)
                for line in file:
                    # The site may be in the middle of writing it.
                    if not line.endswith(b"\n"):
                        break
                    self._offset += len(line)
                    self._count(line)
        except OSError:
            return False
        return True

    def _count(self, line: bytes) -> None:
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError:
            self.damaged_lines += 1
            return
        if entry.event:
            return
        if entry.rule is not None:
            self.refusals[known_rule(entry.rule)] += 1
        else:
            self.releases[entry.kind if entry.kind in KINDS else OTHER] += 1
            self.released_bytes += entry.size
