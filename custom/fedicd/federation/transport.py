"""How tasks reach sites. NVFlare implements it for every real run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from fedicd.privacy.wire import Packet


class Transport(Protocol):
    @property
    def sites(self) -> list[str]: ...

    def send(
        self, task: Packet, sites: Sequence[str], deadline_seconds: float
    ) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Each site's reply as it arrives. A site that misses the deadline gives none."""
