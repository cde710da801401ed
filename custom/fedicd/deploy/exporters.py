"""An exporter for each kit, on a port that stays the same from one start to the next."""

import contextlib
import errno
import itertools
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fedicd.errors import InputError
from fedicd.flare.kit import Kit
from fedicd.server.exporter import ServerCollector
from fedicd.site.exporter import SiteCollector
from fedicd.telemetry.scrape import Collector, serving

LOOPBACK = "127.0.0.1"
SERVER_PORT = 9850
FIRST_SITE_PORT = 9851
LAST_PORT = 65535


@dataclass(frozen=True)
class Exporter:
    kit: Kit
    address: str
    """As Prometheus names a target: HOST:PORT."""

    @property
    def url(self) -> str:
        return f"http://{self.address}/metrics"


def collector_of(kit: Kit) -> Collector:
    if kit.role == "server":
        return ServerCollector(kit.server_state(), {"server": kit.certificate, "root": kit.root})
    return SiteCollector(kit.name, kit.site_state(), {"site": kit.certificate, "root": kit.root})


def _ports(kits: Sequence[Kit], first: int | None) -> list[int]:
    if first is None:
        of_sites = itertools.count(FIRST_SITE_PORT)
        return [SERVER_PORT if kit.role == "server" else next(of_sites) for kit in kits]
    if first + len(kits) - 1 > LAST_PORT:
        raise InputError(
            f"{len(kits)} kits need a port each, from {first}, and the last port is {LAST_PORT}. "
            "Give a lower --metrics-port."
        )
    return [first and first + number for number in range(len(kits))]


@contextlib.contextmanager
def exporting(
    kits: Sequence[Kit],
    host: str = LOOPBACK,
    first_port: int | None = None,
    if_taken: Callable[[str], None] | None = None,
) -> Iterator[list[Exporter]]:
    """With `first_port` 0 the ports are free ones. With `if_taken`, a port in use is no error."""
    with contextlib.ExitStack() as stack:
        exporters = []
        for kit, port in zip(kits, _ports(kits, first_port), strict=True):
            collector = collector_of(kit)
            try:
                bound = stack.enter_context(serving(collector, host, port))
            except (OSError, UnicodeError) as error:
                code = getattr(error, "errno", None)
                of_port = code in (errno.EADDRINUSE, errno.EACCES)
                problem = f"Cannot serve the metrics of {kit.name} on {_address(host, port)}: " + (
                    f"{getattr(error, 'strerror', error)}. Give another --metrics-port."
                    if of_port
                    else "this machine has no such address. Give another --metrics-host."
                )
                if not (if_taken and of_port):
                    raise InputError(problem) from None
                if_taken(problem)
            else:
                exporters.append(Exporter(kit, _address(host, bound)))
        yield exporters


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def find_exporters() -> tuple[list[str], list[str]]:
    """The server's and the sites' that answer on this machine's default ports."""

    def answering(ports: range) -> list[str]:
        return [_address(LOOPBACK, port) for port in itertools.takewhile(_answers, ports)]

    return (
        answering(range(SERVER_PORT, SERVER_PORT + 1)),
        answering(range(FIRST_SITE_PORT, LAST_PORT + 1)),
    )


def _answers(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((LOOPBACK, port), 1):
        return True
    return False
