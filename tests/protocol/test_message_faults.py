"""Real sites and the real server, whose messages are dropped, delayed, duplicated or corrupted."""

import itertools
import shutil
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedicd import FedicdError
from fedicd.icd.catalogue import Catalogue
from fedicd.languages.rules import builtin_rules
from fedicd.models.verification import signers
from fedicd.secagg.identity import Trust
from fedicd.server.aggregator import SiteRefusal
from fedicd.site.budget.statement import statement
from fedicd.site.stage import Stage
from tests.protocol import arithmetic
from tests.protocol.arithmetic import TRAINING_NOTES
from tests.protocol.test_private_jobs import with_policy
from tests.protocol.unreliable import FAULTS, Network
from tests.scenes import read_rows, write_rows

pytestmark = pytest.mark.slow

EPSILON = 4
_NO_TITLES = Catalogue(
    {}, {}, languages={"neutral": builtin_rules("neutral")}, note_languages=["neutral"]
)
TASKS = (
    *("start", "regroup", "parcel", "contribute", "upload", "next_piece", "reveal", "open"),
    "finish",
)
REPLIES = (
    *("accepted", "offer", "masked_vector", "seed", "sealed_seeds", "signature", "done"),
    *("census", "label_list", "word_count", "round_scores", "final_scores"),
)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    for module in ("secagg.masks", "protocol.wire", "server.aggregator"):
        monkeypatch.setattr(f"fedicd.{module}.CHUNK_BYTES", arithmetic.CHUNK_BYTES)
    # For speed alone. None of these has a part in the protocol.
    for name in (
        "gc.collect",
        "fedicd.site.audit.AuditLog.append",
        "fedicd.site.session.notice_changes",
        "fedicd.site.session.record_start",
        "fedicd.site.progress.Progress.attach",
        "fedicd.site.sums.final._keep_result",
    ):
        monkeypatch.setattr(name, lambda *_, **__: None)
    monkeypatch.setattr("fedicd.secagg.masks._COUNT_PIECE_CHUNKS", 15)
    monkeypatch.setattr("fedicd.site.stage.available_cores", lambda: 1)
    monkeypatch.setattr("fedicd.server.aggregator.available_cores", lambda: 1)
    monkeypatch.setattr("fedicd.site.sums.group_names._CAPACITY", 1)
    monkeypatch.setattr("fedicd.job.Catalogue.of", lambda *_: _NO_TITLES)
    # All sites would verify the same offer against the same pins, with the same result.
    verified, verify = set(), Trust._check_signature

    def verify_once(trust, offer, now):
        if offer not in verified:
            verify(trust, offer, now)
            verified.add(offer)

    monkeypatch.setattr(Trust, "_check_signature", verify_once)


class Trial:
    """One job, run again and again on the same new federation."""

    def __init__(self, federation, monkeypatch, *, private, may_be_absent=False, rounds=2):
        self.sizes = {site: TRAINING_NOTES[site] for site in federation.sites}
        for site in self.sizes if may_be_absent else ():
            with_policy(federation, site, "allow_absent_sites: false", "allow_absent_sites: true")
        # Each trial would otherwise write a request and its approval at every site.
        for site in self.sizes:
            with_policy(federation, site, "approval: changed_jobs", "approval: none")
        self.federation, self.private, self.may_be_absent = federation, private, may_be_absent
        self.job = arithmetic.JOB | {"rounds": rounds}
        self.job |= {"dp": {"epsilon": EPSILON, "evaluations": rounds}} if private else {}
        self.state = federation.folder / "state"
        self.new = shutil.copytree(self.state, federation.folder / "new", symlinks=True)
        self.computed, contribute = Counter(), Stage.contribute

        def counted(stage, row, task):
            self.computed[stage.state.name, f"{row.purpose} {row.round}"] += 1
            return contribute(stage, row, task)

        monkeypatch.setattr(Stage, "contribute", counted)

    def run(self, **faults):
        """How it ended, and the network. Whatever a failure left, the job resumes from it."""
        shutil.rmtree(self.state)
        shutil.copytree(self.new, self.state, symlinks=True)
        self.computed.clear()
        networks, end = [], "finished"
        try:
            self._submit(networks, **faults)
        except FedicdError:
            try:
                end = "resumed"
                self._submit(networks)
            except SiteRefusal as refusal:
                assert (self.private, set(refusal.rules.values())) == (True, {"job_budget"})  # noqa: PT017
                end = "out of budget"
        if end != "out of budget":
            self._check_model()
        self._check_reveals([reveal for network in networks for reveal in network.revealed])
        return end, networks[0]

    def _submit(self, networks, **faults):
        shutil.rmtree(self.federation.result, ignore_errors=True)
        for member in self.federation.members.values():
            # As the end of its process would.
            if member._spending:
                member._spending.release()
        self.federation.restart()
        networks.append(Network(self.federation.members, **faults))
        self.federation.run(networks[-1], **self.job)

    def _check_model(self):
        metrics, models = self.federation.metrics, [np.zeros(arithmetic.SIZE, np.float32)]
        assert [entry["round"] for entry in metrics["rounds"]] == [1, 2][: self.job["rounds"]]
        for entry in metrics["rounds"]:
            number, absent = entry["round"], entry.get("absent", ())
            sizes = [notes for site, notes in self.sizes.items() if site not in absent]
            assert len(absent) <= self.may_be_absent
            moves = [arithmetic.movement(notes, number, models[-1]) for notes in sizes]
            lost = any(f"Round {number} changed nothing" in w for w in metrics["warnings"])
            assert self.private or not lost
            models.append(models[-1] + (not lost) * np.average(moves, axis=0, weights=sizes))
            if not self.private:
                assert entry["validation"]["loss"] == pytest.approx(models[-1][0], abs=1e-4)
                assert entry["validation"]["map"] in self._possible_rosters()
        assert self.private or metrics["test"]["micro_f1"] == 1
        if metrics["test"]:
            assert len(signers(self.federation.result)) >= len(self.sizes) - self.may_be_absent
        model = load_file(self.federation.result / "model/head.safetensors")["values"]
        assert np.abs(model - models[metrics["best_round"]]).max() < 1e-6

    def _possible_rosters(self):
        """By their training notes."""
        everyone = sum(self.sizes.values())
        absent = self.sizes.values() if self.may_be_absent else ()
        return {everyone, *(everyone - notes for notes in absent)}

    def _check_reveals(self, reveals):
        # A relay has no seed to reveal.
        secrets = [secret for _, _, secret in reveals if '"sealed":""' not in secret]
        assert len(set(secrets)) == len(secrets)
        revealed = Counter((site, step) for site, step, _ in reveals)
        assert not revealed - self.computed
        for site in self.sizes:
            site_state = self.federation.site_state(site)
            log = site_state.log_file
            assert not log.exists() or "site_error" not in log.read_text()
            if self.private:
                self._check_ledger(
                    site_state, {s: n for (by, s), n in revealed.items() if by == site}
                )

    def _check_ledger(self, site_state, revealed):
        spent = statement(site_state.ledger(), site_state.policy().dp)
        noised = Counter({s: n for s, n in revealed.items() if s not in ("census 0", "labels 0")})
        assert not noised - Counter(charge.step for charge in spent.charges)
        assert spent.epsilon <= EPSILON


def single_faults(trial, first=None):
    """Each fault on each message to and from one site, or on each that `first` adds to them."""
    first = first or {}
    carried = trial.run(planned=first)[1].carried
    met = set()
    for direction in ("task", "reply"):
        kinds = carried[direction, "b"]
        # Regrouping ends with the census, and the census with the first `open` after it.
        start = carried["task", "b"].index("regroup") - 1 if first else 0
        end = carried["task", "b"].index("open", start) + 1 if first else len(kinds)
        for number in range(start, end):
            # A parcel that follows a parcel is the same message, with other numbers.
            if carried["task", "b"][number - 1 : number + 1] == ["parcel", "parcel"]:
                continue
            for fault in FAULTS:
                planned = first | {(direction, "b", number): fault}
                ended, network = trial.run(seed=number, planned=planned)
                # Damage that no digest covers stops the job, which then resumes.
                assert ended == "finished" or fault == "corrupt" or trial.private, planned
                met |= network.faults.keys()
    return met


def lost_at(trial, site, numbers):
    """How the job ends if one of these messages to or from the site is lost, or comes twice."""
    cases = itertools.product(("task", "reply"), numbers, ("drop", "duplicate"))
    return {trial.run(seed=n, planned={(way, site, n): fault})[0] for way, n, fault in cases}


def test_a_fault_as_the_first_site_deals_the_key_costs_no_training_and_no_budget(
    arithmetic_scene, monkeypatch
):
    trial = Trial(arithmetic_scene("abc"), monkeypatch, private=True, rounds=1)
    kinds = trial.run()[1].carried["task", "a"]
    dealing = kinds.index("next_piece") - 2
    assert kinds[dealing : dealing + 2] == ["upload"] * 2
    assert lost_at(trial, "a", [dealing, dealing + 1]) == {"finished"}
    assert trial.computed["a", "update 1"] == 1


@pytest.mark.long
def test_a_fault_in_the_relay_of_word_lists_ends_in_the_right_model(arithmetic_scene, monkeypatch):
    federation = arithmetic_scene("abc")
    for site in federation.sites:
        path = federation.site_state(site).config().datasets["default"].notes
        write_rows(path, [row | {"text": f"{row['text']} xarelto"} for row in read_rows(path)])
    trial = Trial(federation, monkeypatch, private=False, rounds=1)
    parcel = trial.run()[1].carried["task", "b"].index("parcel")
    assert trial.computed["b", "words 3"]
    assert lost_at(trial, "b", range(parcel - 2, parcel + 2)) == {"finished"}


def every(tasks, replies):
    kinds = [("task", kind) for kind in tasks] + [("reply", kind) for kind in replies]
    return {(fault, *kind) for fault in FAULTS for kind in kinds}


@pytest.mark.parametrize("private", [False, pytest.param(True, marks=pytest.mark.long)])
def test_any_one_fault_on_any_message_ends_in_the_right_model(
    arithmetic_scene, monkeypatch, private
):
    trial = Trial(arithmetic_scene("abc"), monkeypatch, private=private, rounds=1)
    met = single_faults(trial)
    # Only another fault leads to a regrouping: here another site's loss of the round's total.
    tasks = trial.run()[1].carried["task", "a"]
    met |= single_faults(
        trial, {("task", "a", tasks.index("parcel", tasks.index("next_piece"))): "drop"}
    )
    assert met >= every(TASKS, set(REPLIES) - ({"word_count"} if private else set()))


def mixtures(trial, seeds):
    faults, ends = Counter(), Counter()
    for seed in seeds:
        end, network = trial.run(seed=seed, rate=(0.003, 0.006, 0.012)[seed % 3])
        ends["recovered" if end == "finished" and network.faults else end] += 1
        if end != "out of budget":
            rounds = trial.federation.metrics["rounds"]
            ends["with a site absent"] += any("absent" in entry for entry in rounds)
        faults += network.faults
    print(dict(ends), faults.total())
    return faults, ends


KINDS_OF_JOB = pytest.mark.parametrize(
    ("private", "absent"),
    [(False, False), (False, True), (True, False), (True, True)],
    ids=["every site needed", "one may be absent", "DP", "DP and one may be absent"],
)


@KINDS_OF_JOB
def test_mixtures_of_faults_end_in_the_right_model(arithmetic_scene, monkeypatch, private, absent):
    trial = Trial(arithmetic_scene(), monkeypatch, private=private, may_be_absent=absent)
    first = 13 * (2 * private + absent)
    _, ends = mixtures(trial, range(first, first + 13))
    assert ends["recovered"] > ends["finished"]


@pytest.mark.long
@KINDS_OF_JOB
def test_a_thousand_mixtures_end_in_the_right_model(arithmetic_scene, monkeypatch, private, absent):
    trial = Trial(arithmetic_scene(), monkeypatch, private=private, may_be_absent=absent)
    first = 250 * (2 * private + absent)
    faults, ends = mixtures(trial, range(first, first + 250))
    assert {fault for fault, _, _ in faults} == set(FAULTS)
    assert {kind for _, _, kind in faults} | ({"word_count"} if private else set()) >= {
        *TASKS,
        *REPLIES,
    }
    assert ends["recovered"] > max(ends["resumed"], ends["finished"], ends["out of budget"])
    assert ends["resumed"] > 0
    assert bool(ends["with a site absent"]) == absent
