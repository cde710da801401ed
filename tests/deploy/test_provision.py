import json
import shutil
import subprocess

import pytest
import yaml

from fedicd.deploy.console import Console
from fedicd.deploy.processes import free_port
from fedicd.flare.kit import Kit
from tests import consortium as c
from tests.scenes import fedicd, succeed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pilot")
    succeed("provision", "central", c.write_federation(folder, "abc"), "--out", folder / "out")
    return folder


@pytest.fixture
def folder(pilot, tmp_path):
    return shutil.copytree(pilot, tmp_path / "copy")


def central(folder, *options):
    return fedicd(
        "provision", "central", folder / "federation.yaml", "--out", folder / "out", *options
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_kits_are_hardened_under_a_root_of_ten_years(pilot):
    for name in ("localhost", "a"):
        kit = Kit(pilot / "out/kits" / name)
        resources = json.loads((kit.local / "resources.json").read_text())
        assert all(
            path.startswith("fedicd.flare.") and path[-1] != "."
            for path in resources["class_allow_list"]
        )
        assert resources["allow_log_streaming"] is False
        assert "/tmp" not in json.dumps(resources)
        assert (kit.folder / f"fedicd-{kit.role}.service").is_file()
        assert "fedicd start KIT" in (kit.folder / "readme.txt").read_text()
        assert (kit.folder / "fedicd-coders.service").is_file() == (kit.role == "site")
    assert (kit.root().not_valid_after_utc - kit.root().not_valid_before_utc).days == 3650


def test_git_sees_no_key(folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    status = subprocess.run(
        ["git", "status", "--porcelain", "-uall"], cwd=folder, capture_output=True, text=True
    )
    assert status.stdout.split() == ["??", "federation.yaml"]


def test_provisioning_again_changes_nothing(folder):
    before = contents(folder)
    assert central(folder).status == 0
    assert contents(folder) == before


@pytest.mark.parametrize("lost", ["ca/rootCA.key", "ca", "register.yaml"])
def test_a_lost_root_is_never_replaced(folder, lost):
    shutil.move(folder / "out" / lost, folder / "elsewhere")
    before = contents(folder)
    assert central(folder).status == 2
    assert contents(folder) == before


def test_renewing_a_site_keeps_the_root_and_needs_its_peers_consent(folder, notes):
    a, b = (Kit(folder / "out/kits" / name) for name in "ab")
    c.init_site(a.folder, notes["a"])
    root, certificate, pins = b.root(), b.certificate(), a.site_state().peers()
    assert central(folder, "--renew", "b").status == 0
    assert (b.root(), b.identity().certificate == certificate) == (root, False)
    succeed("site", "init", a.folder)
    assert a.site_state().peers() == pins
    assert "New key for b" in succeed(
        "site", "peers", a.folder, "--accept", folder / "out/members.yaml"
    )


def test_a_request_cannot_choose_its_role_or_take_a_members_name(folder, tmp_path):
    honest = yaml.safe_load((folder / "federation.yaml").read_text())
    (folder / "federation.yaml").write_text(
        yaml.safe_dump(honest | {"researchers": ["eva@example.org"]})
    )
    greedy = c.write_federation(tmp_path, "abc", admins=["eva@example.org"])
    for name, message in [("eva@example.org", "another role"), ("a", "--renew")]:
        succeed("provision", "request", greedy, name, "--out", tmp_path / name)
        request = tmp_path / name / f"{name}.request.zip"
        ended = fedicd(
            "provision", "approve", folder / "federation.yaml", request, "--out", folder / "out"
        )
        assert (ended.status, message in ended.err) == (2, True)
    assert not (folder / "out/signed").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sites": ["a", "b"]}, "policy: two-site"),
        ({"sites": ["a", "b", "A"]}, "named twice"),
        ({"sites": ["a", "b", "../c"]}, "not a path"),
        ({"sites": ["a", "b", "d"]}, "provision revoke"),
        ({"name": "renamed"}, "belongs to the federation"),
        ({"server": {"host": "localhost:8002"}}, "without a port"),
        ({"polcy": "standard"}, "Did you mean `policy`"),
    ],
)
def test_a_bad_federation_file_changes_nothing(folder, change, message):
    path = folder / "federation.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | change))
    before = contents(folder)
    ended = central(folder)
    assert (ended.status, message in ended.err) == (2, True), ended.err
    assert contents(folder) == before


@pytest.mark.federation
@pytest.mark.parametrize(
    "as_two",
    [False, pytest.param(True, marks=pytest.mark.long)],
    ids=["briefly", "with jobs as two"],
)
def test_a_federation_grows_from_two_sites_to_three_and_revokes_one(tmp_path, notes, as_two):
    port, out, kits = free_port(), tmp_path / "out", tmp_path / "out/kits"
    admin, members = kits / c.ADMIN, out / "members.yaml"

    def preflight(name):
        fedicd(
            "job",
            "run",
            "preflight",
            "--kit",
            admin,
            "--out",
            tmp_path / name,
            "--set=encoder=none",
        )
        return json.loads((tmp_path / name / "metrics.json").read_text())["preflight"]

    succeed(
        "provision",
        "central",
        c.write_federation(tmp_path, "ab", port, policy="two-site"),
        "--out",
        out,
    )
    root = (out / "ca/rootCA.pem").read_bytes()
    for name in "ab":
        c.init_site(kits / name, notes[name])
    with c.started(kits / "localhost", kits / "a", kits / "b"):
        c.wait_for_sites(admin, 2)
        if as_two:
            assert preflight("two") == {"ready": True, "sites": dict.fromkeys("ab", "accepted")}

        succeed("provision", "central", c.write_federation(tmp_path, "abc", port), "--out", out)
        c.init_site(kits / "c", notes["c"])
        for name in "ab":
            assert "Added c" in succeed("site", "peers", kits / name, "--accept", members)
            succeed("site", "init", kits / name, "--policy", "standard")
        with c.started(kits / "c"):
            c.wait_for_sites(admin, 3)
            assert preflight("three") == {"ready": True, "sites": dict.fromkeys("abc", "accepted")}

            federation = c.write_federation(tmp_path, "ab", port, policy="two-site")
            succeed("provision", "revoke", federation, "c", "--out", out)
            for name in "ab":
                succeed("site", "init", kits / name, "--policy", "two-site", "--peers", members)
            assert preflight("revoked")["sites"] == {
                "a": "untrusted_peer",
                "b": "untrusted_peer",
                "c": "accepted",
            }
            c.pipe_to_console(admin, "disable_client c", c.ADMIN)
            with Console(Kit(admin)) as console:
                assert console.sites() == ["a", "b"]
            if as_two:
                again = preflight("two again")
                assert again == {"ready": True, "sites": dict.fromkeys("ab", "accepted")}
    assert {path.read_bytes() for path in out.rglob("rootCA.pem")} == {root}


def test_a_site_whose_name_nvflare_reads_as_false_gets_no_kit(tmp_path):
    c.write_federation(tmp_path, "abf")
    ended = central(tmp_path)
    assert "such as site-f" in ended.err
    assert not (tmp_path / "out/kits/f").exists()
