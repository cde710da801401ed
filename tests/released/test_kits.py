"""The first release's kits still start, and show what their state folders hold."""

import json

import pytest
import yaml

from fedicd.flare.kit import Kit
from tests import consortium as c
from tests.released.frozen import RELEASED, assert_holds, give_keys, unpack
from tests.scenes import read_rows, succeed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    return give_keys(unpack(tmp_path_factory.mktemp("released")))


def test_the_kits_count_as_hardened(kits):
    assert [Kit(kits / name).drift() for name in ("a", "localhost")] == [[], []]


@pytest.mark.federation
def test_a_site_joins_its_server_and_the_admin_sees_it(kits):
    with c.started(kits / "localhost", kits / "a") as process:
        c.wait_for_sites(kits / c.ADMIN, 1)
        assert process.poll() is None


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
