"""A thousand seeded schedules of dropped, delayed, duplicated and corrupted messages."""

import functools
import shutil
from collections import Counter

import numpy as np
import pytest
import yaml

from fedicd import FedicdError
from fedicd.secagg.identity import Trust
from tests.protocol import unreliable as u
from tests.protocol.test_private_jobs import with_policy
from tests.scenes import read_rows, write_rows

pytestmark = pytest.mark.slow

SCHEDULES = 500
NOTES = {"a": 6, "b": 8, "c": 11, "d": 15}
TASKS = ("start", "regroup", "parcel", "contribute", "upload", "next_piece", "reveal", "open")
REPLIES = ("accepted", "offer", "masked_vector", "seed", "sealed_seeds", "census", "round_scores")


@pytest.fixture
def federation(scene, notes, tmp_path, monkeypatch):
    rows = [
        row | {"patient": str(number), "split": "train"}
        for number, row in enumerate(read_rows(notes["a"]))
    ]
    for module in ("secagg.masks", "protocol.wire", "server.aggregator"):
        monkeypatch.setattr(f"fedicd.{module}.CHUNK_BYTES", u.CHUNK_BYTES)
    monkeypatch.setattr("fedicd.site.session._steps_for", lambda _: u.ArithmeticSteps)
    # For speed alone. None of these has a part in the protocol.
    for name in (
        "os.fsync",
        "gc.collect",
        "fedicd.site.audit.AuditLog.append",
        "fedicd.site.budget.ledger.Ledger.record",
        "fedicd.site.progress.Progress.attach",
    ):
        monkeypatch.setattr(name, lambda *_, **__: None)
    monkeypatch.setattr("fedicd.site.steps.available_cores", lambda: 1)
    monkeypatch.setattr("fedicd.server.aggregator.available_cores", lambda: 1)
    monkeypatch.setattr("yaml.load", functools.cache(yaml.load))
    # All sites would verify the same offer against the same pins, with the same result.
    verified, verify = set(), Trust._check_signature

    def verify_once(trust, offer, now):
        if offer not in verified:
            verify(trust, offer, now)
            verified.add(offer)

    monkeypatch.setattr(Trust, "_check_signature", verify_once)
    return scene(notes={s: write_rows(tmp_path / s, rows[:count]) for s, count in NOTES.items()})


def assert_right(model, history, fewest):
    expected = np.zeros(u.SIZE)
    assert [entry["round"] for entry in history] == [1, 2]
    for entry in history:
        roster = sorted(set(u.SITES) - set(entry.get("absent", ())))
        assert len(roster) >= fewest
        moves = [u.movement(site, entry["round"], expected) for site in roster]
        expected = expected + np.average(moves, axis=0, weights=[NOTES[site] for site in roster])
        assert entry["validation"]["loss"] == pytest.approx(expected[0], abs=1e-4)
        assert int(entry["validation"]["map"]).bit_count() >= fewest
    assert np.abs(model - expected).max() < 1e-6


@pytest.mark.parametrize("fewest", [4, 3], ids=["every site needed", "one may be absent"])
def test_each_schedule_ends_in_the_right_average_or_a_clean_failure(federation, tmp_path, fewest):
    for site in u.SITES if fewest == 3 else ():
        with_policy(federation, site, "allow_absent_sites: false", "allow_absent_sites: true")
    job, faults, ends = federation.job(rounds=2), Counter(), Counter()
    folder = tmp_path / "server"
    for seed in range(fewest * SCHEDULES, (fewest + 1) * SCHEDULES):
        folder.mkdir()
        network = u.Network(federation, seed, rate=(0.005, 0.01, 0.02)[seed % 3])
        try:
            model, history = u.run(job, network, folder)
        except FedicdError:
            ends["failed"] += 1
            # Clean: whatever it left behind, the same job resumes to the right model.
            assert len(set(network.seeds)) == len(network.seeds)
            model, history = u.run(job, u.Network(federation, seed, rate=0), folder)
        else:
            ends["recovered" if network.faults else "untroubled"] += 1
        ends["with a site absent"] += any("absent" in entry for entry in history)
        assert_right(model, history, fewest)
        assert len(set(network.seeds)) == len(network.seeds)
        faults += network.faults
        shutil.rmtree(folder)
    print(dict(ends), faults.total())

    steps = [("task", kind) for kind in TASKS] + [("reply", kind) for kind in (*REPLIES, "done")]
    assert {(fault, *step) for fault in u.FAULTS for step in steps} <= faults.keys()
    assert ends["recovered"] > max(ends["failed"], ends["untroubled"])
    assert ends["failed"] > 0
    assert bool(ends["with a site absent"]) == (fewest == 3)
    assert not any("site_error" in federation.site_state(s).log_file.read_text() for s in u.SITES)
