"""The first release's models, policies, jobs, source files and studies still work."""

import json

import pytest

from fedicd import Coder
from fedicd.digest import digest_all
from fedicd.models.bundle import Bundle, read_bundle_files
from tests.released.frozen import RELEASED, assert_holds, assert_predicts
from tests.scenes import read_rows, site_flags, succeed

BUNDLES = ["mention", "mention-dp", "mention-encoder", "attention", "linear", "mlp", "bigru"]


def test_the_frozen_files_are_as_they_were_written():
    files = sorted(
        (path.relative_to(RELEASED).as_posix(), path.read_bytes())
        for path in RELEASED.rglob("*")
        if path.is_file() and path.parent != RELEASED and path.suffix != ".pyc"
    )
    files.append(("study.yaml", (RELEASED / "study.yaml").read_bytes()))
    assert digest_all(part for file in files for part in file).hex()[:16] == "e0c467baa583b55b"


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_predicts_as_before(released, tmp_path, name):
    bundle, notes = released / "bundles" / name, released / "notes/unseen.jsonl"
    succeed("predict", bundle, notes, "--top=5", "--out", tmp_path / "now.jsonl")
    assert_predicts(notes, tmp_path / "now.jsonl", bundle.with_suffix(".jsonl"), 1e-4)


def test_a_bundle_opens_in_python(released):
    bundle = released / "bundles/mention"
    texts = [row["text"] for row in read_rows(released / "notes/unseen.jsonl")]
    found = Coder.load(bundle).predict(texts, top=0)
    assert [{each.code for each in own} for own in found] == [
        {each["code"] for each in row["codes"] if each["suggested"]}
        for row in read_rows(bundle.with_suffix(".jsonl"))
    ]


def test_a_bundle_gets_sheets_and_keeps_the_digest_that_names_checkpoints(released):
    folder = released / "bundles/mention"
    (sheet,) = Coder.load(folder).sheets(["No DM.\nDiagnóstico principal: neumonía. HTA."])
    assert (sheet.diagnoses, sheet.procedures) == (["J18.9", "I10"], [])
    assert (
        Bundle.from_files(read_bundle_files(folder), "").shared_digest().hex()[:16]
        == "7c0fb7c8db870028"
    )


def test_a_source_file_gives_the_same_notes(released, tmp_path):
    succeed("data", "convert", released / "source/source.yaml", "--out", tmp_path / "now.jsonl")
    assert_holds(read_rows(tmp_path / "now.jsonl"), read_rows(released / "source/notes.jsonl"), 0)


@pytest.mark.slow
def test_a_job_folder_continues_a_bundle_under_a_released_policy(released, tmp_path):
    notes = {site: released / f"notes/{site}.jsonl" for site in "abc"}
    options = ["--engine=inprocess", "--policy", released / "policies/standard.yaml"]
    options += ["--set=rounds=1", f"--set=init_from={released / 'bundles/mention'}"]
    job = released / "federations/standard/job"
    succeed("simulate", job, *site_flags(notes), *options, "--out", tmp_path / "run")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["micro_f1"] > 0.8


@pytest.mark.slow
def test_a_study_file_runs(released, tmp_path):
    data = ["--data", released / "notes/c.jsonl"]
    succeed("study", released / "study.yaml", *data, "--out", tmp_path / "study")
    cells = json.loads((tmp_path / "study/study.json").read_text())["cells"]
    assert [(cell["choices"], cell["metric"], set(cell["arms"])) for cell in cells] == [
        ({"labels.level": level}, "weighted_f1", {"federated", "pooled"})
        for level in ("category", "letter")
    ]
