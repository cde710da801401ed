"""`fedicd start` and `fedicd metrics`, with no NVFlare process behind them."""

import contextlib
import re
import socket
from unittest import mock

import psutil
import pytest

from fedicd.deploy import exporters
from fedicd.deploy.processes import Processes, free_port
from tests.scenes import fedicd
from tests.telemetry.statuses import Metrics


def listening():
    found = psutil.Process().net_connections("tcp")
    return {tuple(c.laddr) for c in found if c.status == psutil.CONN_LISTEN}


def free_ports(count):
    while True:
        first = free_port()
        with contextlib.suppress(OSError, OverflowError), contextlib.ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return range(first, first + count)


@pytest.fixture
def kits(new_kits):
    return new_kits()


@pytest.fixture
def defaults(monkeypatch):
    """In place of 9850 and 9851, which the developer's own federation may be using."""
    ports = free_ports(4)
    monkeypatch.setattr(exporters, "SERVER_PORT", ports[0])
    monkeypatch.setattr(exporters, "FIRST_SITE_PORT", ports[1])
    return ports


def run(command, kits, *flags, meanwhile=lambda: None):
    """How it ended, what it listened on, and how many kits it started."""
    before, during = listening(), set()

    def interrupt(_):
        during.update(listening() - before)
        meanwhile()
        raise KeyboardInterrupt

    with (
        mock.patch.object(Processes, "start_kit") as started,
        mock.patch("fedicd.cli.deploying.time", sleep=interrupt),
        mock.patch("fedicd.cli.monitoring.time", sleep=interrupt),
    ):
        ended = fedicd(command, *(kit.folder for kit in kits), *flags)
    assert listening() == before
    return ended, during, started.call_count


@pytest.mark.parametrize("command", ["start", "metrics"])
def test_by_default_each_kit_is_served_on_loopback_where_monitor_finds_it(command, kits, defaults):
    server, site = kits
    addresses = [f"127.0.0.1:{port}" for port in defaults[:3]]

    def look():
        assert exporters.find_exporters() == (addresses[:1], addresses[1:])
        for address, kit, role in [(addresses[0], server, "server"), (addresses[1], site, "site")]:
            metrics = Metrics.at(f"http://{address}/metrics")
            assert metrics.by("certificate_expiry_timestamp_seconds", "certificate") == {
                role: kit.certificate().not_valid_after_utc.timestamp(),
                "root": kit.root().not_valid_after_utc.timestamp(),
            }
            assert all(sample.name.startswith("fedicd_") for sample in metrics.samples)

    ended, bound, _ = run(command, [site, server, site], meanwhile=look)
    assert (ended.status, ended.err) == (0, "")
    assert bound == {("127.0.0.1", port) for port in defaults[:3]}
    assert sorted(re.findall("http://(.*)/metrics", ended.out)) == addresses


def test_the_address_can_be_chosen_or_the_metrics_turned_off(kits, defaults):
    ports = free_ports(2)
    _, bound, _ = run("start", kits, "--metrics-host=localhost", f"--metrics-port={ports[0]}")
    assert {port for _, port in bound} == set(ports)
    assert run("start", kits, "--no-metrics")[1:] == (set(), 2)


def test_a_busy_default_port_is_a_warning_and_a_busy_chosen_one_an_error(kits, defaults):
    with socket.create_server(("127.0.0.1", defaults[0])):
        ended, bound, started = run("start", kits)
        assert (ended.status, bound, started) == (0, {("127.0.0.1", defaults[1])}, 2)
        assert ended.err.startswith("Warning: Cannot serve the metrics of localhost")
        for command, *flags in [("start", f"--metrics-port={defaults[0]}"), ("metrics",)]:
            ended, _, started = run(command, kits, *flags)
            assert (ended.status, started) == (2, 0)
            assert "already in use. Give another --metrics-port" in ended.err


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--metrics-host=a..b"], "Give another --metrics-host"),
        (["--metrics-port=65535"], "Give a lower --metrics-port"),
        (["--no-metrics", "--metrics-host=localhost"], "Drop one"),
    ],
)
def test_bad_options_start_nothing(kits, defaults, flags, remedy):
    ended, _, started = run("start", kits, *flags)
    assert (ended.status, started, remedy in ended.err) == (2, 0, True), ended.err


def test_a_damaged_certificate_shows_and_does_not_break_the_scrape(kits):
    collector = exporters.collector_of(kits[0])
    (kits[0].startup / "rootCA.pem").write_text("damaged")
    readable = Metrics.of(collector).by("file_readable", "file")
    assert readable == {"server_certificate": 1, "root_certificate": 0}


@pytest.mark.parametrize("command", [["monitor"], ["demo", "--monitor"]])
def test_without_prometheus_the_error_says_how_to_install_it(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    ended = fedicd(*command)
    assert (ended.status, ended.out, "apt-get install" in ended.err) == (1, "", True)


def test_monitor_names_a_missing_or_malformed_target_and_a_busy_port(defaults, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        mock.patch("shutil.which", return_value=str(tmp_path / "prometheus")),
    ):
        port = taken.getsockname()[1]
        for flags, remedy in [
            ([], "Run `fedicd start`"),
            ([f"--server=http://127.0.0.1:{port}/metrics"], "HOST:PORT"),
            (["--site=127.0.0.1:70000"], "HOST:PORT"),
            ([f"--site=127.0.0.1:{port}"], "Give another --port"),
        ]:
            ended = fedicd("monitor", f"--port={port}", *flags)
            assert (ended.status, remedy in ended.err) == (2, True), ended.err
