"""A deployed federation, set up with the documented commands and nothing else."""

import contextlib
import json
import re
import signal
import subprocess
import time
from pathlib import Path

import psutil
import yaml

from fedicd.deploy.console import Console
from fedicd.deploy.processes import environment, free_port
from fedicd.flare.kit import Kit
from tests.scenes import BIN, REPOSITORY, succeed

ADMIN = "coordinator@example.org"


def write_federation(folder, sites, port=None, **fields):
    path = folder / "federation.yaml"
    content = {"name": "consortium", "server": {"host": "localhost", "port": port or free_port()}}
    path.write_text(yaml.safe_dump(content | {"sites": list(sites), "admins": [ADMIN]} | fields))
    return path


def provision_distributed(federation, names, folder):
    """Each member keeps its key in its own folder. Returns the kits."""
    for name in names:
        succeed("provision", "request", federation, name, "--out", folder / name / "request")
    requests = [folder / name / "request" / f"{name}.request.zip" for name in names]
    answer = succeed("provision", "approve", federation, *requests, "--out", folder / "coordinator")
    root = re.search(r"Root: (\S+)", answer)[1]
    for name in names:
        signed = folder / "coordinator" / "signed" / f"{name}.signed.zip"
        own = ["--request", folder / name / "request", "--out", folder / name / "kit"]
        succeed("provision", "kit", federation, signed, "--root", root, *own)
    return {name: folder / name / "kit" for name in names}


def init_site(kit, notes, *options):
    state = ["--state", kit.parent / f"{kit.name}-state", "--validation=0.2", "--test=0.2"]
    return succeed(
        "site", "init", kit, f"--dataset=default={notes}", "--threads=1", *state, *options
    )


def approve(kits, job, *options):
    settings = [option for option in options if option.startswith("--set=")]
    for kit in kits:
        succeed("site", "approve", kit, job, *settings)


@contextlib.contextmanager
def started(*kits):
    # The repository is on the path so that a test can plant a misbehaving component in a kit.
    env = environment({"PYTHONPATH": str(REPOSITORY), "OPENBLAS_NUM_THREADS": "1"})
    command = [BIN / "fedicd", "start", "--no-metrics", *kits]
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(60)


def pipe_to_console(kit, *commands):
    lines = "\n".join([Kit(kit).name, *commands, "bye", ""])
    done = subprocess.run(
        ["bash", kit / "startup" / "fl_admin.sh"],
        input=lines,
        env=environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    return done.stdout + done.stderr


def until(condition, seconds=240, pause=0.5):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value


def wait_for_sites(admin, count):
    with Console(Kit(admin)) as console:
        console.wait_for_sites(count)


def final_status(admin, job_id):
    with Console(Kit(admin)) as console:
        until(lambda: console.session.get_job_meta(job_id)["status"].startswith("FINISHED"))
        return console.session.get_job_meta(job_id)["status"]


def audit(kit, *options):
    return [
        json.loads(line) for line in succeed("site", "audit", kit, "--json", *options).splitlines()
    ]


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def processes_under(folder):
    """Every live process whose command line names `folder`."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "status"])
        if str(Path(folder)) in " ".join(process.info["cmdline"] or ())
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def listening_hosts(folder):
    hosts = set()
    for process in processes_under(folder):
        with contextlib.suppress(psutil.Error):
            hosts |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    return hosts
