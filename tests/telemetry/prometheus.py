"""A real Prometheus and a real browser, for tests."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

import pytest

from fedicd.assets import asset_folder
from fedicd.deploy.processes import free_port
from tests.scenes import BIN

MONITORING = asset_folder("monitoring")
DASHBOARDS = {
    path.stem: json.loads(path.read_text("utf-8"))
    for path in sorted((MONITORING / "grafana" / "dashboards").glob("*.json"))
}


def _needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(
        bool(missing) and not os.environ.get("FEDICD_REQUIRE_MONITORING"),
        reason="sudo apt-get install --no-install-recommends prometheus chromium",
    )


needs_prometheus = _needs("prometheus", "promtool")
needs_monitoring = _needs("prometheus", "promtool", "chromium")
MONITORING_INSTALLED = not needs_monitoring.args[0]


def _request(url, sent):
    """Not urllib, which would go through the developer's web proxy."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}", headers=sent)
        response = connection.getresponse()
        body = response.read().decode()
    assert response.status == 200, body
    return response.headers, body


def get(url):
    return _request(url, {})[1]


def headers(url, sent):
    return _request(url, sent)[0]


def check_metrics(url):
    """What `promtool check metrics` finds wrong with an exporter: nothing, if it is clean."""
    text = get(url)
    assert "fedicd_" in text
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
    )
    return done.stdout + done.stderr + (f"status {done.returncode}" if done.returncode else "")


def dashboard_queries(*names, **variables):
    """Of the named dashboards, or all. A variable that is not given matches any value."""
    found = []
    for dashboard in (DASHBOARDS[name] for name in names or DASHBOARDS):
        lists = (variable["query"] for variable in dashboard["templating"]["list"])
        found += [re.fullmatch(r"query_result\((.*)\)", query)[1] for query in lists]
        found += [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]

    def fill(match):
        name, rest = match[1], match[2]
        return f'=~"{variables.get(name, ".+")}{rest}"'

    return [re.sub(r'=~?"\$(\w+)(\|?)"', fill, query) for query in found]


@dataclass(frozen=True)
class Monitor:
    url: str
    process: subprocess.Popen

    def query(self, expression):
        """Each series' labels and value."""
        answer = json.loads(get(f"{self.url}/api/v1/query?{urlencode({'query': expression})}"))
        return [(s["metric"], float(s["value"][1])) for s in answer["data"]["result"]]

    def firing(self):
        """Each firing alert's labels, `alertname` among them."""
        return [labels for labels, _ in self.query('ALERTS{alertstate="firing"}')]

    def wait_for(self, expression, seconds=90):
        deadline = time.monotonic() + seconds
        while not (found := self.query(expression)):
            assert time.monotonic() < deadline, f"No data for {expression}"
            time.sleep(0.2)
        return found

    def queries_without_data(self, *names, **variables):
        return [query for query in dashboard_queries(*names, **variables) if not self.query(query)]

    def page(self, name, **parameters):
        """A console page's DOM, once its script has drawn it."""
        return chromium(f"{self.url}/consoles/{name}.html?{urlencode(parameters)}", "--dump-dom")


def chromium(url, *flags):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    plain = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"]
    # It does not start as root with its sandbox.
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Virtual time stands still during a request, so this waits for the page's queries.
        own = [f"--user-data-dir={profile}", "--virtual-time-budget=2000"]
        command = ["chromium", *quiet, *plain, *as_root, *own, *flags, url]
        return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout


def panels(dom):
    """Each drawn panel's title and text. One with nothing to show says `No data`."""
    sections = re.findall(r"<section.*?<h2>(.*?)</h2>(.*?)</section>", dom, re.DOTALL)
    return {title: " ".join(re.sub("<[^>]*>", " ", body).split()) for title, body in sections}


@contextlib.contextmanager
def monitored(server=None, sites=(), interval=1):
    """`fedicd monitor` on these HOST:PORT targets. An `interval` of None is the shipped one.

    Prometheus takes about five seconds more to scrape them: see `Monitor.wait_for`.
    """
    port = free_port()
    flags = [f"--server={server}"] if server else []
    flags += [f"--site={site}" for site in sites]
    flags += [f"--interval={interval}"] if interval else []
    with tempfile.TemporaryDirectory() as data:
        command = [BIN / "fedicd", "monitor", f"--port={port}", f"--data={data}", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert f"http://127.0.0.1:{port}/consoles/" in process.stdout.readline()
                yield Monitor(f"http://127.0.0.1:{port}", process)
            finally:
                process.send_signal(signal.SIGINT)
                process.communicate(timeout=60)
