"""What is checked, and named, before a job runs."""

import json
import shutil

import pytest

from fedicd import Coder
from fedicd.deploy.jobs import CONFIG, find_job
from fedicd.documents import validate
from fedicd.errors import InputError
from fedicd.job import SETTINGS_FILE, Job
from fedicd.models.bundle import MANIFEST
from fedicd.models.encoders.store import EncoderStore
from fedicd.server.checkpoint import open_checkpoint
from fedicd.server.stages import Server
from fedicd.settings import DEFAULT_ENCODER, Settings
from fedicd.telemetry.status import ServerStatus, SiteStatus, read_statuses
from tests.scenes import fedicd, succeed

QUICK = ["encoder=none", "rounds=1", "local_epochs=1"]
# The compare job as the first release shipped it.
RELEASED_COMPARE = """
format: 1
stage: head
name: coder
dataset: default
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
head: mention
labels: {level: full}
rounds: 15
local_epochs: 2
compare_alone: true
"""
RELEASED_COMPARE_DIGEST = "dcc0c91aab8f563c"


def new_job(out, template, *overrides):
    return fedicd("job", "new", template, "--out", out, *(f"--set={each}" for each in overrides))


def folder_with(folder, settings):
    shutil.copytree(find_job("icd-head"), folder)
    (folder / CONFIG / SETTINGS_FILE).write_text(settings)
    return folder


def run(federation, folder):
    """As the server does with a folder that `submit_job` gave it."""
    store = EncoderStore(federation.scratch_sites.server_state)
    federation.restart()
    shutil.rmtree(federation.result, ignore_errors=True)
    job, transcript = Job.read(folder / CONFIG), federation.folder / "received.jsonl"
    Server(job, federation, store, transcript, federation.lines.append).run(federation.result)
    return federation.metrics["test"]


@pytest.mark.parametrize("written_by", ["job new", "the first release"])
def test_evaluate_takes_the_coder_and_not_a_later_comparison(scene, tmp_path, written_by):
    federation, comparison = scene(), tmp_path / "comparison"
    new_job(tmp_path / "coder", "icd-head", *QUICK)
    if written_by == "job new":
        new_job(comparison, "compare", *QUICK, "labels.level=letter")
    else:
        quick = "encoder: none\nrounds: 1\nlocal_epochs: 1\nlabels: {level: letter}\n"
        folder_with(comparison, f"name: coder\ncompare_alone: true\n{quick}")
    coder, compared = run(federation, tmp_path / "coder"), run(federation, comparison)
    assert coder["map"] != compared["map"]
    assert run(federation, find_job("evaluate"))["map"] == coder["map"]
    new_job(tmp_path / "evaluate", "evaluate", "model=coder-comparison")
    assert run(federation, tmp_path / "evaluate")["map"] == compared["map"]


def test_evaluate_passes_over_a_comparison_that_was_kept_as_coder(scene):
    federation = scene()
    coder = federation.run()["test"]
    federation.restart()
    compared = federation.run(name="coder", compare_alone=True, labels={"level": "letter"})["test"]
    assert run(federation, find_job("evaluate"))["map"] == coder["map"] != compared["map"]


def test_a_comparison_finds_the_checkpoint_that_it_left_as_coder(tmp_path):
    job = Job.read(folder_with(tmp_path / "old", RELEASED_COMPARE) / CONFIG)
    with open_checkpoint(tmp_path, job, ["a", "b"]):
        (lock,) = (tmp_path / "checkpoints").glob("*.lock")
    assert lock.stem == f"coder-{RELEASED_COMPARE_DIGEST}"


def test_a_preflight_shows_its_id_and_no_rounds_at_the_server_and_the_sites(scene):
    federation = scene()
    federation.run(preflight=True)
    ((server, _),) = read_statuses(federation.scratch_sites.server_state, ServerStatus)
    ((site, _),) = read_statuses(federation.site_state("a").folder, SiteStatus)
    assert (server.rounds, site.rounds, site.job_id) == (0, 0, "job")


def test_a_comparison_keeps_its_digest_under_its_new_name(tmp_path):
    new_job(tmp_path / "new", "compare", f"encoder={DEFAULT_ENCODER}")
    for folder in (tmp_path / "new", folder_with(tmp_path / "old", RELEASED_COMPARE)):
        job = Job.read(folder / CONFIG)
        assert job.settings.name == "coder-comparison"
        assert job.digest().hex()[:16] == RELEASED_COMPARE_DIGEST


def test_a_comparison_takes_any_name_but_the_coders(tmp_path):
    ended = new_job(tmp_path / "job", "icd-head", "compare_alone=true", "name=coder")
    assert (ended.status, "Choose another `name`" in ended.err) == (2, True)
    new_job(tmp_path / "job", "compare", "name=worth")
    assert Job.read(tmp_path / "job" / CONFIG).settings.name == "worth"


def test_every_problem_of_a_job_is_reported_at_once(tmp_path):
    wrong = {
        "split.test=0.2": "cannot set `split`",
        "labels.list=/absent/codes.txt": "codes.txt: no such file",
        "labels.descriptions=/absent/titles.csv": "titles.csv: no such file",
        "rounds=0": "`rounds` should be greater",
        "sead=1": "Did you mean `seed`?",
        "hidden_size=8": "`hidden_size` is for",
        "class_weights=true": "`class_weights` come from counts",
        "fedprox_mu=1e300": "`fedprox_mu` above 100",
    }
    ended = new_job(tmp_path / "job", "icd-head-dp", *wrong)
    lines = ended.err.splitlines()
    assert (ended.status, len(lines)) == (2, len(wrong)), ended.err
    assert all(problem in line for problem, line in zip(wrong.values(), lines, strict=True))


def test_a_site_lists_every_conflict_too():
    content = {"hidden_size": 8, "dp": {"clip": 2}}
    with pytest.raises(InputError, match=r"^job: `dp.*without DP.\njob: `hidden_size`.*those.$"):
        validate(Settings, content, "job")


@pytest.mark.parametrize(
    "overrides", [("head=mpl", "hidden_size=8"), ("dp.epsilon=0", "dp.clip=2")]
)
def test_an_invalid_setting_causes_no_false_conflict(tmp_path, overrides):
    (line,) = new_job(tmp_path / "job", "icd-head", *overrides).err.splitlines()
    assert f"`{overrides[0].partition('=')[0]}` should be" in line


@pytest.mark.parametrize(
    ("key", "highest_or_lowest", "beyond"),
    [
        ("value_range", 1024, 1e9),
        ("fedprox_mu", 100, 1e300),
        ("pretrain.fedprox_mu", 100, 101),
        ("learning_rate", 2.4e-7, 1e-9),
        ("encoder_learning_rate", 2.4e-7, 2e-7),
        ("pretrain.learning_rate", 2.4e-7, 1e-300),
    ],
)
def test_a_value_at_which_nothing_is_learned_is_refused(tmp_path, key, highest_or_lowest, beyond):
    ended = new_job(tmp_path / "job", "pipeline", f"{key}={beyond}")
    assert (ended.status, f"Settings: `{key}` " in ended.err) == (2, True)
    assert new_job(tmp_path / "job", "pipeline", f"{key}={highest_or_lowest}").status == 0


def test_the_server_refuses_such_a_value_in_a_folder_that_was_edited(tmp_path):
    folder = folder_with(tmp_path / "job", "value_range: 1000\nlearning_rate: 0.000001\n")
    with pytest.raises(InputError, match=r"settings.yaml: `learning_rate` is so low"):
        Job.read(folder / CONFIG)


def test_a_model_that_was_trained_with_such_values_still_opens(trained, tmp_path):
    model = shutil.copytree(trained.result / "model", tmp_path / "model")
    manifest = json.loads((model / MANIFEST).read_text())
    manifest["settings"] |= {"value_range": 1e6, "fedprox_mu": 1e4, "learning_rate": 1e-9}
    (model / MANIFEST).write_text(json.dumps(manifest))
    text = ["Neumonía con fiebre."]
    assert Coder.load(model).predict(text) == Coder.load(trained.result).predict(text)
    for template, key in (("evaluate", "model"), ("icd-head", "init_from")):
        succeed("job", "new", template, f"--set={key}={model}", "--out", tmp_path / template)
