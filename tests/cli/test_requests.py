"""`site requests`, `approve` and `decline`, on real kits."""

import json
import os
import shutil

import pytest
from nvflare.lighter.utils import load_private_key_file, sign_folders

from fedicd.deploy.jobs import CONFIG
from fedicd.flare.kit import Kit
from fedicd.flare.signature import signed_job
from fedicd.job import Job
from fedicd.protocol.replies import REPLIES
from fedicd.protocol.wire import unpack
from fedicd.site.session import Site
from tests import consortium as c
from tests.released.frozen import RELEASED
from tests.scenes import fedicd, succeed

PROBE = ["--set=encoder=none", "--set=local_steps=1", "--set=batch_size=1", "--set=rounds=1"]


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kits")
    succeed("provision", "central", c.write_federation(folder, "abc"), "--out", folder / "out")
    return folder / "out/kits"


@pytest.fixture
def kit(kits, few_notes, tmp_path):
    """Under the first release's policy file, which says nothing of approval."""
    folder = shutil.copytree(kits / "a", tmp_path / "a")
    c.init_site(folder, few_notes["a"], "--policy", RELEASED / "policies/standard.yaml")
    return folder


@pytest.fixture
def job(kits, tmp_path):
    (tmp_path / "words.tsv").write_text("G10\tZubizarreta\n")
    synonyms = f"--set=labels.synonyms={tmp_path / 'words.tsv'}"
    succeed("job", "new", "icd-head", "--out", tmp_path / "job", *PROBE, synonyms)
    return sign(tmp_path / "job", kits / c.ADMIN)


def sign(job, kit):
    name = "server" if Kit(kit).role == "server" else "client"
    key = load_private_key_file(kit / f"startup/{name}.key")
    sign_folders(job, key, kit / f"startup/{name}.crt")
    return job


def signature(job, kit):
    return signed_job(job / CONFIG, kit / "startup/rootCA.pem")


def submit(job, kit):
    own = Kit(kit)
    keys = own.identity(), own.root()
    site = Site(own.site_state(), *keys, "job", signature=lambda: signature(job, kit))
    start = Job.read(job / CONFIG).start(list("abc"))
    return unpack(REPLIES, site.gate.release(site.answer(start.pack())))


def listed(kit, *options):
    return json.loads(succeed("site", "requests", kit, "--json", *options))


def test_a_request_says_who_asks_for_what_and_what_would_leave(kit, job, few_notes):
    assert succeed("site", "requests", kit) == "No job is waiting.\n"
    refusal = submit(job, kit)
    shown = succeed("site", "requests", kit)
    for words in (
        f"Request {refusal.request}, for the job `coder`: waiting",
        f"Submitted by: {c.ADMIN} (admin)",
        f"Dataset: default ({few_notes['a']})",
        "the shipped job `icd-head`",
        "batch_size is 1, in place of 16\n",
        "rounds is 1, in place of 15 (harmless)",
        "| G10 Zubizarreta",
        "the trained coding model",
        "No differential privacy",
    ):
        assert words in shown


def test_each_decision_is_in_the_audit_log(kit, job):
    request = submit(job, kit).request
    succeed("site", "decline", kit, request.upper(), "--by=Ana")
    assert (listed(kit), submit(job, kit).rule) == ([], "declined")
    assert "PROBLEM job, approval" in fedicd("site", "check", kit, job).out
    shown = succeed("site", "approve", kit, job, "--by=Íñigo", "--purpose=Un ensayo", "--days=2")
    assert f"Request {request}, for the job `coder`: approved by Íñigo" in shown
    assert submit(job, kit).kind == "accepted"
    (started,) = (e["event"] for e in c.audit(kit) if e["kind"] == "job_started")
    assert [started[key] for key in ("submitter", "approver", "purpose")] == [
        c.ADMIN,
        "Íñigo",
        "Un ensayo",
    ]
    assert "withdrawn by Ana" in succeed("site", "decline", kit, request, "--by=Ana")
    assert [case["status"] for case in listed(kit, "--all")] == ["withdrawn"]
    events = [e["event"] for e in c.audit(kit) if "by" in e.get("event", ())]
    assert [(e["kind"], e["submitter"], e["by"], e["purpose"]) for e in events] == [
        ("requested", c.ADMIN, None, None),
        ("declined", c.ADMIN, "Ana", None),
        ("approved", c.ADMIN, "Íñigo", "Un ensayo"),
        ("withdrawn", c.ADMIN, "Ana", None),
    ]


def test_a_job_can_be_approved_before_it_asks(kit, tmp_path):
    assert "NOT VERIFIED" in succeed("site", "approve", kit, "icd-head", *PROBE)
    succeed("job", "new", "icd-head", "--out", tmp_path / "job", *PROBE)
    assert submit(tmp_path / "job", kit).kind == "accepted"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0123456789ab"], "has no request 0123456789ab"),
        (["0123456789ab", "--set=rounds=1"], "Drop --set"),
        (["0123"], "Or give an id"),
        (["icd-head", "--set=dataset=other"], "refuses that job whatever is decided. dataset"),
    ],
)
def test_what_cannot_be_approved_says_why(kit, arguments, message):
    ended = fedicd("site", "approve", kit, *arguments)
    assert (ended.status, message in ended.err) == (2, True), ended.err


def test_an_id_that_fits_two_requests_approves_neither(kit, job):
    request = submit(job, kit).request
    (folder,) = (Kit(kit).site_state().folder / "requests").glob("*/")
    twin = shutil.copytree(folder, folder.with_name(request.ljust(64, "0")))
    c.edit_json(twin / "request.json", lambda content: content.update(digest=twin.name))
    assert "2 requests start with" in fedicd("site", "approve", kit, request).err
    os.utime(twin, (0, 0))
    assert [case["digest"] for case in listed(kit)] == [folder.name]


def test_only_a_whole_job_signed_by_someone_who_may_submit_has_a_submitter(kits, job, tmp_path):
    assert signature(job, kits / "a").name == c.ADMIN
    succeed(
        "provision", "central", c.write_federation(tmp_path, "abc"), "--out", tmp_path / "other"
    )
    assert signature(job, tmp_path / "other/kits/a") is None
    (job / CONFIG / "digest.txt").write_text(64 * "0")
    assert signature(job, kits / "a") is None
    for member in ("localhost", "b"):
        assert signature(sign(job, kits / member), kits / "a") is None
