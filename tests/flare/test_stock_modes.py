"""The shipped jobs under NVFlare's own simulator and POC mode."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from nvflare.apis.fl_constant import FLContextKey

from fedicd.deploy.processes import environment, free_port
from fedicd.flare.launcher import is_fedicd_job
from fedicd.flare.simulator import in_simulator
from tests import consortium as c
from tests.scenes import BIN, REPOSITORY, site_flags, succeed

QUICK = ["--set=encoder=none", "--set=rounds=1", "--set=labels.level=letter"]
# The fewest processes that make a federation.
TWO_SITES = "--policy=two-site"


@pytest.fixture
def sites(notes):
    return {name: notes[name] for name in "ab"}


@pytest.mark.parametrize("job", sorted((REPOSITORY / "jobs").iterdir()), ids=lambda job: job.name)
def test_every_shipped_job_is_valid_and_passes_the_sites_screen(job, tmp_path):
    assert is_fedicd_job(job / "app")
    succeed("job", "new", job, "--out", tmp_path / "job")
    assert is_fedicd_job(tmp_path / "job/app")
    (tmp_path / "job/app/config/config_fed_client.conf").touch()
    assert not is_fedicd_job(tmp_path / "job/app")


@pytest.mark.parametrize(
    ("flag", "key", "expected"), [(True, False, True), (True, True, False), (None, False, False)]
)
def test_the_stand_in_identity_needs_the_simulators_flag_and_no_real_key(
    tmp_path, flag, key, expected
):
    (tmp_path / "startup").mkdir()
    if key:
        (tmp_path / "startup/client.key").touch()
    workspace = SimpleNamespace(get_root_dir=lambda: tmp_path)
    context = SimpleNamespace(
        get_prop={FLContextKey.SIMULATE_MODE: flag}.get,
        get_engine=lambda: SimpleNamespace(get_workspace=lambda: workspace),
    )
    assert in_simulator(context) is expected


@pytest.mark.federation
def test_a_job_runs_in_the_stock_simulator(tmp_path, sites):
    # The engine runs the documented pair: `site install simulator`, then `nvflare simulator`.
    options = [*site_flags(sites), TWO_SITES, *QUICK]
    succeed("simulate", "icd-head", "--engine=simulator", "--out", tmp_path / "run", *options)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["micro_f1"] > 0
    assert '"kind":"final_scores"' in (tmp_path / "run/sites/a/audit.jsonl").read_text()


@pytest.mark.long
@pytest.mark.federation
def test_a_job_runs_in_poc_mode(tmp_path, sites):
    workspace = tmp_path / "poc"
    env = environment({"NVFLARE_POC_WORKSPACE": str(workspace)})

    def poc(*arguments):
        with (tmp_path / "poc.log").open("a") as log:
            subprocess.run(
                [BIN / "nvflare", "poc", *arguments],
                env=env,
                stdout=log,
                stderr=log,
                check=True,
                timeout=180,
            )

    poc("prepare", "-c", *sites)
    succeed(
        "site",
        "install",
        "poc",
        workspace,
        *site_flags(sites),
        TWO_SITES,
        "--state",
        tmp_path / "state",
        "--port",
        free_port(),
    )
    admin = workspace / "example_project/prod_00/admin@nvidia.com"
    try:
        # NVFlare waits 30 seconds by default, too few for three processes on a busy machine.
        poc("start", "-ex", admin.name, "--timeout=150")
        succeed(
            "job", "run", "icd-head", "--kit", admin, "--sites=2", "--out", tmp_path / "run", *QUICK
        )
        assert c.listening_hosts(workspace) == {"127.0.0.1"}
        poc("stop")
        c.until(lambda: not c.processes_under(workspace), 60)
    finally:
        for process in c.processes_under(workspace):
            process.kill()
    assert (tmp_path / "run/model/head.safetensors").is_file()
