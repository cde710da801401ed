"""Progress lines for long work in this process, no more often than a person reads them."""

import time
from collections.abc import Callable

Announce = Callable[[str], None]

_SECONDS_BETWEEN_LINES = 20


class Pace:
    def __init__(self, announce: Announce) -> None:
        self._announce, self._shown = announce, time.monotonic()

    def now(self, line: str) -> None:
        self._shown = time.monotonic()
        self._announce(line)

    def now_and_then(self, line: str) -> None:
        if time.monotonic() - self._shown > _SECONDS_BETWEEN_LINES:
            self.now(f"  {line}")

    def pulse(self, work: str, done: int, total: int) -> None:
        self.now_and_then(f"{work}: {done:,} of {total:,}")
