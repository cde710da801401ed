"""One kit runs once, and whatever fedicd starts ends with it. All with real processes."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from fedicd.deploy.processes import Processes, environment, free_port
from tests import consortium as c
from tests.scenes import BIN, fedicd, site_flags, succeed
from tests.telemetry.prometheus import needs_prometheus

pytestmark = pytest.mark.federation

# As NVFlare starts a job: in a session of its own.
WITH_A_JOB = ["sh", "-c", "setsid sleep 600 & echo $! > job; exec sleep 600"]


@pytest.fixture(scope="module")
def kits(tmp_path_factory, notes):
    folder = tmp_path_factory.mktemp("lifetime")
    succeed("provision", "central", c.write_federation(folder, notes), "--out", folder / "out")
    c.init_site(folder / "out/kits/a", notes["a"])
    return folder / "out/kits"


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def named(processes, word):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found += [process] * (word in " ".join(process.cmdline()))
    return found


@contextlib.contextmanager
def running(command, word, count=1, **options):
    """The process and its descendants, once `count` of those have `word` in their command."""
    options = {"env": environment(), "stdout": subprocess.DEVNULL} | options
    parent, family = psutil.Popen(command, **options), []

    def ready():
        assert parent.poll() is None
        family[:] = parent.children(recursive=True)
        return len(named(family, word)) >= count

    try:
        c.until(ready, pause=0.1)
        yield parent, family
    finally:
        for process in alive([parent, *family]):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        parent.wait()


def starting(*kits):
    return running([BIN / "fedicd", "start", "--no-metrics", *kits], "_train -m", len(kits))


def assert_they_end(family):
    with contextlib.suppress(AssertionError):
        c.until(lambda: not alive(family), seconds=10, pause=0.05)
    assert [process.cmdline() for process in alive(family)] == []


def refusal(*arguments):
    """In a process of its own, since a start that is not refused never returns."""
    command = [BIN / "fedicd", "start", *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2, ended.stderr
    return " ".join(ended.stderr.split())


def test_after_kill_9_nothing_lives_on_and_the_kits_start_again_at_once(kits):
    with starting(kits / "localhost", kits / "a") as (first, family):
        c.wait_for_sites(kits / c.ADMIN, 1)
        first.kill()
        first.wait()
        with starting(kits / "localhost", kits / "a"):
            assert alive(named(family, "_train -m")) == []
            assert_they_end(family)
            c.wait_for_sites(kits / c.ADMIN, 1)


def test_a_second_start_is_refused_and_leaves_the_first_running(kits, tmp_path):
    copy = shutil.copytree(kits / "a", tmp_path / "copy")
    (tmp_path / "link").symlink_to(kits / "localhost")
    with starting(kits / "localhost", kits / "a") as (first, family):
        for kit in (kits / "a", copy, tmp_path / "link"):
            assert "already running: a `fedicd start` uses" in refusal(kit, "--no-metrics")
        script = ["bash", kits / "a/startup/sub_start.sh"]
        said = subprocess.run(script, capture_output=True, text=True, timeout=4).stdout
        assert f"one instance, pid={first.pid}" in said
        assert len(alive(named(family, "_train -m"))) == 2
        first.terminate()
        assert (first.wait(60), alive(family)) == (0, [])
    assert not list(kits.glob("*/daemon_pid.fl"))


def test_a_kit_that_is_given_twice_is_refused(kits):
    assert "given twice" in refusal(kits / "a", kits / "a", "--no-metrics")
    assert c.processes_under(kits) == []


@pytest.mark.parametrize("flags", [["--once"], []], ids=["left behind", "NVFlare's daemon"])
def test_a_kit_that_runs_without_fedicd_is_not_started_again(kits, monkeypatch, flags):
    monkeypatch.setattr("fedicd.flare.sole_use._ENDING_SECONDS", 0)
    monkeypatch.setattr(Processes, "start_kit", lambda *_, **__: pytest.fail("it started"))
    script = ["bash", kits / "a/startup/sub_start.sh", *flags]
    with running(script, "", count=0) as (other, family):
        wanted = "_train -m" if flags else "sleep 5"
        c.until(lambda: named([other, *other.children()], wanted), pause=0.05)
        family += other.children()
        ended = fedicd("start", kits / "a", "--no-metrics")
    assert (ended.status, f"`kill {other.pid}" in " ".join(ended.err.split())) == (2, True)


def test_kill_9_of_simulate_ends_its_server_and_sites(notes, tmp_path):
    command = [BIN / "fedicd", "simulate", "icd-head", *site_flags(notes), "--set=encoder=none"]
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}}
    with running([*command, "--out", tmp_path / "run"], "_train -m", 4, **options) as started:
        simulation, family = started
        simulation.kill()
        assert_they_end(family)


@needs_prometheus
def test_kill_9_of_monitor_ends_prometheus(tmp_path):
    command = [BIN / "fedicd", "monitor", f"--port={free_port()}", "--data", tmp_path]
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "stdout": subprocess.PIPE}
    with running([*command, f"--site=127.0.0.1:{free_port()}"], "", 0, **options) as started:
        monitor, family = started
        assert b"http://" in monitor.stdout.readline()
        family += monitor.children(recursive=True)
        assert "prometheus" in [process.name() for process in family]
        monitor.kill()
        assert_they_end(family)


def with_a_job(folder):
    """A parent that does nothing but keep a program, which has started a job."""
    script = (
        "import pathlib, sys, time; from fedicd.deploy.processes import Processes\n"
        "processes = Processes()\n"
        "processes.start('site', sys.argv[1:], pathlib.Path(), None); time.sleep(600)"
    )
    return running([sys.executable, "-c", script, *WITH_A_JOB], "", 0, cwd=folder)


@pytest.mark.parametrize("killed", ["fedicd", "the program", "fedicd and the keeper"])
def test_a_job_in_its_own_session_ends_too(tmp_path, killed):
    with with_a_job(tmp_path) as (parent, family):
        job = psutil.Process(int(c.until(lambda: read(tmp_path / "job"), pause=0.05)))
        family += parent.children(recursive=True)
        program = job.parent()
        if killed == "the program":
            program.kill()
            assert_they_end([job])
        elif killed == "fedicd":
            parent.kill()
            assert_they_end(family)
        else:
            # NVFlare's jobs watch their parent, so it is enough that the program ends.
            for process in (program.parent(), parent):
                process.kill()
            assert_they_end([program])


def read(path):
    return path.read_text() if path.exists() else ""


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 0", 0), ("exit 3", 3), ("kill -9 $$", 128 + signal.SIGKILL)],
)
def test_a_programs_exit_status_is_passed_on(tmp_path, script, status):
    with Processes() as processes:
        processes.start("it", ["sh", "-c", script], tmp_path, None)
        assert processes.started["it"].wait(60) == status


def test_a_program_that_is_asked_to_stop_gets_the_time_to_do_so(tmp_path):
    script = "trap 'sleep 0.5; exit 7' TERM; sleep 0.5; echo > ready; while :; do sleep 0.1; done"
    with Processes() as processes:
        processes.start("it", ["sh", "-c", script], tmp_path, None)
        c.until((tmp_path / "ready").exists, pause=0.05)
        processes.started["it"].terminate()
        assert processes.started["it"].wait(60) == 7
