"""Whole jobs with a server that forges a total or a model, and the signatures that sites give."""

import json
import shutil
from copy import deepcopy
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from fedicd.errors import JobStopped
from fedicd.models.bundle import Bundle, is_derived, read_bundle_files
from fedicd.models.signatures import SIGNATURES
from fedicd.models.training.weights import shift
from fedicd.models.verification import signers
from fedicd.protocol.replies import Masked, Signed
from fedicd.protocol.tasks import Contribute, Open, Regroup, Step
from fedicd.secagg.identity import ThrowawayAuthority, pins_of
from fedicd.server.aggregator import SiteRefusal
from tests.protocol.test_private_jobs import dp
from tests.protocol.test_refusals import changing, nudged
from tests.protocol.test_resume import LETTERS, at, counting_training, crash
from tests.scenes import fedicd, succeed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]

EVERY_SITE = "abc"


def assert_all_refuse(federation, rule, **job):
    with pytest.raises(SiteRefusal) as caught:
        federation.run(**job)
    assert caught.value.rules == dict.fromkeys(EVERY_SITE, rule)
    assert not (federation.result / "model").exists()
    assert not list(federation.folder.glob("state/sites/*/results/*/*/model"))


def last(federation, kind):
    return next(task for _, task in reversed(federation.sent) if isinstance(task, kind))


def with_one_word(bit):
    def change(total, **_):
        total[1] ^= total.dtype.type(1 << bit % (8 * total.itemsize))
        return total

    return change


FORGERIES = {
    "the lowest bit of a word": with_one_word(0),
    "the top bit of a word": with_one_word(-1),
    "an added vector": lambda total, **_: total + np.arange(len(total), dtype=total.dtype) % 3,
    "a dropped site": lambda total, upload, **_: total - upload[: len(total)],
    "a replayed total": lambda total, earlier, **_: earlier.copy(),
}


@pytest.mark.parametrize("purpose", ["update", "validation"])
@pytest.mark.parametrize("forgery", FORGERIES)
def test_every_site_refuses_a_forged_total(scene, few_notes, purpose, forgery):
    federation, totals = scene(notes=few_notes), {}

    def forge(task):
        asked = last(federation, Contribute)
        totals[asked.purpose, asked.round] = task.arrays
        if (asked.purpose, asked.round) != (purpose, 2):
            return {}
        (true,), (upload,) = task.arrays, federation.replies(Masked)[-1].arrays
        forged = FORGERIES[forgery](true.copy(), upload=upload, earlier=totals[purpose, 1][0])
        if purpose == "validation":
            # As any server can, so that the word which detects accidents still holds.
            forged[-1:] += true.sum(keepdims=True) - forged.sum(keepdims=True)
        return {"arrays": [forged]}

    federation.tamper = changing(Open, forge)
    assert_all_refuse(federation, "altered_sum", rounds=2, **LETTERS)
    for site in EVERY_SITE:
        assert "not the sum of the sites'" in federation.site_state(site).log_file.read_text()
        # Nor does it go on as if nothing had been sent.
        step = Contribute(purpose="validation" if purpose == "update" else "final", round=2)
        assert federation.ask(site, step).rule == "out_of_order"
    assert len(federation.replies(Signed)) == (3 if purpose == "update" else 6)


class Resumed:
    """A job that stopped before round 3, and what its server sent on resuming before 2 and 3."""

    def __init__(self, federation, **job):
        self.federation, self.job = federation, {"rounds": 3, **LETTERS, **job}
        crash(federation, Contribute, "update", 2, **self.job)
        self.first = self._resume_until("update", 3)
        self.second = self._resume_until("update", 3)

    def _resume_until(self, purpose, number):
        sent = []
        # The server goes on to add to the model in place.
        self.federation.tamper = changing(Regroup, lambda task: sent.append(deepcopy(task)) or {})
        crash(self.federation, Contribute, purpose, number, **self.job)
        return sent[0]

    def assert_refused(self, change):
        self.federation.restart()
        self.federation.tamper = changing(Regroup, lambda _: change)
        assert_all_refuse(self.federation, "unverified_model", **self.job)
        assert not self.federation.replies(Masked)


def test_on_resuming_every_site_refuses_any_model_but_the_sum_of_the_rounds(scene, few_notes):
    job = Resumed(scene(notes=few_notes))
    first, second = job.first, job.second
    for change in (
        nudged(second),
        nudged(second) | {"proof": None},
        {"proof": None},
        {"arrays": first.arrays},
        {"arrays": first.arrays, "proof": first.proof},
        {"arrays": first.arrays, "proof": first.proof.model_copy(update={"round": 2})},
        {"step": Step(purpose="validation", round=3)},
        {"step": Step(purpose="validation", round=3), "proof": None},
    ):
        job.assert_refused(change)
    # A site's own record is enough, as it must be once keys have been replaced.
    job.federation.restart()
    unsigned = second.proof.model_copy(update={"signatures": []})
    job.federation.tamper = changing(Regroup, lambda _: {"proof": unsigned})
    assert job.federation.run(**job.job)["resumes"]


def test_a_model_from_before_a_fresh_start_of_the_same_run_is_refused(scene, few_notes):
    """It may have learnt from a patient who has since been erased."""
    job = Resumed(scene(notes=few_notes))
    federation = job.federation
    (folder,) = (federation.scratch_sites.server_state / "checkpoints").glob("*/")
    run = json.loads(json.loads((folder / "checkpoint.json").read_text())["state"])["run"]
    shutil.rmtree(folder)
    with mock.patch("fedicd.server.checkpoint.secrets", token_hex=lambda _: run):
        crash(federation, Contribute, "update", 1, **job.job)
    job.assert_refused({name: getattr(job.second, name) for name in ("step", "arrays", "proof")})


def test_under_dp_the_server_can_neither_forge_a_model_nor_understate_its_epsilon(scene):
    job = Resumed(scene(policy="dp"), **dp(4))
    true = job.second.privacy
    lower = true.model_copy(update={"epsilon": 1.0})
    lower_proof = job.second.proof.model_copy(update={"privacy": lower})
    for change in (
        nudged(job.second),
        {"step": Step(purpose="update", round=2)},
        {"privacy": lower},
        {"privacy": lower, "proof": lower_proof},
    ):
        job.assert_refused(change)


@pytest.mark.parametrize("purpose", ["validation", "final"])
def test_no_site_scores_a_model_that_comes_with_its_task(scene, few_notes, purpose):
    """Where sites may be absent, nothing else ties the final model to a round."""
    federation, answers = scene(notes=few_notes, policy="open-data"), []

    def with_its_own(site, task):
        if getattr(task, "purpose", None) == purpose:
            size = len(federation.members[site]._stage.state.model._offset)
            own = task.model_copy(update={"arrays": [np.ones(size, np.float32)]})
            answers.append(federation.ask(site, own).rule)
            return None
        return task

    federation.tamper = with_its_own
    with pytest.raises(JobStopped, match="No reply"):
        federation.run(retries=0, **LETTERS)
    assert answers == ["unverified_model"] * 3


def test_the_last_rounds_model_is_not_kept_as_an_earlier_rounds(scene, few_notes):
    federation = scene(notes=few_notes, policy="open-data")
    change = {"round": 1, "arrays": [], "proof": None}
    federation.tamper = changing(Contribute, lambda _: change, purpose="final")
    with pytest.raises(SiteRefusal, match="bad_task"):
        federation.run(rounds=2, **LETTERS)


def test_a_site_that_missed_a_total_takes_the_model_only_on_its_peers_signatures(scene, few_notes):
    federation, tried = scene(notes=few_notes), []
    stranger = ThrowawayAuthority().issue("c")

    def try_others_first(site, task):
        if isinstance(task, Regroup) and site == "b":
            a, c = task.proof.signatures
            statement = federation.members["a"]._stage.state.checkpoint.record.verified[1]
            unpinned = stranger.sign("round", bytes.fromhex(statement))
            misused = federation.identities["c"].sign("bundle", bytes.fromhex(statement))
            for others in ([], [a], [replace(a, site="c")], [unpinned], [misused]):
                proof = task.proof.model_copy(update={"signatures": [a, *others]})
                tried.append(federation.ask(site, task.model_copy(update={"proof": proof})).rule)
            tried.append(federation.ask(site, task.model_copy(update=nudged(task))).rule)
            assert c.site == "c"
        return task

    federation.tamper = try_others_first
    at(federation, Open, "update", 1, lambda: "drop")
    with counting_training() as training:
        federation.run(**LETTERS)
    assert tried == ["unverified_model"] * 6
    assert training.call_count == 3
    assert [signer.site for signer in signers(federation.result)] == list(EVERY_SITE)


def test_a_round_that_too_few_sites_verified_is_done_again(scene, few_notes):
    federation = scene(notes=few_notes)
    for site in "bc":
        at(federation, Open, "update", 1, lambda: "drop", site)
    with counting_training() as training:
        federation.run(**LETTERS)
    assert (training.call_count, last(federation, Regroup).step.purpose) == (6, "update")


def members_file(federation, path, **others):
    pins = pins_of(list(federation.identities.values())) | others
    path.write_text(json.dumps({"sites": pins}))
    return path


def test_anyone_can_check_who_signed_the_servers_model_and_each_sites_copy(trained, tmp_path):
    members = members_file(trained, tmp_path / "members.json", d="0" * 64)
    kept = next(trained.site_state("b").results.glob("*/[0-9]*/model"))
    for folder in (trained.result, kept):
        ended = fedicd("verify", folder, "--members", members)
        assert (ended.status, ended.err.strip()) == (0, "Not signed by d.")
        assert [line.split()[2] for line in ended.out.splitlines()] == ["a,", "b,", "c,"]
    ended = fedicd("verify", kept, "--members", members_file(trained, members, c="0" * 64))
    assert (ended.status, "the key that signed as c" in ended.err) == (1, True)


def test_a_model_that_was_changed_after_it_was_signed_does_not_verify(trained, tmp_path):
    folder = shutil.copytree(trained.result / "model", tmp_path / "model")
    bundle = Bundle.from_files(read_bundle_files(folder), "")
    floats = (name for name, t in bundle.tensors.items() if t.dtype.kind == "f" and t.size)
    weights = min(name for name in floats if not is_derived(name))
    anchors = next(name for name in bundle.tensors if name.endswith("space.anchors"))
    titles = replace(bundle.catalogue, titles={"I10": "otra"})
    for change, complaint in (
        ({"tensors": bundle.tensors | {weights: bundle.tensors[weights] + 1}}, "was signed"),
        ({"decision": replace(bundle.decision, threshold=0.123)}, "was signed"),
        ({"catalogue": titles}, "was signed"),
        ({"tensors": bundle.tensors | {anchors: -bundle.tensors[anchors]}}, "its encoder gives"),
    ):
        replace(bundle, **change).write(folder, "")
        ended = fedicd("verify", folder)
        assert (ended.status, complaint in ended.err) == (1, True), ended.err
    resumed = bundle.settings.model_copy(update={"retries": 9})
    replace(bundle, settings=resumed).write(folder, "")
    succeed("verify", folder)
    (folder / SIGNATURES).unlink()
    assert "No site has signed" in fedicd("verify", folder).err


def test_a_server_whose_model_is_not_the_sites_delivers_no_signature(scene, few_notes):
    federation = scene(notes=few_notes)
    with mock.patch("fedicd.server.export.shift", lambda own, offset: shift(own, offset + 1)):
        warnings = federation.run(**LETTERS)["warnings"]
    assert sum("signed another model" in warning for warning in warnings) == 3
    assert not signers(federation.result)
