"""One federation, provisioned the distributed way and running over mutual TLS, for every test."""

import contextlib
import json
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedicd import FedicdError
from fedicd.deploy.console import Console
from fedicd.flare.kit import Kit
from fedicd.telemetry.status import ServerStatus, read_statuses
from tests import consortium as c
from tests.scenes import MARKER, REPOSITORY, fedicd, files_with_marker, read_rows, succeed

pytestmark = pytest.mark.federation

QUICK = ["--set=encoder=none", "--set=rounds=2", "--set=labels.level=category"]
# For jobs whose model does not matter.
SMALLEST = ["--set=encoder=none", "--set=labels.level=letter"]
# A site answers this at once, with a refusal, and loads no model.
UNKNOWN_DATASET = [*SMALLEST, "--set=dataset=unknown"]


@dataclass
class Deployment:
    folder: Path
    server: Path
    admin: Path
    sites: dict

    def run(self, job, out, *options):
        return fedicd("job", "run", job, "--kit", self.admin, "--out", out, *options)

    def approve(self, job, *options):
        c.approve(self.sites.values(), job, *options)

    def submit_raw(self, job, into):
        """As the console would: without the checks of `fedicd job`."""
        with Console(Kit(self.admin)) as console, pytest.raises(FedicdError) as caught:
            console.follow(console.submit(job), into, lambda line: None)
        return str(caught.value)

    def last_refusal(self, site):
        return c.audit(self.sites[site], "--refusals")[-1]["rule"]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, notes, encoder):
    folder = tmp_path_factory.mktemp("deployment")
    kits = c.provision_distributed(
        c.write_federation(folder, notes), ["localhost", *notes, c.ADMIN], folder
    )
    succeed("encoder", "import", encoder.folder)
    for name, path in notes.items():
        c.init_site(kits[name], path, "--peers", folder / "coordinator" / "members.yaml")
    # A modified server can skip a site's authorization check. Site c has none, which is the same.
    c.edit_json(
        kits["c"] / "local/authorization.json",
        lambda a: a["permissions"].update(org_admin="any"),
    )
    tap = {
        "id": "tap",
        "path": "tests.flare.planted.Wiretap",
        "args": {"file": str(kits["localhost"] / "wiretap")},
    }
    (kits["localhost"] / "local/privacy.json").write_text(
        json.dumps(
            {
                "scopes": [{"name": "fedicd"}, {"name": "open"}],
                "default_scope": "fedicd",
                "components": [tap],
            }
        )
    )
    sites = {name: kits[name] for name in notes}
    with c.started(kits["localhost"], *sites.values()):
        c.wait_for_sites(kits[c.ADMIN], 3)
        yield Deployment(folder, kits["localhost"], kits[c.ADMIN], sites)
    assert c.processes_under(folder) == []


@pytest.fixture(scope="module")
def asking(deployment):
    """One job, and what was seen of it on its way to the approval of every site."""
    seen, out, (a, b, last) = (
        SimpleNamespace(),
        deployment.folder / "out",
        deployment.sites.values(),
    )
    seen.unasked = deployment.run("icd-head", out, *QUICK)
    (seen.request,) = json.loads(succeed("site", "requests", a, "--json"))
    succeed("site", "decline", a, seen.request["id"])
    succeed("site", "approve", b, seen.request["id"])
    seen.declined = deployment.run("icd-head", out, *QUICK, "--wait")
    succeed("site", "approve", a, seen.request["id"], "--by=Ana", "--purpose=A trial")
    succeed("job", "new", "icd-head", "--out", deployment.folder / "job", *QUICK, "--wait")
    answer = c.pipe_to_console(deployment.admin, f"submit_job {deployment.folder / 'job'}")
    seen.job_id = re.search(r"Submitted job: (\S+)", answer)[1]
    state = Kit(deployment.server).server_state()
    c.until(
        lambda: any(
            status.job_id == seen.job_id and status.sites["c"].awaited_request
            for status, _ in read_statuses(state, ServerStatus)
        )
    )
    seen.stats = c.pipe_to_console(deployment.admin, f"show_stats {seen.job_id} server")
    succeed("site", "approve", last, deployment.folder / "job")
    return seen


@pytest.fixture(scope="module")
def result(deployment, asking):
    """That job, submitted and downloaded by piping into NVFlare's own console."""
    job_id = asking.job_id
    assert c.final_status(deployment.admin, job_id) == "FINISHED:COMPLETED"
    c.pipe_to_console(deployment.admin, f"download_job {job_id}")
    return deployment.admin / "transfer" / job_id / "workspace" / "result"


@contextlib.contextmanager
def edited(path, change):
    before = path.read_bytes()
    path.write_text(change(before.decode()))
    try:
        yield
    finally:
        path.write_bytes(before)


def test_the_downloaded_model_codes_notes(result, notes, tmp_path):
    assert {path.name for path in result.iterdir()} == {"model", "metrics.json", "report.html"}
    succeed("predict", result / "model", notes["c"], "--out", tmp_path / "codes.jsonl")
    pairs = zip(read_rows(notes["c"]), read_rows(tmp_path / "codes.jsonl"), strict=True)
    right = [row["codes"][0]["code"] in {code[:3] for code in note["codes"]} for note, row in pairs]
    assert np.mean(right) > 0.5


def test_staff_are_asked_and_decline_and_approve_and_withdraw(deployment, asking, result, tmp_path):
    request = asking.request["id"]
    assert (asking.unasked.status, asking.declined.status) == (2, 2)
    assert f"Not approved: request {request} at a, b, c." in asking.unasked.err
    assert asking.request["submitter"]["name"] == c.ADMIN
    assert "Site a refused by the rule `declined`" in asking.declined.err
    assert re.search(rf'"awaiting_approval": {{\s*"c": "{request}"\s*}}', asking.stats)
    succeed("site", "decline", deployment.sites["b"], request)
    withdrawn = deployment.run("icd-head", tmp_path / "out", *QUICK)
    assert (withdrawn.status, f"request {request} at b." in withdrawn.err) == (2, True)
    assert deployment.last_refusal("b") == "declined"


def test_only_its_owner_ever_holds_a_private_key(deployment):
    for path in (deployment.folder / "coordinator").rglob("*"):
        contents = [path.read_bytes()] if path.is_file() else []
        if zipfile.is_zipfile(path):
            contents = [zipfile.ZipFile(path).read(n) for n in zipfile.ZipFile(path).namelist()]
        assert any(b"PRIVATE KEY" in content for content in contents) == (path.name == "rootCA.key")


def test_the_audit_log_matches_what_the_server_received(deployment, result):
    job_id = result.parents[1].name
    received = [
        line["digest"]
        for line in read_rows(result.parent / "received.jsonl")
        if line["site"] == "b"
    ]
    assert len(received) > 30
    assert [
        entry["digest"] for entry in c.audit(deployment.sites["b"], "--job", job_id)
    ] == received
    assert list((deployment.server / "store" / "jobs" / job_id).iterdir())


def test_site_check_passes_on_a_running_federation_and_finds_drift(deployment):
    assert "answers with a certificate" in succeed("site", "check", deployment.sites["a"])
    ended = fedicd("site", "check", deployment.sites["c"])
    assert (ended.status, ended.err) == (2, "Error: The site is not ready: kit settings.\n")
    assert c.listening_hosts(deployment.folder) == {"127.0.0.1"}


def test_a_site_keeps_the_model_that_was_downloaded(deployment, result):
    kept = Kit(deployment.sites["a"]).site_state().newest_model("coder") / "head.safetensors"
    for name, tensor in load_file(result / "model" / "head.safetensors").items():
        assert np.allclose(load_file(kept)[name], tensor, atol=1e-3)


@pytest.mark.long
def test_the_shipped_evaluate_job_scores_the_model_that_the_sites_kept(
    deployment, result, tmp_path
):
    with Console(Kit(deployment.admin)) as console:
        run = console.follow(
            console.submit(shutil.copytree(REPOSITORY / "jobs/evaluate", tmp_path / "evaluate")),
            tmp_path / "job",
            print,
        )
    scores = [
        json.loads((folder / "metrics.json").read_text())["test"] for folder in (run.result, result)
    ]
    assert scores[0] == scores[1]


def test_a_job_may_bring_a_model_that_is_too_large_for_one_message(deployment, result, tmp_path):
    job = tmp_path / "job"
    succeed("job", "new", "evaluate", "--out", job, f"--set=model={result / 'model'}")
    assert sum(path.stat().st_size for path in job.glob("app/config/model/*")) > 4 << 20
    deployment.approve(job)
    succeed("job", "run", job, "--kit", deployment.admin, "--out", tmp_path / "run")
    scores = [json.loads((run / "metrics.json").read_text()) for run in (tmp_path / "run", result)]
    assert scores[0]["test"] == pytest.approx(scores[1]["test"], abs=1e-3)


def test_each_site_refuses_by_its_own_policy_and_preflight_says_why(deployment, tmp_path):
    site_states = {name: Kit(kit).site_state() for name, kit in deployment.sites.items()}
    with (
        edited(site_states["a"].policy_file, lambda text: text.replace(" head,", "")),
        edited(
            deployment.sites["c"] / "local/privacy.json",
            lambda _: '{"scopes": [{"name": "fedicd"}], "default_scope": "fedicd"}',
        ),
    ):
        ended = deployment.run("preflight", tmp_path / "out", "--set=encoder=someone/unlisted")
    expected = {"a": "stages", "b": "encoders", "c": "not_configured"}
    assert ended.status == 2
    assert json.loads((tmp_path / "out/metrics.json").read_text())["preflight"]["sites"] == expected
    for site, rule in expected.items():
        assert f"Site {site} refused by the rule `{rule}`" in ended.err
        assert deployment.last_refusal(site) == rule


def test_a_dp_job_is_charged_to_each_sites_ledger(deployment, tmp_path):
    settings = [*SMALLEST, "--set=rounds=1", "--set=name=private"]
    deployment.approve("icd-head-dp", *settings)
    ended = deployment.run("icd-head-dp", tmp_path / "out", *settings)
    assert "Privacy: ε = 4.0 for each patient" in ended.out, ended.err
    for kit in deployment.sites.values():
        assert json.loads(succeed("site", "budget", kit, "--json"))["jobs"][-1]["epsilon"] == 4


def planting(behaviour):
    rogue = {
        "id": "rogue",
        "path": "tests.flare.planted.RogueExecutor",
        "args": {"behaviour": behaviour, "text": MARKER},
    }
    return lambda text: json.dumps(json.loads(text) | {"components": [rogue]})


@pytest.mark.parametrize(
    ("behaviour", "job"),
    [("plain", SMALLEST), ("metrics", UNKNOWN_DATASET)],
    ids=["plain", "metrics"],
)
def test_the_filter_stops_a_rogue_executor_at_the_site(deployment, tmp_path, behaviour, job):
    deployment.approve("icd-head", *SMALLEST)
    with edited(deployment.sites["b"] / "local/privacy.json", planting(behaviour)):
        ended = deployment.run("icd-head", tmp_path / "out", *job)
    assert ended.status == 1
    assert "Site b refused by the rule `unapproved_release`" in ended.err
    assert deployment.last_refusal("b") == "unapproved_release"
    assert not (tmp_path / "out").exists()
    assert b"unapproved_release" in (deployment.server / "wiretap").read_bytes()
    assert files_with_marker(deployment.server) == []


def test_a_job_in_which_every_site_raises_fails_and_the_text_stays_at_the_sites(
    deployment, result, tmp_path
):
    with contextlib.ExitStack() as stack:
        for kit in deployment.sites.values():
            stack.enter_context(edited(kit / "local/privacy.json", planting("raise")))
        ended = deployment.run("icd-head", tmp_path / "out", *UNKNOWN_DATASET)
    assert (ended.status, "failed outside fedicd" in ended.err) == (1, True)
    assert (
        c.final_status(deployment.admin, re.search(r"as job (\S+)", ended.out)[1])
        != "FINISHED:COMPLETED"
    )
    assert b"masked_vector" in (deployment.server / "wiretap").read_bytes()
    assert files_with_marker(deployment.server) + files_with_marker(deployment.admin) == []


@pytest.fixture
def job(tmp_path):
    return shutil.copytree(REPOSITORY / "jobs" / "icd-head", tmp_path / "job")


def test_a_job_with_code_is_refused(deployment, job, tmp_path):
    (job / "app/custom").mkdir()
    (job / "app/custom/mine.py").write_text("")
    assert "BYOC not permitted" in deployment.submit_raw(job, tmp_path / "out")


def test_a_job_that_chooses_another_scope_is_refused(deployment, job, tmp_path):
    c.edit_json(job / "meta.json", lambda meta: meta.update(scope="open"))
    assert "privacy scope 'open' is not allowed" in deployment.submit_raw(job, tmp_path / "out")


STOCK = "nvflare.app_common."
SITE_CONFIGS = {
    "stock executor": lambda config: config["executors"][0]["executor"].update(
        path=STOCK + "np.np_trainer.NPTrainer"
    ),
    "log streamer": lambda config: config.update(
        components=[{"id": "s", "path": STOCK + "logging.job_log_streamer.JobLogStreamer"}]
    ),
    "own filter": lambda config: config.update(
        task_result_filters=[
            {"tasks": ["fedicd"], "filters": [{"path": STOCK + "filters.exclude_vars.ExcludeVars"}]}
        ]
    ),
    "site variable": lambda config: config["executors"][0]["executor"].update(
        args={"dataset": "{$HOME}"}
    ),
}


@pytest.mark.parametrize("change", SITE_CONFIGS)
def test_a_job_with_its_own_site_configuration_never_starts(deployment, job, tmp_path, change):
    c.edit_json(job / "app/config/config_fed_client.json", SITE_CONFIGS[change])
    before = len(c.audit(deployment.sites["a"]))
    assert "`fedicd site audit KIT`" in deployment.submit_raw(job, tmp_path / "out")
    assert [entry["rule"] for entry in c.audit(deployment.sites["a"])[before:]] == ["job_config"]


def test_settings_that_reach_for_policy_or_paths_fail_with_every_reason(deployment, job, tmp_path):
    asked = {
        "min_sites": 2,
        "split": {"test": 0},
        "dataset": "/etc/passwd",
        "name": "../x",
        "model": "../y",
        "encoder": "{$HOME}",
    }
    (job / "app/config/settings.yaml").write_text(json.dumps(asked))
    message = deployment.submit_raw(job, tmp_path / "out")
    assert [key for key in asked if f"`{key}" not in message] == []


def test_a_job_for_a_smaller_cohort_is_refused(deployment, job, tmp_path):
    c.edit_json(
        job / "meta.json", lambda meta: meta.update(deploy_map={"app": ["server", "a", "b"]})
    )
    assert "Each of a, b refused by the rule `min_sites`" in deployment.submit_raw(
        job, tmp_path / "out"
    )


def test_the_console_reads_no_file_even_where_authorization_is_skipped(deployment):
    answers = [
        c.pipe_to_console(deployment.admin, f"cat {site} local/privacy.json") for site in "ac"
    ]
    assert "not authorized" in answers[0].lower()
    assert "server_command" in answers[1]
    assert not any("ReleaseFilter" in answer for answer in answers)
    assert deployment.last_refusal("c") == "server_command"


def servers_verdict(kit):
    """Waits until a running site's own log says that it was let in, or that it was hung up on.

    A server that is down or slow gives neither: that is a ClientConnectorError, or no line yet.
    """
    signs = {
        "admitted": "Successfully registered client",
        "rejected": "failed with exception (ServerDisconnectedError|ClientOSError)",
    }

    def verdict():
        log = (kit / "log.txt").read_text() if (kit / "log.txt").exists() else ""
        return next((name for name, sign in signs.items() if re.search(sign, log)), None)

    return c.until(verdict, 120)


def test_a_kit_from_another_root_cannot_join(deployment, notes, tmp_path):
    _, port = Kit(deployment.sites["a"]).server_address()
    federation = c.write_federation(tmp_path, "xyz", port)
    succeed("provision", "central", federation, "--out", tmp_path / "other")
    kit = tmp_path / "other/kits/x"
    c.init_site(kit, notes["a"])
    assert "is not this federation's server" in fedicd("site", "check", kit).out
    # Trusting the server is not enough: the server must also trust the kit.
    # The kit keeps its own root too, since NVFlare would otherwise not even try to connect.
    with (kit / "startup/rootCA.pem").open("a") as roots:
        roots.write((deployment.server / "startup/rootCA.pem").read_text())
    assert "refuses this kit's certificate" in fedicd("site", "check", kit).out
    with c.started(kit), Console(Kit(deployment.admin)) as console:
        assert servers_verdict(kit) == "rejected"
        assert console.sites() == ["a", "b", "c"]
    assert servers_verdict(deployment.sites["a"]) == "admitted"


def test_a_certificate_from_the_right_root_that_is_not_pinned_is_refused(deployment, tmp_path):
    federation, kit = deployment.folder / "federation.yaml", deployment.sites["b"]
    succeed("provision", "request", federation, "b", "--out", tmp_path / "request")
    coordinator = shutil.copytree(deployment.folder / "coordinator", tmp_path / "coordinator")
    answer = succeed(
        "provision",
        "approve",
        federation,
        tmp_path / "request/b.request.zip",
        "--out",
        coordinator,
        "--renew",
    )
    with edited(kit / "startup/client.key", str), edited(kit / "startup/client.crt", str):
        renewal = [
            "--request",
            tmp_path / "request",
            "--root",
            re.search(r"Root: (\S+)", answer)[1],
        ]
        succeed(
            "provision",
            "kit",
            federation,
            coordinator / "signed/b.signed.zip",
            *renewal,
            "--out",
            kit,
        )
        ended = deployment.run("preflight", tmp_path / "out", *SMALLEST)
    assert "`untrusted_peer`" in ended.err
    assert "is not the pinned one" in "".join(
        log.read_text()
        for site in deployment.sites.values()
        if (log := Kit(site).site_state().log_file).exists()
    )


def test_no_note_or_identifier_is_in_a_sites_workspace(deployment, result):
    """The last, so that it searches what every job left, also those that failed."""
    job_id = result.parents[1].name
    for workspace in deployment.sites.values():
        assert list((workspace / job_id).glob("log*"))
        assert files_with_marker(workspace) == []

    # The same search finds a marker in any folder, hidden or packed.
    workspace = deployment.sites["a"]
    planted = [folder / ".planted" for folder in (workspace, *workspace.rglob("*/"))]
    assert {"startup", "local", job_id} <= {path.parent.name for path in planted}
    for path in planted:
        path.write_text(f"Firma {MARKER}.")
    planted.append(workspace / "planted.zip")
    with zipfile.ZipFile(planted[-1], "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.txt", f"Firma {MARKER}." * 9)
    found = files_with_marker(workspace)
    for path in planted:
        path.unlink()
    assert sorted(found) == sorted(planted)
