"""How tasks reach sites. NVFlare implements it for every real run."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

from fedicd.protocol.wire import Packet


class Transport(Protocol):
    @property
    def sites(self) -> list[str]: ...

    def send(
        self, task: Packet, sites: Sequence[str], deadline_seconds: float, wait_seconds: float
    ) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Replies as they arrive.

        A site gives none if it misses the deadline, or gives no sign of life for `wait_seconds`.
        """

    def idle(self) -> Collection[str]:
        """The sites that are asking for work."""

    def last_seen(self, site: str) -> float | None:
        """When the site last gave a sign of life, in seconds since 1970."""

    def pause(self, seconds: float) -> None: ...
