import json
import os
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file
from transformers import AutoModel

from fedicd import Coder
from fedicd.models.encoders.files import EncoderFiles
from tests import consortium as c
from tests.scenes import (
    BIN,
    fedicd,
    files_with_marker,
    read_rows,
    site_flags,
    small_catalogue,
    succeed,
)


@pytest.fixture
def simulate(tmp_path, few_notes):
    def run(*options, sites=few_notes):
        with small_catalogue():
            flags = [
                "--engine=inprocess",
                "--set=encoder=none",
                "--set=rounds=1",
                *site_flags(sites),
            ]
            return fedicd("simulate", "icd-head", "--out", tmp_path / "out", *flags, *options)

    return run


def assert_short_error(ended, status, message):
    assert (ended.status, message in ended.err) == (status, True), ended.err
    assert len(ended.err.splitlines()) <= 3
    assert "Traceback" not in ended.err


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--site=d=absent.jsonl", 2, "absent.jsonl: no such file"),
        ("--site=d=prose.jsonl", 2, "line 1: this is not a JSON object"),
        ("--site=a=other.jsonl", 2, "given twice"),
        ("--site=notes.jsonl", 2, "NAME=PATH"),
        ("--site=server=notes.jsonl", 2, "not `server`"),
        ("--set=round=3", 2, "Did you mean `rounds`?"),
        ("--set=label.level=full", 2, "Did you mean `labels.level`?"),
        ("--set=split.tset=0", 2, "Did you mean `split.test`?"),
        ("--set=split.test=0.95", 2, "no patients for training"),
        ("--set=rounds=0", 2, "`rounds` should be greater"),
        ("--set=rounds", 2, "KEY=VALUE"),
        ("--set=head=linear", 2, "needs an encoder"),
        ("--set=labels.list=absent.txt", 2, "absent.txt: no such file"),
        ("--set=labels.synonyms=absent.csv", 2, "absent.csv: no such file"),
        ("--set=language=spanish", 2, "`language` should be"),
        ("--set=labels.min_share=1", 2, "relax `labels.min_share`"),
        ("--set=encoder=./absent", 2, "does not exist"),
        ("--set=encoder=nobody/nothing", 2, "fedicd encoder import"),
        ("--set=learning_rate=1e30", 1, "Lower `learning_rate`"),
        ("--policy=lenient", 2, "one of: "),
    ],
)
def test_bad_input_gets_a_short_error_and_leaves_nothing(
    simulate, tmp_path, tmp_path_factory, monkeypatch, option, status, message
):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "prose.jsonl").write_text("A note, but not as JSON.\n")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert_short_error(simulate(option), status, message)
    assert list(tmp_path.iterdir()) == []


def test_two_sites_need_the_policy_that_says_so(simulate, few_notes):
    two = {name: few_notes[name] for name in "ab"}
    assert_short_error(simulate(sites=two), 2, "`min_sites`")
    assert simulate("--policy=two-site", sites=two).status == 0


def test_a_run_is_never_overwritten(simulate, tmp_path):
    assert simulate().status == 0
    before = (tmp_path / "out/metrics.json").read_bytes()
    assert_short_error(simulate("--set=seed=1"), 2, "Choose another folder")
    assert (tmp_path / "out/metrics.json").read_bytes() == before


def test_init_from_and_evaluate_take_a_runs_folder(simulate, tmp_path, few_notes, encoder):
    assert (
        simulate(f"--set=encoder={encoder.folder}", "--set=head=linear", "--set=tune=lora").status
        == 0
    )
    common = ["--engine=inprocess", *site_flags(few_notes)]
    with small_catalogue():
        succeed(
            "simulate",
            "icd-head",
            "--out",
            tmp_path / "next",
            f"--set=init_from={tmp_path / 'out'}",
            "--set=rounds=1",
            *common,
        )
        succeed(
            "simulate",
            "evaluate",
            "--out",
            tmp_path / "scores",
            f"--set=model={tmp_path / 'next/model'}",
            *common,
        )
    first, second, scores = (
        json.loads((tmp_path / run / "metrics.json").read_text())
        for run in ("out", "next", "scores")
    )
    assert second["test"]["loss"] < first["test"]["loss"]
    assert scores["test"] == second["test"]


def test_synonyms_reach_the_model_and_stay_when_it_is_continued(simulate, tmp_path, few_notes):
    def evidence_for_cholera(run):
        (found,) = Coder.load(tmp_path / run / "model").predict(["Presenta zorp."], top=1000)
        return [(e.start, e.end) for each in found if each.code == "A00.9" for e in each.evidence]

    synonyms = tmp_path / "sinónimos.csv"
    synonyms.write_text('Código;Sinónimo\nA009;zorp\nA00.9;"mal ""azul"", agudo"\n', "utf-8")
    assert simulate(f"--set=labels.synonyms={synonyms}", "--set=language=es").status == 0
    synonyms.unlink()
    flags = ["--engine=inprocess", "--set=rounds=1", f"--set=init_from={tmp_path / 'out'}"]
    with small_catalogue():
        succeed("simulate", "icd-head", "--out", tmp_path / "next", *flags, *site_flags(few_notes))
    assert evidence_for_cholera("out") == evidence_for_cholera("next") == [(9, 13)]
    catalogue = json.loads((tmp_path / "next/model/catalogue.json").read_text())
    assert catalogue["synonyms"] == {"A00.9": ["zorp", 'mal "azul", agudo']}
    assert catalogue["note_languages"] == ["es"]


def test_predict_and_evaluate_agree(trained, few_notes, tmp_path):
    out = tmp_path / "codes.jsonl"
    succeed("predict", trained.result / "model", few_notes["c"], "--out", out, "--top=1000")
    true = suggested = gold = 0
    precisions = []
    for note, row in zip(read_rows(few_notes["c"]), read_rows(out), strict=True):
        assert row["id"] == note["id"]
        assert set(row["codes"][0]) == {
            "code",
            "score",
            "suggested",
            "description",
            "evidence",
            "assertion",
            "billable",
            "section",
        }
        chosen = {entry["code"] for entry in row["codes"] if entry["suggested"]}
        true, suggested, gold = (
            true + len(chosen & {*note["codes"]}),
            suggested + len(chosen),
            gold + len(note["codes"]),
        )
        ranks = [
            rank for rank, entry in enumerate(row["codes"], 1) if entry["code"] in note["codes"]
        ]
        precisions.append(sum(n / rank for n, rank in enumerate(ranks, 1)) / len(note["codes"]))
    scores = json.loads(succeed("evaluate", trained.result / "model", few_notes["c"]))
    assert (scores["micro_f1"], scores["map"]) == pytest.approx(
        (2 * true / (suggested + gold), np.mean(precisions)), abs=5e-5
    )


def test_predict_never_writes_over_notes(trained, notes):
    before = notes["b"].read_bytes()
    assert_short_error(
        fedicd("predict", trained.result, notes["a"], "--out", notes["b"]), 2, "Choose another"
    )
    assert notes["b"].read_bytes() == before


def test_an_error_cannot_write_escapes_to_the_terminal(tmp_path):
    assert "\x1b" not in fedicd("evaluate", tmp_path, tmp_path / "\x1b[2J").err


@pytest.mark.federation
def test_real_nvflare_and_the_in_process_engine_train_the_same_pipeline(tmp_path, notes, encoder):
    options = [
        *site_flags(notes),
        f"--set=encoder={encoder.folder}",
        "--set=rounds=3",
        "--set=seed=7",
    ]
    # A restriction keeps the head to the label set, which spares ranking the whole catalogue.
    options += [
        "--set=labels.min_share=0.01",
        "--set=pretrain.rounds=1",
        "--set=pretrain.local_steps=2",
    ]
    for engine in ("provisioned", "inprocess"):
        cache = f"--cache={tmp_path / engine}-cache"
        succeed(
            "simulate",
            "pipeline",
            f"--engine={engine}",
            "--out",
            tmp_path / engine,
            cache,
            *options,
        )
    real, local = (
        load_file(tmp_path / e / "model/head.safetensors") for e in ("provisioned", "inprocess")
    )
    assert real.keys() == local.keys()
    assert np.abs(real["meaning.shifts"]).max() > 1e-4
    for name in real:
        assert np.allclose(real[name], local[name], rtol=0, atol=1e-5), name
    metrics = json.loads((tmp_path / "provisioned/metrics.json").read_text())
    assert [entry["stage"] for entry in metrics["rounds"]] == ["pretrain"] * 2 + ["head"] * 3
    for folder in ("encoder", "model/encoder"):
        assert AutoModel.from_pretrained(tmp_path / "provisioned" / folder).config.hidden_size == 32
        assert (
            EncoderFiles(tmp_path / "provisioned" / folder).digest == metrics["encoder"]["digest"]
        )
    server = tmp_path / "provisioned/server"
    assert (server / "log.txt").is_file()
    assert (server / "job/workspace/received.jsonl").is_file()
    assert not list(server.rglob("*.key"))
    assert files_with_marker(tmp_path / "provisioned") == []


@pytest.mark.federation
def test_ctrl_c_in_the_demo_leaves_no_process_and_no_file(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        [BIN / "fedicd", "demo"],
        cwd=tmp_path,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as demo:
        assert "synthetic" in demo.stdout.readline()
        assert any("Asking" in line for line in iter(demo.stdout.readline, ""))
        assert len(c.processes_under(scratch)) >= 8
        demo.send_signal(signal.SIGINT)
        _, errors = demo.communicate(timeout=60)
    assert (demo.returncode, "Traceback" in errors) == (130, False)
    assert c.processes_under(scratch) == []
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
