"""Prometheus on loopback, with the shipped alerts and console pages."""

import contextlib
import http.client
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from fedicd.assets import asset_folder
from fedicd.deploy.exporters import LAST_PORT, LOOPBACK, exporting
from fedicd.deploy.processes import Processes, free_port
from fedicd.documents import read_mapping
from fedicd.errors import FedicdError, InputError
from fedicd.files import write_file
from fedicd.flare.kit import Kit

INSTALL = "sudo apt-get install --no-install-recommends prometheus"

_RETENTION = "90d"
# It replays its write-ahead log before it answers.
_START_SECONDS = 120
_STOP_SECONDS = 10
_TARGET = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")


def default_data() -> Path:
    shared = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return shared / "fedicd" / "prometheus"


def find_prometheus() -> str:
    if program := shutil.which("prometheus"):
        return program
    raise FedicdError(f"Prometheus is not installed. On Debian or Ubuntu: {INSTALL}")


def configuration(
    servers: Sequence[str], sites: Sequence[str], interval: int | None
) -> dict[str, Any]:
    """The shipped file, with these targets in place of its examples."""
    for flag, targets in (("--server", servers), ("--site", sites)):
        for target in targets:
            if not ((found := _TARGET.fullmatch(target)) and 0 < int(found[1]) <= LAST_PORT):
                raise InputError(f"{flag} {target}: write it as HOST:PORT, like 127.0.0.1:9850.")
    folder = asset_folder("monitoring")
    config = read_mapping(folder / "prometheus.yml")
    # Prometheus reads these as patterns.
    config["rule_files"] = [
        re.sub(r"[][*?\\]", r"\\\g<0>", str(folder / name)) for name in config["rule_files"]
    ]
    if interval:
        config["global"] |= dict.fromkeys(
            ("scrape_interval", "evaluation_interval"), f"{interval}s"
        )
    of_job = {"fedicd-server": servers, "fedicd-site": sites}
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": list(of_job[job["job_name"]])}]
    return config


@dataclass(frozen=True)
class Prometheus:
    port: int
    _processes: Processes
    _log: Path

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def page(self, name: str) -> str:
        return f"{self.url}/consoles/{name}.html"

    def require_running(self) -> None:
        if not self._processes.ended():
            return
        last = "".join(self._log.read_text("utf-8", "replace").splitlines()[-1:])
        raise FedicdError(f"Prometheus ended. Mend what its log says, and start it again:\n{last}")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.require_running()
            # Not urllib, which would send this to a hospital's web proxy.
            connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=5)
            with contextlib.suppress(OSError), contextlib.closing(connection):
                connection.request("GET", "/-/ready")
                if connection.getresponse().status == http.client.OK:
                    return
            time.sleep(0.1)
        raise FedicdError("Prometheus did not get ready. Try it with an empty folder as --data.")


def _require_free(port: int) -> None:
    """Otherwise the program that has the port could pass for a Prometheus that is ready."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {reason}. Give another --port.") from None


def _sole_use(data: Path) -> contextlib.AbstractContextManager[object]:
    """Debian's Prometheus takes no lock by default, and two of them would ruin the history."""
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        return FileLock(data / "fedicd.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another `fedicd monitor` uses {data}. End it, or give another --data."
        ) from None


@contextlib.contextmanager
def monitoring(
    servers: Sequence[str], sites: Sequence[str], port: int, data: Path, interval: int | None = None
) -> Iterator[Prometheus]:
    config, assets = configuration(servers, sites, interval), asset_folder("monitoring")
    program = find_prometheus()
    _require_free(port)
    with (
        _sole_use(data),
        tempfile.TemporaryDirectory(prefix="fedicd-") as temporary,
        Processes() as processes,
    ):
        scratch = Path(temporary)
        write_file(scratch / "prometheus.yml", yaml.safe_dump(config))
        prometheus = Prometheus(port, processes, scratch / "prometheus.log")
        flags = {
            "config.file": scratch / "prometheus.yml",
            "storage.tsdb.path": data.resolve(),
            "storage.tsdb.retention.time": _RETENTION,
            "web.listen-address": f"{LOOPBACK}:{port}",
            "web.external-url": prometheus.url,
            # By default any web page that the operator has open may read the metrics.
            "web.cors.origin": re.escape(prometheus.url),
            "web.console.templates": assets / "consoles",
            "web.console.libraries": assets / "consoles",
            "web.user-assets": assets,
        }
        command = [program, *(f"--{flag}={value}" for flag, value in flags.items())]
        processes.start("prometheus", command, scratch, scratch / "prometheus.log")
        try:
            prometheus.wait_until_ready()
            yield prometheus
        finally:
            # Asked first, so that it writes out the history that it holds in memory.
            processes.started["prometheus"].terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                processes.started["prometheus"].wait(_STOP_SECONDS)


@contextlib.contextmanager
def watching(kits: Sequence[Kit]) -> Iterator[Prometheus]:
    """Exporters and a Prometheus on free ports, for a scratch federation with short rounds."""
    with (
        exporting(kits, first_port=0) as exporters,
        tempfile.TemporaryDirectory(prefix="fedicd-") as data,
    ):
        servers = [found.address for found in exporters if found.kit.role == "server"]
        sites = [found.address for found in exporters if found.kit.role == "site"]
        with monitoring(servers, sites, free_port(), Path(data), interval=1) as prometheus:
            yield prometheus
