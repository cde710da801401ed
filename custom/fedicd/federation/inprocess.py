"""A transport with no network, and the same protocol and release rules."""

from collections.abc import Iterator, Mapping, Sequence

from fedicd.federation.site import Site
from fedicd.privacy.wire import Packet


class InProcessTransport:
    def __init__(self, members: Mapping[str, Site]) -> None:
        self._members = members
        self.sites = list(members)

    def send(
        self, task: Packet, sites: Sequence[str], deadline_seconds: float
    ) -> Iterator[tuple[str, Packet]]:
        for name in sites:
            site = self._members[name]
            yield name, site.gate.release(site.answer(task))
