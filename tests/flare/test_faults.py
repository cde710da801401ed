"""Three real sites and a real server, killed and frozen while jobs run."""

import json
import re
import signal
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedicd.deploy.jobs import CONFIG
from fedicd.flare.kit import Kit
from fedicd.server.run import RunFolder, run_job
from fedicd.simulation.demo import TITLES_FILE
from fedicd.simulation.inprocess import InProcessTransport
from fedicd.site.session import Site
from fedicd.telemetry.status import SiteStatus, read_statuses
from tests import consortium as c
from tests.flare.faulty import EDITION, SERVER, Faulty
from tests.scenes import MARKER, succeed
from tests.telemetry import prometheus as p

pytestmark = pytest.mark.federation

MISSING = 'ALERTS{alertname="FedicdSiteMissing", alertstate="firing"}'
# Just over the ten seconds between a site's heartbeats.
SHORT_WAIT = "--set=site_wait_minutes=0.25"


@pytest.fixture(scope="module")
def small(notes):
    """Every site indexes the catalogue at each start, so the edition is one of a few titles."""
    titles = notes["a"].with_name(TITLES_FILE)
    edition = [f"--set=labels.system={EDITION}", f"--set=labels.descriptions={titles}"]
    return ["--set=encoder=none", "--set=labels.level=letter", "--set=local_epochs=1", *edition]


@pytest.fixture(scope="module")
def federation(tmp_path_factory, notes):
    folder = tmp_path_factory.mktemp("faults")
    with Faulty(folder, notes) as running:
        yield running
    assert c.processes_under(folder) == []


def uninterrupted(federation, settings, folder):
    """The same job on the same sites' notes and splits, in this process."""
    succeed("job", "new", "icd-head", "--out", folder / "job", *settings)
    federation.approve(settings)
    kits = {site: Kit(federation.kits[site]) for site in federation.sites}
    sites = {
        s: Site(kit.site_state(), kit.identity(), kit.root(), "plain") for s, kit in kits.items()
    }
    run = RunFolder(folder)
    run_job(folder / "job" / CONFIG, InProcessTransport(sites), folder / "state", run, print)
    return run.result


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def assert_no_finished_round_was_lost(text):
    finished = [int(number) for number in re.findall(r"Round (\d+) of", text)]
    assert finished == sorted(set(finished))


def assert_same_model(resumed, plain):
    for key in ("rounds", "best_round", "test", "codes"):
        assert metrics_of(resumed)[key] == metrics_of(plain)[key]
    one, other = (load_file(folder / "model/head.safetensors") for folder in (resumed, plain))
    assert all(np.allclose(one[name], other[name], atol=1e-6) for name in other)


def wait_until_resumed(job):
    job.wait_for("Resuming from the model of head round")
    job.wait_for(r"Round \d+ of")


def freeze_under_prometheus(federation, job):
    """Freezes c until its alert fires, and thaws it. Returns what Prometheus showed."""
    seen, addresses = SimpleNamespace(), federation.addresses
    with p.monitored(addresses[SERVER], [addresses[site] for site in federation.sites]) as monitor:
        monitor.wait_for("fedicd_job_info")
        job.wait_for("Round 2 of")
        seen.missing_before = monitor.query(MISSING)
        with federation.frozen("c"):
            seen.missing = [labels["site"] for labels, _ in monitor.wait_for(MISSING)]
            seen.queries_without_data = monitor.queries_without_data(site="a")
            urls = [f"http://{addresses[name]}/metrics" for name in (SERVER, "a")]
            seen.exported = [(p.check_metrics(url), p.get(url)) for url in urls]
            seen.page = p.panels(monitor.page("federation", minutes=10))
        monitor.wait_for(f"fedicd_job_info unless on () {MISSING}")
    return seen


@pytest.fixture(scope="module")
def troubled(federation, small):
    """One run that needs every site, and meets each fault once."""
    run = SimpleNamespace(settings=[*small, "--set=rounds=12"], out=federation.folder / "needed")
    federation.use_policy("standard")
    with federation.running("needed", *run.settings, "--restarts=3") as job:
        if p.MONITORING_INSTALLED:
            run.seen = freeze_under_prometheus(federation, job)
        job.wait_for(r"Round \d+ of")
        run.threads = max(process.num_threads() for process in federation.processes("a"))
        run.text_before_restarts = job.text
        federation.restart("c")
        job.wait_for("c has started again")
        wait_until_resumed(job)
        federation.signal(federation.job_processes("b"), signal.SIGKILL)
        wait_until_resumed(job)
        federation.restart(SERVER)
        assert job.exit_status() == 0, job.text
    run.text, run.exported = job.text, p.get(f"http://{federation.addresses[SERVER]}/metrics")
    return run


@p.needs_monitoring
def test_prometheus_shows_a_run_and_alerts_while_a_site_is_frozen(troubled):
    seen = troubled.seen
    assert (seen.missing_before, seen.missing) == ([], ["c"])
    assert seen.queries_without_data == []
    assert [(faults, MARKER in text) for faults, text in seen.exported] == [("", False)] * 2
    assert "c missing" in seen.page["Sites"]
    assert not [title for title, text in seen.page.items() if "No data" in text]
    # A site that thaws within the job's wait costs it no restart.
    assert troubled.text_before_restarts.count("Submitted") == 1
    assert re.search(r'fedicd_job_state{.*state="finished".*} 1', troubled.exported)


def test_a_site_keeps_no_thread_for_each_reply_that_it_has_had(troubled):
    assert troubled.threads < 50


def test_with_every_site_needed_a_run_outlives_each_fault_and_gives_the_same_model(
    federation, troubled, tmp_path
):
    assert_no_finished_round_was_lost(troubled.text)
    assert metrics_of(troubled.out)["resumes"] == 3
    assert_same_model(troubled.out, uninterrupted(federation, troubled.settings, tmp_path))


@pytest.mark.long
def test_a_run_that_needs_a_site_frozen_past_the_wait_stops_and_resumes(
    federation, small, tmp_path
):
    federation.use_policy("standard")
    settings = [*small, "--set=rounds=8", "--set=name=frozen"]
    with federation.running("frozen", *settings, SHORT_WAIT, "--restarts=1") as job:
        job.wait_for("Round 1 of")
        with federation.frozen("c"):
            job.wait_for("No reply from c")
        wait_until_resumed(job)
        assert job.exit_status() == 0, job.text
    assert_no_finished_round_was_lost(job.text)
    assert metrics_of(federation.folder / "frozen")["resumes"] == 1
    assert_same_model(federation.folder / "frozen", uninterrupted(federation, settings, tmp_path))


@pytest.mark.long
def test_where_sites_may_be_absent_a_run_goes_on_without_them_and_takes_them_back(
    federation, small
):
    federation.use_policy("open-data")
    name, count, restarts = "absent", 24, 2
    settings = [*small, f"--set=rounds={count}", f"--set=name={name}", SHORT_WAIT]
    with federation.running(name, *settings, f"--restarts={restarts}") as job:
        at_server = RunFolder(federation.kits[SERVER] / job.wait_for(r"as job (\S+)")[1])
        job.wait_for("Round 1 of")
        with federation.frozen("c"):
            job.wait_for(r"No reply from c.*Going on without it")
            # `job run` now asks c for its jobs, and reports late while the rounds run out.
            two_rounds = re.compile(r"(?s)Going on without it(.*Round \d+ of){2}")
            c.until(lambda: two_rounds.search("\n".join(at_server.progress())), pause=0.1)
        job.wait_for("c rejoins")
        job.wait_for(r"Round \d+ of")
        federation.restart("b")
        job.wait_for(r"No reply from b.*Going on without it")
        job.wait_for("b has started again")
        wait_until_resumed(job)
        federation.signal(federation.job_processes("a"), signal.SIGKILL)
        wait_until_resumed(job)
        federation.restart(SERVER)
        assert job.exit_status() == 0, job.text
    assert_no_finished_round_was_lost(job.text)

    rounds = metrics_of(federation.folder / name)["rounds"]
    assert [entry["round"] for entry in rounds] == list(range(1, count + 1))
    assert ["c"] in [entry.get("absent") for entry in rounds]
    assert rounds[-1]["sites"] == 3


def test_an_abort_from_the_console_stops_training_and_is_not_undone(federation, small):
    def training():
        return [
            status
            for site in federation.sites
            for status, alive in read_statuses(federation.site_state(site).folder, SiteStatus)
            if alive and status.activity == "training"
        ]

    endless = [*small, "--set=local_epochs=1000", "--set=batch_size=1"]
    with federation.running("aborted", *endless, "--restarts=3") as job:
        job_id = job.wait_for(r"as job (\S+)")[1]
        c.until(lambda: len(training()) == 3)
        c.pipe_to_console(federation.admin, f"abort_job {job_id}", "y")
        c.until(lambda: not training(), 30)
        assert job.exit_status() == 1
    assert "aborted from a console" in job.text
    assert job.text.count("Submitted") == 1
    for site in federation.sites:
        assert "the job was aborted" in federation.site_state(site).log_file.read_text()
