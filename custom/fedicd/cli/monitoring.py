"""`metrics` and `monitor`: watching jobs in Prometheus."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from fedicd.cli.terminal import say
from fedicd.errors import InputError

if TYPE_CHECKING:
    from fedicd.deploy.exporters import Exporter
    from fedicd.deploy.monitor import Prometheus

# Not Prometheus's own 9090, which Debian's service takes once the package is installed.
PROMETHEUS_PORT = 9849

Kits = Annotated[list[Path], typer.Argument(help="Server or site kits.")]
MetricsHost = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Where metrics are served, with no password or encryption. [default: 127.0.0.1]",
    ),
]
MetricsPort = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=65535,
        metavar="PORT",
        help="The first kit's; the others follow. [default: 9850 for a server, sites from 9851]",
    ),
]


def announce_exporters(exporters: Sequence["Exporter"]) -> None:
    for exporter in exporters:
        say(f"Metrics of {exporter.kit.name}: {exporter.url}")


def keep_serving(prometheus: "Prometheus") -> NoReturn:
    say("Ctrl-C stops Prometheus.")
    while True:
        prometheus.require_running()
        time.sleep(1)


def metrics(kits: Kits, metrics_host: MetricsHost = None, metrics_port: MetricsPort = None) -> None:
    """Serve the metrics of kits that NVFlare's own scripts run. `start` does so by itself."""
    from fedicd.deploy.exporters import LOOPBACK, exporting
    from fedicd.flare.kit import Kit

    opened = [Kit.open(folder, "server", "site") for folder in kits]
    with (
        contextlib.suppress(KeyboardInterrupt),
        exporting(opened, metrics_host or LOOPBACK, metrics_port) as exporters,
    ):
        announce_exporters(exporters)
        while True:
            time.sleep(1)


def monitor(
    server: Annotated[
        list[str] | None, typer.Option(metavar="HOST:PORT", help="The server's exporter.")
    ] = None,
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST:PORT", help="A site's exporter. Repeat for each."),
    ] = None,
    port: Annotated[
        int, typer.Option("--port", min=1, max=65535, metavar="PORT", help="On 127.0.0.1.")
    ] = PROMETHEUS_PORT,
    data: Annotated[
        Path | None,
        typer.Option(help="For the history. [default: ~/.local/share/fedicd/prometheus]"),
    ] = None,
    interval: Annotated[
        int | None,
        typer.Option(min=1, max=60, metavar="SECONDS", help="Between scrapes. [default: 5]"),
    ] = None,
) -> None:
    """Run Prometheus with fedicd's alerts and pages until Ctrl-C.

    With neither --server nor --site, it watches the exporters on this machine's default ports.
    """
    from fedicd.deploy.exporters import find_exporters
    from fedicd.deploy.monitor import default_data, find_prometheus, monitoring

    find_prometheus()
    servers, sites = (server or [], site or []) if server or site else find_exporters()
    if not (servers or sites):
        raise InputError(
            "No exporter answers on this machine's default ports. Run `fedicd start` or "
            "`fedicd metrics` first, or give --server or --site."
        )
    with (
        contextlib.suppress(KeyboardInterrupt),
        monitoring(servers, sites, port, data or default_data(), interval) as prometheus,
    ):
        for page, targets in (("federation", servers), ("site", sites)):
            if targets:
                say(f"{page.title()}: {prometheus.page(page)} (from {', '.join(targets)})")
        keep_serving(prometheus)
