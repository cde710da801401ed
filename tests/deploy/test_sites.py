import json
import re
import shutil
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from fedicd.corpus.reading import read_notes
from fedicd.deploy.kits import Federation, ServerAddress, build_kits
from fedicd.deploy.processes import free_port
from fedicd.flare.kit import Kit
from fedicd.site import estimate
from fedicd.site.gate import Gate
from tests import consortium as c
from tests.corpus.exports import INPUTS
from tests.scenes import fedicd, read_rows, small_catalogue, succeed, write_rows
from tests.site.budget.ledger_child import cost


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    address = ServerAddress(host="localhost", port=free_port())
    federation = Federation(name="f", server=address, sites=["a", "b"], admins=[c.ADMIN])
    return build_kits(federation, ["a"], tmp_path_factory.mktemp("kits"))["a"].folder


@pytest.fixture
def kit(built, tmp_path):
    return Kit(shutil.copytree(built, tmp_path / "kit"))


@pytest.fixture
def site_state(kit, notes):
    c.init_site(kit.folder, notes["a"])
    return kit.site_state()


def test_init_again_keeps_the_split_and_the_log(kit, site_state, notes):
    key = site_state.split_key_file.read_bytes()
    Gate(5, site_state.audit, "job").refuse("dataset")
    succeed("site", "init", kit.folder, f"--dataset=2026={notes['b']}", "--policy=two-site")
    assert (list(site_state.config().datasets), site_state.policy().min_sites) == (
        ["default", "2026"],
        2,
    )
    assert site_state.split_key_file.read_bytes() == key
    assert [entry["kind"] for entry in c.audit(kit.folder)] == ["policy", "refusal", "policy"]
    assert site_state.folder.stat().st_mode & 0o077 == 0
    assert "split is fixed" in fedicd("site", "init", kit.folder, "--test=0.3").err


def problems(*arguments):
    return re.findall(r"PROBLEM (.+?):", fedicd("site", "check", *arguments).out)


def test_notes_without_a_patient_are_refused_when_bound_and_when_checked(
    kit, site_state, notes, tmp_path
):
    rows = read_rows(notes["a"])
    export = write_rows(tmp_path / "export.jsonl", rows)
    init = ["site", "init", kit.folder, f"--dataset=new={export}"]
    succeed(*init)
    write_rows(export, [row | {"patient": None} for row in rows])
    assert "dataset new" in problems(kit.folder)
    ended = fedicd(*init)
    assert (ended.status, "--one-note-per-patient" in ended.err) == (2, True)

    succeed(*init, "--policy=open-data")
    assert fedicd("site", "init", kit.folder, "--policy=standard").status == 2
    assert site_state.policy().min_support == 1
    succeed(*init, "--policy=standard", "--one-note-per-patient")
    assert "dataset new" not in problems(kit.folder)


def test_a_dataset_can_be_unbound_even_when_its_file_is_gone(kit, site_state, notes, tmp_path):
    export = shutil.copy(notes["b"], tmp_path / "old.jsonl")
    succeed("site", "init", kit.folder, f"--dataset=old={export}")
    export.unlink()
    assert "The site has: default, old" in fedicd("site", "init", kit.folder, "--unbind=odl").err
    succeed("site", "init", kit.folder, "--unbind=old")
    assert "needs notes" in fedicd("site", "init", kit.folder, "--unbind=default").err
    assert list(site_state.config().datasets) == ["default"]


def test_a_job_without_an_encoder_is_checked_without_one(kit, site_state, tmp_path, monkeypatch):
    # Other tests import encoders for the whole account.
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "account"))
    succeed("job", "new", "preflight", "--out", tmp_path / "bare", "--set=encoder=none")
    with mock.patch("fedicd.deploy.site_check.cached_download", return_value=None):
        assert "ok      encoder: none is on this" in fedicd("site", "check", kit.folder).out
        report = fedicd("site", "check", kit.folder, tmp_path / "bare").out
    assert "PROBLEM encoder" not in report
    assert "a preflight spends no budget" in report


def test_a_lost_state_folder_is_not_begun_again(kit, site_state, notes, tmp_path):
    shutil.move(site_state.folder, tmp_path / "moved")
    assert (
        "Move or restore"
        in fedicd("site", "init", kit.folder, f"--dataset=default={notes['a']}").err
    )
    succeed("site", "init", kit.folder, "--state", tmp_path / "moved")
    assert kit.site_state().folder == tmp_path / "moved"


def test_nothing_from_notes_may_lie_inside_the_kit(kit, notes, tmp_path):
    inside = shutil.copy(notes["a"], kit.folder / "notes.jsonl")
    for state, dataset in [(kit.folder / "state", notes["a"]), (tmp_path / "state", inside)]:
        ended = fedicd("site", "init", kit.folder, "--state", state, f"--dataset=default={dataset}")
        assert (ended.status, "inside the kit" in ended.err, state.exists()) == (2, True, False)


def test_a_site_keeps_how_its_export_is_read(kit, site_state, tmp_path, monkeypatch):
    monkeypatch.chdir(INPUTS)
    export = ["--dataset=cmbd=cmbd/informes.csv", "--codes=cmbd=cmbd/cmbd.csv", "--system=icd10who"]
    succeed("site", "init", kit.folder, *export)
    assert "cp1252" in fedicd("site", "init", kit.folder, "--dataset=altas=excel-es.csv").err
    monkeypatch.chdir(tmp_path)
    source = site_state.config().datasets["cmbd"]
    assert (source.system, next(read_notes(source)).codes) == (
        "icd10who",
        ("E11.9", "I10", "J18.9"),
    )
    assert "The kit is inside" in fedicd("site", "init", kit.folder, "--dataset=all=.").err


def test_members_that_do_not_hold_this_kits_key_are_not_pinned(kit, site_state, tmp_path):
    (tmp_path / "members.yaml").write_text(f"sites: {{a: '{'0' * 64}', b: '{'1' * 64}'}}")
    assert (
        "this kit's key"
        in fedicd("site", "peers", kit.folder, "--accept", tmp_path / "members.yaml").err
    )
    assert not site_state.peers_file.exists()


def test_check_reports_every_problem_at_once(kit, site_state, tmp_path, encoder, notes):
    copy = shutil.copy(notes["b"], tmp_path / "more.jsonl")
    succeed("site", "init", kit.folder, f"--dataset=more={copy}", "--device=cuda:63")
    copy.write_text("{")
    c.edit_json(kit.local / "resources.json", lambda r: r.update(allow_log_streaming=True))
    (kit.local / "privacy.json").unlink()
    site_state.audit.path.write_text("edited\n")
    shutil.copytree(encoder.folder, site_state.encoders.path("cut"))
    (site_state.encoders.path("cut") / "model.safetensors").write_bytes(b"")
    with (
        mock.patch(
            "fedicd.deploy.site_check.datetime",
            now=lambda _: datetime.now(UTC) + timedelta(days=345),
        ),
        mock.patch("shutil.disk_usage", return_value=mock.Mock(free=10**8)),
    ):
        ended = fedicd("site", "check", kit.folder)
    assert (ended.status, ended.err) == (
        2,
        "Error: The site is not ready: kit settings, certificate, root, server, peers, audit log, "
        "disk, device, dataset more, encoder cut.\n",
    )
    for detail in (
        "`allow_log_streaming` was changed",
        "privacy.json is missing",
        "more.jsonl, line 1",
    ):
        assert detail in ended.out


@pytest.mark.slow
def test_check_estimates_each_stage_of_a_job_or_says_why_it_would_be_refused(
    kit, site_state, encoder, tmp_path, monkeypatch
):
    shutil.copytree(encoder.folder, site_state.encoders.path("own"))
    succeed(
        "job",
        "new",
        "pipeline",
        "--out",
        tmp_path / "job",
        "--set=encoder=own",
        "--set=head=attention",
    )
    monkeypatch.setenv("FEDICD_KIT", str(kit.folder))
    shown = fedicd("site", "check", tmp_path / "job").out
    assert re.findall(r"ok +job, (\w+): about \d+ \w+ of work", shown) == ["pretrain", "head"]
    assert (
        "PROBLEM job: it would be refused. model"
        in fedicd("site", "check", kit.folder, "evaluate").out
    )


@pytest.mark.slow
def test_check_finds_too_little_memory_and_counts_a_small_cache_as_disk_and_not_time(
    kit, site_state, encoder, tmp_path, monkeypatch
):
    shutil.copytree(encoder.folder, site_state.encoders.path("own"))
    succeed("job", "new", "icd-head", "--out", tmp_path / "job", "--set=encoder=own")
    # An encoder of a real size, which takes far longer than all else.
    measure = estimate._encoding_seconds
    monkeypatch.setattr(estimate, "_encoding_seconds", lambda *given: 60 + measure(*given))
    size = estimate._cached_bytes
    monkeypatch.setattr(estimate, "_cached_bytes", lambda folder: 1000 * size(folder))

    def finding():
        with small_catalogue():
            shown = fedicd("site", "check", kit.folder, tmp_path / "job").out
        return re.search(r"(\w+) +job, head: about ([\d.]+) h of work(.*)", shown).groups()

    verdict, cached_hours, cached = finding()
    assert verdict == "ok"
    with mock.patch("psutil.virtual_memory", return_value=mock.Mock(total=10**8)):
        assert "more memory than this machine has" in finding()[2]
    succeed("site", "init", kit.folder, "--cache-gb=0")
    verdict, hours, rest = finding()
    assert (verdict, float(hours)) == ("ok", pytest.approx(float(cached_hours), rel=0.1))
    (disk_before, cache), (disk, _) = (
        map(float, re.findall(r"([\d.]+) GB of (?:disk|cache)", text)) for text in (cached, rest)
    )
    assert disk - disk_before == pytest.approx(cache, abs=0.02)
    assert cache > 0.1


def test_audit_shows_refusals_with_their_rule_and_fails_on_an_edited_log(kit, site_state):
    for job in ("first", "second"):
        Gate(5, site_state.audit, job).refuse("encoders")
    shown = succeed("site", "audit", kit.folder, "--job=sec")
    assert ("second" in shown, "first" in shown, "not on its allowed list" in shown) == (
        True,
        False,
        True,
    )
    site_state.audit.path.write_text(site_state.audit.path.read_text().replace("first", "other"))
    assert "edited at line 3" in fedicd("site", "audit", kit.folder).err


def test_purge_removes_what_came_from_notes_and_nothing_else(kit, trained, tmp_path):
    state = shutil.copytree(trained.site_state("a").folder, tmp_path / "state", symlinks=True)
    succeed("site", "init", kit.folder, "--state", state)
    kit.site_state().log("progress")
    log = kit.site_state().audit.path.read_bytes()
    assert list(state.rglob("*.states"))
    succeed("site", "purge", kit.folder, "--yes")
    left = {path.name for path in state.rglob("*") if path.is_file() and "lock" not in path.name}
    assert left == {
        *("request.json", "titles.txt", "scratch-site"),
        "audit.jsonl",
        "known-notes.json",
        "ledger.jsonl",
        "ledger.seal.json",
        "peers.yaml",
        "policy.yaml",
        "site.yaml",
        "split.key",
    }
    added = kit.site_state().audit.path.read_bytes().removeprefix(log)
    assert json.loads(added)["kind"] == "purged"


def test_an_older_ledger_fails_the_check_until_it_is_written_off(kit, site_state):
    older = {path: path.read_bytes() for path in site_state.folder.glob("ledger*.json*")}
    site_state.ledger().record([cost(site_state.ledger(), range(30), 1)], site_state.policy().dp)
    Gate(5, site_state.audit, "job").refuse("dataset")
    for path, content in older.items():
        path.write_bytes(content)
    assert "PROBLEM ledger" in fedicd("site", "check", kit.folder).out
    assert "--write-off" in fedicd("site", "budget", kit.folder).err
    assert "written off" in succeed("site", "budget", kit.folder, "--write-off", "--yes")
    assert "PROBLEM ledger" not in fedicd("site", "check", kit.folder).out
    assert "write_off" in succeed("site", "audit", kit.folder)


def test_budget_states_the_spending_and_nothing_resets_it(kit, site_state, tmp_path):
    succeed("site", "init", kit.folder, "--policy=dp")
    assert "No patient has spent anything of ε = 8" in succeed("site", "budget", kit.folder)
    ledger = site_state.ledger()
    ledger.record(
        [cost(ledger, range(30), 1), cost(ledger, range(30, 40), 4)], site_state.policy().dp
    )
    succeed("site", "purge", kit.folder, "--yes")
    succeed("site", "init", kit.folder, "--policy=two-site-dp")
    shown = succeed("site", "budget", kit.folder)
    assert "No patient has spent more than ε = 5.2225 of 8, at δ = 1e-06." in shown
    assert re.search(r"5\.2225 +30 *\n1\.\d+ +10", shown)
    assert len(json.loads(succeed("site", "budget", kit.folder, "--json"))["charges"]) == 2

    ledger.path.unlink()
    succeed("site", "init", kit.folder, "--policy=dp")
    assert "never starts again from zero" in fedicd("site", "budget", kit.folder).err
    assert "PROBLEM ledger" in fedicd("site", "check", kit.folder).out
