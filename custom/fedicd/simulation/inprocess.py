"""A transport with no network, and the same protocol and release rules."""

import time
from collections.abc import Iterator, Mapping, Sequence

from fedicd.protocol.wire import Packet
from fedicd.site.session import Site


class InProcessTransport:
    def __init__(self, members: Mapping[str, Site]) -> None:
        self._members = members
        self.sites = list(members)

    def send(
        self, task: Packet, sites: Sequence[str], deadline_seconds: float, wait_seconds: float
    ) -> Iterator[tuple[str, Packet]]:
        for name in sites:
            site = self._members[name]
            yield name, site.gate.release(site.answer(task))

    def idle(self) -> list[str]:
        return self.sites

    def last_seen(self, site: str) -> float:
        return time.time()

    def pause(self, seconds: float) -> None:
        """No other process stands to free anything meanwhile."""
