"""Whole jobs with a dishonest server, or a request that a site's policy forbids."""

import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from fedicd import FedicdError
from fedicd.digest import digest
from fedicd.job import pack_files
from fedicd.models.bundle import CATALOGUE, MANIFEST, Bundle, is_derived, read_bundle_files
from fedicd.models.training.coding import Coding
from fedicd.protocol.replies import Census, Done, Masked, Offered, Seed
from fedicd.protocol.tasks import Contribute, Finish, Open, Parcel, Reveal, Start, Upload
from fedicd.protocol.wire import cut
from fedicd.server.aggregator import Aggregator, SiteRefusal
from fedicd.settings import SplitShares
from tests.scenes import read_rows, write_encoder, write_rows

pytestmark = pytest.mark.usefixtures("quick_head")


def refused(federation, **settings):
    with pytest.raises(SiteRefusal) as caught:
        federation.run(**settings)
    assert not (federation.result / "model").exists()
    return set(caught.value.rules.values())


def changing(kind, change, site=None, **fields):
    def tamper(to, task):
        wanted = isinstance(task, kind) and all(getattr(task, k) == v for k, v in fields.items())
        return task.model_copy(update=change(task)) if wanted and site in (None, to) else task

    return tamper


def nudged(task):
    return {"arrays": [array + np.float32(1e-3) for array in task.arrays]}


@pytest.mark.parametrize(
    ("tamper", "rule"),
    [
        (
            changing(
                Upload,
                lambda t: {"roster": [*t.roster[:2], replace(t.roster[2], key=bytes(range(32)))]},
                "a",
            ),
            "untrusted_peer",
        ),
        (changing(Contribute, lambda t: {"attempt": 2}, "b", purpose="update"), "context_mismatch"),
        (
            changing(Start, lambda t: {"settings": t.settings | {"seed": 1}}, "c"),
            "context_mismatch",
        ),
        (changing(Upload, lambda t: {"roster": t.roster[:2]}), "min_sites"),
        (changing(Open, lambda t: {"arrays": [a[::-1].copy() for a in t.arrays]}), "altered_sum"),
        (
            changing(Contribute, lambda t: {"purpose": "update", "round": 1}, purpose="census"),
            "out_of_order",
        ),
        (changing(Contribute, lambda t: {"round": 1}, purpose="update", round=2), "out_of_order"),
        (
            changing(Contribute, lambda t: {"arrays": [np.ones(3)]}, purpose="validation"),
            "bad_task",
        ),
    ],
    ids=[
        "swapped key",
        "another task for one site",
        "other settings at one site",
        "roster below the minimum",
        "altered blind sum",
        "skipped census",
        "repeated round",
        "model of the wrong size",
    ],
)
def test_a_dishonest_server_is_refused(scene, tamper, rule):
    federation = scene()
    federation.tamper = tamper
    assert refused(federation, rounds=2) == {rule}


def test_the_test_patients_are_scored_only_at_the_threshold_that_was_validated(scene):
    federation = scene()
    federation.tamper = changing(
        Contribute, lambda task: {"scores": task.scores | {"threshold": 0.123}}, purpose="final"
    )
    assert refused(federation, rounds=2) == {"bad_task"}
    assert "not the one validated" in federation.site_state("a").log_file.read_text()


def test_a_missing_peer_is_refused_under_standard(scene, notes):
    federation = scene(notes=notes | {"d": notes["a"]})
    federation.sites.remove("d")
    assert refused(federation) == {"allow_absent_sites"}

    federation.restart()
    federation.tamper = changing(Upload, lambda task: {"roster": task.roster[:3]})
    assert refused(federation) == {"allow_absent_sites"}
    assert not federation.replies(Masked)


def test_even_where_sites_may_be_absent_the_roster_cannot_shrink_after_the_census(scene):
    federation = scene(policy="open-data")
    federation.tamper = changing(Upload, lambda task: {"roster": task.roster[:2]})
    assert refused(federation) == {"bad_roster"}


def test_a_replayed_offer_is_refused(scene):
    federation = scene()

    def replay(task):
        return {"roster": [*task.roster[:2], federation.replies(Offered)[2].offer]}

    federation.tamper = changing(Upload, replay, "a")
    assert refused(federation) == {"context_mismatch"}


def test_sites_from_two_runs_of_one_job_cannot_share_a_roster(scene):
    federation, runs = scene(), []
    for _ in range(2):
        federation.restart()
        sums = Aggregator(federation, federation.job().settings, mock.MagicMock())
        sums.unanimous(dict(sums.replies(federation.job().start(federation.sites))))
        sums.blind(Contribute(purpose="census"), Census)
        runs.append([federation.ask(site, Contribute(purpose="labels")).offer for site in "abc"])
    assert federation.ask("a", Upload(roster=[runs[1][0], *runs[0][1:]])).rule == "context_mismatch"


def test_after_a_job_nothing_is_revealed_or_scored_again(scene):
    federation = scene()
    federation.run()
    seeds = len(federation.replies(Seed))
    for site, task in list(federation.sent):
        if isinstance(task, Finish | Parcel):
            assert isinstance(federation.ask(site, task), Done)
        else:
            assert federation.ask(site, task).rule == "out_of_order"
    assert len(federation.replies(Seed)) == seeds == 3


def test_a_second_reveal_and_a_new_attempt_after_it_are_refused(scene):
    federation, answers = scene(), []

    def ask_again(site, task):
        if isinstance(task, Contribute) and task.purpose == "validation":
            earlier = [sent for to, sent in federation.sent if to == site]
            update, _, reveal, total = earlier[-4:]
            assert isinstance(reveal, Reveal)
            for repeat in (reveal, total, update.model_copy(update={"attempt": 2})):
                answers.append(federation.ask(site, repeat).rule)
        return task

    federation.tamper = ask_again
    federation.run()
    assert answers == ["out_of_order"] * 9


def test_no_site_can_be_given_a_model_of_its_own_to_evaluate(scene):
    federation = scene()
    job = {"encoder": "tiny", "head": "attention", "tune": "lora", "labels": {"level": "letter"}}
    scores = federation.run(**job, local_steps=2)["test"]
    files = read_bundle_files(federation.result / "model")
    bundle = Bundle.from_files(files, "the model")

    def evaluating(at_a):
        other = scene()
        other.tamper = changing(Start, lambda _: {"arrays": cut(pack_files(at_a))}, "a")
        return other

    evaluate = {"stage": "evaluate", "model": "coder", "model_files": files}
    muted = {name: t * (not is_derived(name)) for name, t in bundle.tensors.items()}
    assert not muted["space.anchors"].any()
    assert evaluating(replace(bundle, tensors=muted).to_files()).run(**evaluate)["test"] == scores

    catalogue = json.loads(files[CATALOGUE])
    catalogue["terms"] = dict(reversed(catalogue["terms"].items()))
    reordered, manifest = json.dumps(catalogue).encode(), json.loads(files[MANIFEST])
    manifest["digests"][CATALOGUE] = digest(reordered).hex()
    at_a = files | {CATALOGUE: reordered, MANIFEST: json.dumps(manifest).encode()}
    assert refused(evaluating(at_a), **evaluate) == {"context_mismatch"}


def test_sites_with_different_copies_of_the_encoder_do_not_train(tmp_path, scene, notes):
    federation = scene()
    link = federation.site_state("b").encoders.path("tiny")
    link.unlink()
    link.symlink_to(write_encoder(tmp_path / "other", "bert", notes, seed=1).folder)
    with pytest.raises(FedicdError, match="disagree"):
        federation.run(encoder="tiny")
    offers = [federation.ask(site, Contribute(purpose="census")).offer for site in "abc"]
    assert federation.ask("a", Upload(roster=offers)).rule == "context_mismatch"


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"min_sites": 2}, "bad_settings"),
        ({"split": {"test": 0}}, "bad_settings"),
        ({"dataset": "/etc/passwd"}, "bad_settings"),
        ({"dataset": "{$HOME}"}, "bad_settings"),
        ({"name": "../../escape"}, "bad_settings"),
        ({"stage": "evaluate", "model": "../b"}, "bad_settings"),
        ({"encoder": "../../encoders"}, "bad_settings"),
        ({"dataset": "other"}, "dataset"),
        ({"encoder": "someone/model"}, "encoders"),
        ({"stage": "evaluate", "model": "absent"}, "model"),
    ],
)
def test_a_site_checks_settings_itself(scene, settings, rule):
    federation = scene()
    federation.tamper = changing(Start, lambda task: {"settings": task.settings | settings})
    assert refused(federation) == {rule}


def test_another_version_gets_a_clear_refusal(scene):
    federation = scene()
    packet = federation.job().start(federation.sites).pack() | {"version": "fedicd 9 protocol 9"}
    assert '"rule":"version"' in federation.members["a"].answer(packet)["header"]


@pytest.mark.parametrize("during", ["model.Model", "scorer.Scorer.head_logits"])
def test_running_out_of_memory_is_named_whenever_and_however_it_happens(scene, during):
    error = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")
    with mock.patch(f"fedicd.models.{during}", side_effect=error):
        assert refused(scene(), retries=0, labels={"level": "letter"}) == {"device_memory"}


def test_an_empty_label_set_is_refused(scene):
    assert refused(scene(), labels={"min_share": 1}) == {"empty_label_set"}


def test_too_few_validation_patients_are_refused(scene):
    assert refused(scene(split=SplitShares(validation=0.001))) == {"min_support"}


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_a_site_that_would_be_most_of_any_sum_refuses(tmp_path, scene, notes, split):
    many = [
        {"id": n, "patient": n, "text": "x", "codes": ["I10"], "split": split} for n in range(2000)
    ]
    large = write_rows(tmp_path / "a.jsonl", read_rows(notes["a"]) + many)
    assert refused(scene(notes=notes | {"a": large})) == {"max_share"}


def test_a_silent_site_fails_the_job_by_name(scene):
    federation = scene()
    federation.tamper = lambda site, task: (
        None if site == "b" and isinstance(task, Reveal) else task
    )
    with pytest.raises(FedicdError, match="No reply from b"):
        federation.run()


def test_every_site_refuses_a_pooled_table_in_which_any_part_is_under_its_floor(scene, monkeypatch):
    count = Coding.count

    def with_a_rare_phrase(*arguments):
        table = count(*arguments)
        keys, counts = np.append(np.uint64(1 << 20), table["keys"]), np.append(1, table["counts"])
        return {"keys": keys, "counts": counts}

    monkeypatch.setattr(Coding, "count", with_a_rare_phrase)
    with pytest.raises(SiteRefusal) as stopped:
        scene().run(head="mention")
    assert stopped.value.rules == dict.fromkeys("abc", "unapproved_release")
