"""The shipped configuration, and one real Prometheus that scrapes statuses which the test wrote."""

import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from fedicd.cli.monitoring import PROMETHEUS_PORT
from fedicd.deploy.exporters import FIRST_SITE_PORT, SERVER_PORT, exporting
from fedicd.deploy.processes import free_port
from fedicd.documents import read_mapping
from fedicd.server import exporter as server
from fedicd.site import exporter as site
from fedicd.telemetry import scrape
from tests.scenes import REPOSITORY, fedicd
from tests.telemetry import prometheus as p
from tests.telemetry.statuses import log, member, server_job, site_job, spend

pytestmark = pytest.mark.slow

METRICS = {*server.METRICS, *site.METRICS, *scrape.SHARED_METRICS}
RULES = [
    rule for group in read_mapping(p.MONITORING / "alerts.yml")["groups"] for rule in group["rules"]
]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
CONFIG = read_mapping(p.MONITORING / "prometheus.yml")
MARKUP = "<img src=x>"
JOB_ID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"


def metrics_in(expressions):
    return set(re.findall(r"(?<!:)\bfedicd_\w+", " ".join(expressions)))


@p.needs_prometheus
def test_promtool_accepts_the_configuration_and_every_alert_passes_its_cases():
    for command in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        subprocess.run(["promtool", *command], cwd=p.MONITORING, check=True)
    cases = (p.MONITORING / "alerts.test.yml").read_text("utf-8")
    assert set(re.findall(r"Fedicd\w+", cases)) == ALERTS.keys()


def test_queries_name_only_real_metrics_and_the_federations_need_only_the_server():
    assert metrics_in([*p.dashboard_queries(), *(rule["expr"] for rule in RULES)]) <= METRICS
    assert not metrics_in(p.dashboard_queries("federation")) & site.METRICS.keys()


def test_a_frozen_site_alerts_within_75_seconds_with_the_shipped_intervals():
    times = [*CONFIG["global"].values(), ALERTS["FedicdSiteMissing"]["for"]]
    assert server.MISSING_AFTER_SECONDS + sum(int(t.removesuffix("s")) for t in times) <= 70


def test_the_shipped_files_agree_with_the_commands_on_ports_and_the_data_source():
    targets = [job["static_configs"][0]["targets"] for job in CONFIG["scrape_configs"]]
    assert targets == [[f"127.0.0.1:{SERVER_PORT}"], [f"127.0.0.1:{FIRST_SITE_PORT}"]]
    sources = read_mapping(p.MONITORING / "grafana/provisioning/datasources/fedicd.yaml")
    (source,) = sources["datasources"]
    assert source["url"] == f"http://127.0.0.1:{PROMETHEUS_PORT}"
    panels = [panel for dashboard in p.DASHBOARDS.values() for panel in dashboard["panels"]]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}


def test_the_manual_lists_every_metric_and_alert():
    manual = (REPOSITORY / "docs/monitoring.md").read_text("utf-8")
    assert metrics_in([manual]) == METRICS
    assert set(re.findall(r"Fedicd\w+", manual)) == ALERTS.keys()


@pytest.fixture(scope="module")
def live(new_kits):
    """Jobs at once: one that is well, with no DP, one under DP with troubles, and a preflight."""
    coordinator, hospital = new_kits()
    state, site_state = coordinator.server_state(), hospital.site_state()
    # Heard in the future, so that they stay present for as long as the tests take.
    well = {name: member(silent_for=-600) for name in "ab"}
    troubled = {"a": member(-600, refusals={"budget": 1}), MARKUP: member(silent_for=50)}
    earlier = {"last_progress": time.time() - 9}
    boards = [
        server_job(state, "troubled", sites=troubled, epsilon=2.5, job_id=JOB_ID, **earlier),
        server_job(state, "preflight-0a1b2c", job_id="16fd", sites=well, scores={}, **earlier),
        server_job(state, "well", sites=well),
        site_job(site_state, "well", job_id=JOB_ID),
    ]
    spend(site_state, noise=None)
    with (
        exporting([coordinator, hospital], first_port=0) as (of_server, of_site),
        p.monitored(of_server.address, [of_site.address]) as monitor,
    ):
        monitor.wait_for("fedicd_job_round and on () fedicd_site_budget_left_epsilon")
        urls = [of_server.url, of_site.url]
        yield SimpleNamespace(monitor=monitor, urls=urls, site_state=site_state, boards=boards)


@p.needs_prometheus
def test_every_query_of_every_dashboard_has_data_with_nothing_amiss(live):
    assert live.monitor.queries_without_data(run="well") == []
    assert live.monitor.queries_without_data("federation", run="troubled") == []
    assert live.monitor.queries_without_data(run="absent")


@p.needs_prometheus
def test_promtool_finds_no_fault_in_either_exporter(live):
    assert [p.check_metrics(url) for url in live.urls] == ["", ""]


@p.needs_prometheus
def test_prometheus_keeps_to_loopback_and_a_second_one_names_the_history_in_use(live):
    _keeper, child = psutil.Process(live.monitor.process.pid).children(recursive=True)
    bound = [c.laddr.ip for c in child.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
    assert bound == ["127.0.0.1"]
    origin = {"Origin": "http://elsewhere.example"}
    assert "Access-Control-Allow-Origin" not in p.headers(
        f"{live.monitor.url}/api/v1/rules", origin
    )
    data = next(flag for flag in live.monitor.process.args if str(flag).startswith("--data"))
    target = live.urls[0].split("/")[2]
    with mock.patch("fedicd.cli.monitoring.keep_serving"):
        ended = fedicd("monitor", f"--server={target}", f"--port={free_port()}", data)
    assert (ended.status, "give another --data" in ended.err) == (2, True)


@p.needs_monitoring
def test_the_console_pages_draw_every_panel_and_names_stay_text(live):
    # A plot's last point may lie up to one step, which is a second here, in the past.
    live.monitor.wait_for("fedicd_job_round offset 2s and on () fedicd_site_round offset 2s")
    asked = [("federation", {"run": "troubled"}), ("site", {})]
    with ThreadPoolExecutor() as pool:
        doms = list(pool.map(lambda a: live.monitor.page(a[0], minutes=10, **a[1]), asked))
    federation, own = map(p.panels, doms)
    for (name, _), dom in zip(asked, doms, strict=True):
        assert list(p.panels(dom)) == [panel["title"] for panel in p.DASHBOARDS[name]["panels"]]
        assert not re.search('class="(empty|error)"|NaN|undefined|<img', dom)
    assert federation["Sites"] == "&lt;img src=x&gt; missing a taking part"
    assert (federation["State"], federation["Privacy cost ε"]) == ("running", "2.5")
    assert federation["Pooled validation loss"].endswith("loss 0.25")
    assert (own["Activity"], own["ε spent"], own["Step"]) == ("training", "∞", "now 4 of 9")
    assert f'selected="">well {JOB_ID}<' in doms[1]
    assert own["Throughput while training"].endswith("steps a second 5")


@p.needs_prometheus
def test_a_silent_site_and_refusals_fire_their_alerts_and_nothing_else_does(live):
    log(live.site_state, "refusal", "tune")
    for name in ("FedicdSiteMissing", "FedicdSiteRefused"):
        live.monitor.wait_for(f'ALERTS{{alertname="{name}", alertstate="firing"}}', 40)
    assert {(a["alertname"], a.get("run"), a["site"]) for a in live.monitor.firing()} == {
        ("FedicdSiteMissing", "troubled", MARKUP),
        ("FedicdJobRefused", "troubled", "a"),
        ("FedicdSiteRefused", None, "a"),
    }


@p.needs_monitoring
def test_the_pages_name_jobs_as_the_console_does_and_call_no_preflight_fine(live):
    live.monitor.wait_for('ALERTS{alertname="FedicdSiteMissing", alertstate="firing"}', 40)
    dom = live.monitor.page("federation", run="preflight-0a1b2c")
    shown = p.panels(dom)
    assert shown["Model"] == "not validated"
    assert f"FedicdJobRefused a budget troubled {JOB_ID}" in shown["Alerts"]
    assert "preflight 16fd: running" in shown["Jobs on this server"]
    assert re.findall('selected="">(.*?)<', dom) == ["preflight 16fd", "1 hour"]
    assert "0a1b2c" not in re.sub("<[^>]*>", " ", dom)


@p.needs_monitoring
def test_every_link_leads_to_a_shipped_page_and_that_of_the_alerts_gives_remedies(live):
    live.monitor.wait_for('ALERTS{alertname="FedicdSiteMissing", alertstate="firing"}', 40)
    dom = live.monitor.page("alerts")
    pages = {path.name for path in (p.MONITORING / "consoles").glob("*.html")}
    assert set(re.findall('<a href="(.*?)"', dom)) == pages
    (missing,) = (text for title, text in p.panels(dom).items() if "SiteMissing: firing" in title)
    assert missing.startswith(f"&lt;img src=x&gt; is missing from troubled (job {JOB_ID}). Ask its")


@p.needs_prometheus
def test_ctrl_c_leaves_no_process(live):
    """The last, since it ends the Prometheus that the others share."""
    _keeper, child = psutil.Process(live.monitor.process.pid).children(recursive=True)
    live.monitor.process.send_signal(signal.SIGINT)
    assert (live.monitor.process.wait(30), child.is_running()) == (0, False)
