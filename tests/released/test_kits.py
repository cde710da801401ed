"""The first release's kits still run its jobs, and show what their state folders hold."""

import json

import pytest
import yaml

from fedicd.deploy.console import Console
from fedicd.flare.kit import Kit, Pointer
from tests import consortium as c
from tests.released.frozen import RELEASED, assert_holds, copy, give_keys, unpack
from tests.scenes import read_rows, succeed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    return give_keys(unpack(tmp_path_factory.mktemp("released")))


def test_the_kits_count_as_hardened(kits):
    assert [Kit(kits / name).drift() for name in ("a", "localhost")] == [[], []]


@pytest.mark.federation
@pytest.mark.parametrize("policy", ["standard", pytest.param("dp", marks=pytest.mark.long)])
def test_the_kits_run_the_job_folder_on_real_nvflare(tmp_path, monkeypatch, policy):
    """Kits, state folders and job as the release wrote them. No command rewrites any of them."""
    released = unpack(tmp_path / "released")
    kits, frozen = give_keys(released), released / "federations" / policy
    if policy == "dp":
        for site in "abc":
            Kit(kits / site).point_to(Pointer(state=frozen / "sites" / site))
        # Other tests import another encoder under this name.
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "account"))
        succeed("encoder", "import", released / "encoder", "--name=tiny")
    copy(frozen / "server", Kit(kits / "localhost").server_state())
    # The changelog's upgrade step.
    c.approve([kits / site for site in "abc"], frozen / "job")
    with c.started(kits / "localhost", *(kits / site for site in "abc")):
        c.wait_for_sites(kits / c.ADMIN, 3)
        with Console(Kit(kits / c.ADMIN)) as console:
            job_id = console.submit(frozen / "job")
            run = console.follow(job_id, tmp_path / "download", print)

    metrics = json.loads((run.result / "metrics.json").read_text())
    # The release was cut off in round 3.
    assert (metrics["resumes"], metrics["rounds"][-1]["round"]) == (1, 4)
    assert (run.result / "model/head.safetensors").is_file()
    for site in "abc":
        assert "final_scores" in {entry["kind"] for entry in c.audit(kits / site, "--job", job_id)}


@pytest.mark.parametrize("policy", ["standard", "dp"])
def test_a_state_folder_shows_its_log_and_its_budget_as_before(kits, policy):
    state = kits.parent / "federations" / policy / "sites/a"
    succeed("site", "init", kits / "a", "--state", state)
    logged = read_rows(RELEASED / "federations" / policy / "sites/a/audit.jsonl")
    assert_holds(c.audit(kits / "a")[: len(logged)], logged, 0)
    stated = json.loads((RELEASED / "federations" / policy / "budget.json").read_text())
    assert_holds(json.loads(succeed("site", "budget", kits / "a", "--json")), stated, 1e-6)


@pytest.mark.parametrize("name", ["standard", "two-site", "dp", "two-site-dp", "open-data"])
def test_a_policy_binds_as_before(kits, name):
    policy = kits.parent / "policies" / f"{name}.yaml"
    succeed("site", "init", kits / "a", "--policy", policy)
    in_force = Kit(kits / "a").site_state().policy().model_dump(mode="json")
    assert_holds(in_force, yaml.safe_load(policy.read_text()), 0)
    assert in_force["approval"] == "changed_jobs"
