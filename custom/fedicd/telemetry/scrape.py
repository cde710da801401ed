"""What the server's and the sites' collectors share: building one scrape, and serving it."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import get_args

from cryptography import x509
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric

from fedicd.errors import FedicdError
from fedicd.protocol.refusals import RULES
from fedicd.settings import Stage

Certificates = Mapping[str, Callable[[], x509.Certificate]]
"""Read at each scrape, so that a renewal shows."""

STAGES: tuple[str, ...] = get_args(Stage)
OTHER = "other"


def known_rule(rule: str) -> str:
    return rule if rule in RULES else OTHER


class Scrape:
    """Only a described metric can be added. As in Prometheus, `_total` marks a counter."""

    def __init__(self, descriptions: Mapping[str, str], **labels: str) -> None:
        self._labels = labels
        self._families = {
            name: Metric(
                name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge"
            )
            for name, text in descriptions.items()
        }

    def add(self, name: str, value: float | None, /, **labels: str) -> None:
        """What is not known yet is left out, since a zero would be drawn as a measurement."""
        if value is not None:
            self._families[name].add_sample(name, self._labels | labels, float(value))

    def add_choice(
        self, name: str, label: str, choices: Iterable[str], chosen: str | None, **labels: str
    ) -> None:
        for choice in choices:
            self.add(name, choice == chosen, **labels, **{label: choice})

    def families(self) -> list[Metric]:
        return [family for family in self._families.values() if family.samples]


SHARED_METRICS = {
    "fedicd_certificate_expiry_timestamp_seconds": "When a certificate in this kit expires.",
    "fedicd_file_readable": "0 if a file that jobs depend on is missing or damaged.",
}


class Collector:
    def __init__(
        self, descriptions: Mapping[str, str], certificates: Certificates, **labels: str
    ) -> None:
        self._descriptions = {**descriptions, **SHARED_METRICS}
        self._certificates = certificates
        self._labels = labels
        # Two scrapes at once would count log lines twice, and take each other for a live job.
        self._one_at_a_time = threading.Lock()

    def fill(self, scrape: Scrape) -> None:
        raise NotImplementedError

    def collect(self) -> list[Metric]:
        scrape = Scrape(self._descriptions, **self._labels)
        with self._one_at_a_time:
            self.fill(scrape)
        for name, read in self._certificates.items():
            try:
                expiry = read().not_valid_after_utc.timestamp()
            except FedicdError:
                expiry = None
            scrape.add("fedicd_certificate_expiry_timestamp_seconds", expiry, certificate=name)
            scrape.add("fedicd_file_readable", expiry is not None, file=f"{name}_certificate")
        return scrape.families()


@contextlib.contextmanager
def serving(collector: Collector, host: str, port: int) -> Iterator[int]:
    """Gives the port, which the system chooses when asked for 0."""
    registry = CollectorRegistry()
    registry.register(collector)
    server, thread = start_http_server(port, host, registry)
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
