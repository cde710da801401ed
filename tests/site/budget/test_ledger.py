import contextlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedicd import InputError
from fedicd.protocol.refusals import Refused
from fedicd.site.budget.ledger import Ledger, compose
from fedicd.site.budget.statement import statement
from tests.accounting import independent_epsilon
from tests.site.budget import ledger_child
from tests.site.budget.ledger_child import KEY, POLICY, charge_and_release, cost


@pytest.fixture
def ledger(tmp_path):
    made = Ledger(tmp_path, KEY)
    made.create()
    return made


def child(mode, folder, **options):
    return subprocess.Popen([sys.executable, ledger_child.__file__, mode, folder], **options)


def released(folder):
    return (folder / "released").stat().st_size


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sets(st.integers(0, 5), min_size=1), st.floats(0.2, 9)), min_size=1))
def test_each_patient_composes_their_own_charges_and_no_others(tmp_path, releases):
    ledger = Ledger(tmp_path, KEY)
    costs = [cost(ledger, patients, noise) for patients, noise in releases]
    spent = compose(costs, 1e-6)
    for patient in set().union(*(patients for patients, _ in releases)):
        own = [c for (_, c), (who, _) in zip(costs, releases, strict=True) if patient in who]
        assert spent.by(ledger.hashes([str(patient)])) == pytest.approx([independent_epsilon(own)])


@pytest.mark.parametrize(("mode", "fewest"), [("kill", 50), ("fill", 20)])
def test_a_crash_or_a_full_disk_at_any_point_never_records_less_than_was_released(
    tmp_path, mode, fewest
):
    assert child(mode, tmp_path).wait() == 0
    folders, outcomes = list(tmp_path.iterdir()), set()
    assert len(folders) > fewest
    for folder in folders:
        recorded = len(Ledger(folder, KEY).spending())
        outcomes.add((recorded, released(folder)))
        charge_and_release(folder, [2, 3], 50)
        assert len(Ledger(folder, KEY).spending()) == recorded + 1
    assert outcomes == {(1, 1), (2, 2)} | ({(2, 1)} if mode == "kill" else set())


def test_a_write_off_that_dies_at_any_point_frees_no_budget_and_can_be_run_again(tmp_path):
    assert child("write-off", tmp_path).wait() == 0
    folders = list(tmp_path.iterdir())
    assert len(folders) > 25
    for folder in folders:
        with pytest.raises((InputError, Refused)):
            charge_and_release(folder, [1], 50)
        with contextlib.suppress(InputError):
            Ledger(folder, KEY).write_off(["1"], "patient")
        with pytest.raises(Refused, match="budget"):
            charge_and_release(folder, [1], 50)
        charge_and_release(folder, [2], 50)


def test_racing_processes_spend_the_budget_once(ledger, tmp_path):
    racers = [child("race", tmp_path) for _ in range(4)]
    assert [racer.wait() for racer in racers] == [0] * 4
    charges = [charge for _, charge in ledger.spending()]
    assert len(charges) == released(tmp_path)
    one_more = [*charges, charges[0]]
    assert independent_epsilon(charges, orders=[4]) <= 8 < independent_epsilon(one_more)


def test_a_reservation_dies_with_its_process_and_its_charges_do_not(ledger, tmp_path):
    with child("reserve", tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"reserved\n"
        with pytest.raises(Refused, match="budget"):
            charge_and_release(tmp_path, [1], 1)
        charge_and_release(tmp_path, [2], 1)
        job.kill()
    charge_and_release(tmp_path, [1], 1)
    assert [charge.noise for _, charge in ledger.spending()] == [5, 1, 1]


def change(name, edit):
    return lambda folder: (folder / name).write_bytes(edit((folder / name).read_bytes()))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "ledger.jsonl").unlink(),
        lambda folder: (folder / "ledger.seal.json").unlink(),
        lambda folder: [path.unlink() for path in folder.glob("ledger*")],
        lambda folder: Ledger(folder, b"another key").create(),
        change("ledger.jsonl", lambda text: b""),
        change("ledger.jsonl", lambda text: b"".join(text.splitlines(True)[:-1])),
        change("ledger.jsonl", lambda text: text[:-1]),
        change("ledger.jsonl", lambda text: text.replace(b"[0.25,", b"[0.15,")),
        change("ledger.jsonl", lambda text: text + b"{}\n"),
        change("ledger.seal.json", lambda text: text[:-9]),
        change("ledger.seal.json", lambda text: text.replace(b'"format": 1', b'"format": 2')),
    ],
)
def test_a_damaged_or_missing_ledger_takes_no_charge_and_is_left_as_found(ledger, tmp_path, damage):
    charge_and_release(tmp_path, [1], 2)
    damage(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("ledger.*json*")}
    with pytest.raises(InputError, match="never starts again from zero"):
        charge_and_release(tmp_path, [1], 2)
    assert {path: path.read_bytes() for path in tmp_path.glob("ledger.*json*")} == before


def test_a_release_without_dp_is_unbounded_and_ends_the_budget_where_dp_is_required(ledger):
    optional = POLICY.model_copy(update={"required": False})
    with pytest.raises(Refused, match="budget"):
        ledger.record([cost(ledger, [1], None)], POLICY)
    ledger.record([cost(ledger, [1], None)], optional)
    ledger.record([cost(ledger, [1, 2], 1)], optional)
    with pytest.raises(Refused, match="budget"):
        ledger.record([cost(ledger, [1], 100)], POLICY)
    stated = statement(ledger, POLICY)
    assert [(group.epsilon, group.patients) for group in stated.groups] == [(None, 1), (5.2225, 1)]
    assert "unbounded for 1 patient" in stated.headline()


def test_a_run_covers_the_patients_whom_it_charged_or_reserved_for(ledger):
    cohort, charge = cost(ledger, [4, 5], 9)
    other_run = cohort, charge.model_copy(update={"run": 32 * "1"})
    own = [cost(ledger, [1, 2], 9), cost(ledger, [2, 3], 9, reserved=True, holder="gone")]
    ledger.record([*own, other_run], POLICY)
    assert ledger.covered(32 * "0", "train", iter("1346")) == ({"1", "3"}, 3)
    assert ledger.covered(32 * "2", "train", "1") == (set(), 0)
    assert ledger.covered(32 * "0", "test", "1") == (set(), 0)
