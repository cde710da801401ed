"""Four real sites and a real server, killed and frozen while jobs run."""

import json
import re
import signal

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
from tests.scenes import MARKER, read_rows, succeed, write_rows
from tests.telemetry import prometheus as p

pytestmark = pytest.mark.federation


@pytest.fixture
def small(notes):
    """Every site indexes the catalogue at each start, so the edition is one of a few titles."""
    titles = notes["a"].with_name(TITLES_FILE)
    edition = [f"--set=labels.system={EDITION}", f"--set=labels.descriptions={titles}"]
    return ["--set=encoder=none", "--set=labels.level=letter", "--set=local_epochs=1", *edition]


@pytest.fixture(scope="module")
def federation(tmp_path_factory, notes):
    folder = tmp_path_factory.mktemp("faults")
    rows = read_rows(notes["a"])
    halves = {"a": write_rows(folder / "a", rows[:45]), "d": write_rows(folder / "d", rows[45:])}
    with Faulty(folder, notes | halves) as running:
        yield running
    assert c.processes_under(folder) == []


def uninterrupted(federation, settings, folder):
    """The same job on the same sites' notes and splits, in this process."""
    succeed("job", "new", "icd-head", "--out", folder / "job", *settings)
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


@p.needs_monitoring
def test_prometheus_shows_a_run_and_alerts_while_a_site_is_frozen(federation, small):
    targets = {name: f"127.0.0.1:{port}" for name, port in federation.ports.items()}
    settings = [*small, "--set=rounds=6", "--set=name=watched"]
    with (
        p.monitored(targets[SERVER], [targets[site] for site in federation.sites]) as monitor,
        federation.running("watched", *settings) as job,
    ):
        job.wait_for("Round 2 of")
        assert "FedicdSiteMissing" not in [alert["alertname"] for alert in monitor.firing()]
        with federation.frozen("d"):
            monitor.wait_for("fedicd_job_last_round_duration_seconds offset 3s")
            assert monitor.queries_without_data(site="a") == []
            for name in (SERVER, "a"):
                url = f"http://{targets[name]}/metrics"
                assert (p.check_metrics(url), MARKER in p.get(url)) == ("", False)
            alert = 'ALERTS{alertname="FedicdSiteMissing", alertstate="firing"}'
            assert [labels["site"] for labels, _ in monitor.wait_for(alert)] == ["d"]
            page = p.panels(monitor.page("federation", minutes=10))
            # NVFlare would keep a thread for each reply that the others have had.
            assert max(process.num_threads() for process in federation.processes("a")) < 50
        assert "d missing" in page["Sites"]
        assert not [title for title, text in page.items() if "No data" in text]
        assert job.exit_status() == 0, job.text
        monitor.wait_for(f'fedicd_job_state{{state="finished"}} == 1 unless on () {alert}')
    assert metrics_of(federation.folder / "watched")["resumes"] == 0


def test_with_every_site_needed_a_run_outlives_each_fault_and_gives_the_same_model(
    federation, small, tmp_path
):
    settings = [*small, "--set=rounds=14"]
    with federation.running(
        "needed", *settings, "--restarts=4", "--set=site_wait_minutes=0.25"
    ) as job:
        job.wait_for("Round 1 of")
        with federation.frozen("d"):
            job.wait_for("No reply from d")
        job.wait_for(r"Resuming from the model of head round")
        job.wait_for(r"Round \d+ of")
        federation.signal(federation.job_processes("b"), signal.SIGKILL)
        job.wait_for(r"Resuming from the model of head round")
        job.wait_for(r"Round \d+ of")
        federation.restart("c")
        job.wait_for(r"Resuming from the model of head round")
        job.wait_for(r"Round \d+ of")
        federation.restart(SERVER)
        assert job.exit_status() == 0, job.text
    assert_no_finished_round_was_lost(job.text)

    resumed, plain = federation.folder / "needed", uninterrupted(federation, settings, tmp_path)
    assert metrics_of(resumed)["resumes"] == 4
    for key in ("rounds", "best_round", "test", "codes"):
        assert metrics_of(resumed)[key] == metrics_of(plain)[key]
    one, other = (load_file(folder / "model/head.safetensors") for folder in (resumed, plain))
    assert all(np.allclose(one[name], other[name], atol=1e-6) for name in other)


def test_where_sites_may_be_absent_a_run_goes_on_without_them_and_takes_them_back(
    federation, small
):
    federation.use_policy("open-data")
    settings = [*small, "--set=rounds=24", "--set=site_wait_minutes=0.25"]
    with federation.running("absent", *settings, "--restarts=2") as job:
        job.wait_for("Round 1 of")
        with federation.frozen("d"):
            job.wait_for(r"No reply from d.*Going on without it")
            job.wait_for(r"Round \d+ of")
            job.wait_for(r"Round \d+ of")
        job.wait_for("d rejoins")
        job.wait_for(r"Round \d+ of")
        federation.restart("c")
        job.wait_for(r"No reply from c.*Going on without it")
        job.wait_for("c has started again")
        job.wait_for(r"Resuming from the model of head round")
        job.wait_for(r"Round \d+ of")
        federation.signal(federation.job_processes("b"), signal.SIGKILL)
        job.wait_for(r"Resuming from the model of head round")
        job.wait_for(r"Round \d+ of")
        federation.restart(SERVER)
        assert job.exit_status() == 0, job.text
    assert_no_finished_round_was_lost(job.text)

    rounds = metrics_of(federation.folder / "absent")["rounds"]
    assert [entry["round"] for entry in rounds] == list(range(1, 25))
    assert ["d"] in [entry.get("absent") for entry in rounds]
    assert rounds[-1]["sites"] == 4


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
        c.until(lambda: len(training()) == 4)
        c.pipe_to_console(federation.admin, f"abort_job {job_id}", "y")
        c.until(lambda: not training(), 30)
        assert job.exit_status() == 1
    assert "aborted from a console" in job.text
    assert job.text.count("Submitted") == 1
    for site in federation.sites:
        assert "the job was aborted" in federation.site_state(site).log_file.read_text()
