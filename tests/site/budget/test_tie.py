"""The ledger and the audit log, each put back without the other."""

import json

import numpy as np
import pytest

from fedicd import InputError
from fedicd.deploy.sites import create_site_state
from fedicd.digest import digest
from fedicd.protocol import replies
from fedicd.protocol.refusals import Refused
from fedicd.settings import SplitShares
from fedicd.site.budget.statement import statement
from fedicd.site.gate import Gate
from fedicd.site.policy import find_policy
from fedicd.site.state_folder import SiteConfig
from tests.scenes import write_rows
from tests.site.budget.ledger_child import POLICY, cost

LEDGER, LOG = ("ledger.jsonl", "ledger.seal.json"), ("audit.jsonl",)
MASKED = replies.Masked(arrays=[np.arange(4, dtype=np.uint32)])
LACKS, OLDER_LOG = "lacks spending that the audit log shows", "older than the ledger"


@pytest.fixture
def site_state(tmp_path):
    rows = [{"id": n, "patient": n, "text": "Fiebre.", "codes": ["R50.9"]} for n in "123"]
    datasets = {"default": write_rows(tmp_path / "notes.jsonl", rows)}
    config = SiteConfig(datasets=datasets, split=SplitShares())
    return create_site_state(tmp_path / "state", config, find_policy("dp"), bytes(32))


def charge(site_state, patients="1", policy=POLICY):
    ledger = site_state.ledger()
    ledger.record([cost(ledger, (f"patient:{p}" for p in patients), 9)], policy)


def release(site_state, patients="1", policy=POLICY):
    charge(site_state, patients, policy)
    gate = Gate(5, site_state.audit, "job")
    assert gate.release(gate.expect(MASKED, "update 1"))["header"] == MASKED.model_dump_json()


def refuse(site_state):
    Gate(5, site_state.audit, "job").refuse("ledger")


def backup(site_state, names):
    """Calling the result puts the files back."""
    files = {site_state.folder / name: (site_state.folder / name).read_bytes() for name in names}
    return lambda: [path.write_bytes(content) for path, content in files.items()]


def assert_stopped(site_state, problem):
    """Also after a refusal, whose entry must not make the two agree again."""
    for _ in range(2):
        with pytest.raises(InputError, match=f"{problem}.*backup.*--write-off"):
            charge(site_state)
        with pytest.raises(InputError, match=problem):
            statement(site_state.ledger(), POLICY)
        refuse(site_state)


@pytest.mark.parametrize("before", [0, 2])
@pytest.mark.parametrize("damage", [b"", b'{"format":2,"wh', 3000 * b"torn\n"], ids=len)
def test_an_older_ledger_stops_the_site_until_the_latest_is_restored(site_state, before, damage):
    for _ in range(before):
        release(site_state)
    older = backup(site_state, LEDGER)
    release(site_state)
    latest = backup(site_state, LEDGER)
    site_state.audit.path.write_bytes(site_state.audit.path.read_bytes() + damage)
    older()
    assert_stopped(site_state, LACKS)
    latest()
    release(site_state)
    assert len(site_state.ledger().spending()) == before + 2


def test_a_longer_ledger_from_another_copy_of_the_site_is_no_substitute(site_state):
    start = backup(site_state, LEDGER + LOG)
    for _ in range(3):
        charge(site_state, "2")
    other = backup(site_state, LEDGER)
    start()
    release(site_state)
    other()
    assert_stopped(site_state, LACKS)


@pytest.mark.parametrize("loss", ["older", "emptied"])
def test_losing_the_log_too_does_not_hide_an_older_ledger(site_state, loss):
    release(site_state)
    older_log = backup(site_state, LOG)
    release(site_state)
    release(site_state)
    older = backup(site_state, LEDGER)
    release(site_state)
    older()
    older_log() if loss == "older" else site_state.audit.path.write_bytes(b"")
    assert_stopped(site_state, OLDER_LOG)


def test_an_older_seal_as_after_a_power_cut_stops_nothing_and_hides_nothing(site_state):
    release(site_state)
    older, older_seal = backup(site_state, LEDGER), backup(site_state, LEDGER[1:])
    release(site_state)
    older_seal()
    refuse(site_state)
    assert len(site_state.ledger().spending()) == 2
    older()
    assert_stopped(site_state, LACKS)


@pytest.mark.parametrize("name", [*LEDGER, "split.key"])
def test_refusals_are_logged_while_a_file_is_damaged_and_do_not_spoil_its_backup(site_state, name):
    whole = backup(site_state, [name])
    (site_state.folder / name).write_bytes(b"damaged\n")
    refuse(site_state)
    whole()
    release(site_state)
    assert [entry.rule for _, entry, _ in site_state.audit.read()] == ["ledger", None]


@pytest.mark.parametrize("required", [True, False])
@pytest.mark.parametrize("lost", ["ledger", "log"])
def test_a_write_off_ends_every_known_patients_budget_and_lets_new_ones_in(
    site_state, lost, required
):
    policy = POLICY.model_copy(update={"required": required})
    release(site_state, "9")
    older = backup(site_state, LEDGER)
    release(site_state, "1")
    older() if lost == "ledger" else site_state.audit.path.unlink()
    before = backup(site_state, LEDGER)

    assert site_state.write_off() == 4
    for patient in "1239":
        with pytest.raises(Refused, match="budget"):
            charge(site_state, patient, policy)
    release(site_state, "4", policy)
    assert "4 patients, who were written off" in statement(site_state.ledger(), policy).headline()
    log = list(site_state.audit.read())
    assert (log[-2][1].kind, all(follows for _, _, follows in log)) == ("write_off", True)
    before()
    assert_stopped(site_state, LACKS)


def test_a_log_that_cannot_be_read_vouches_for_nothing(site_state):
    site_state.audit.path.unlink()
    site_state.audit.path.mkdir()
    with pytest.raises(InputError, match=r"audit\.jsonl cannot be read"):
        charge(site_state)


def test_a_sound_ledger_is_not_written_off(site_state):
    release(site_state)
    with pytest.raises(InputError, match="nothing to write off"):
        site_state.write_off()
    assert len(site_state.ledger().spending()) == 1


def unmarked_job(site_state, charged, logged):
    """As before the log had marks: entries of format 1, and jobs that may share an id."""
    ledger, optional = site_state.ledger(), POLICY.model_copy(update={"required": False})
    for step in charged:
        cohort, line = cost(ledger, [1], None if step == "census 0" else 9)
        ledger.record([(cohort, line.model_copy(update={"step": step}))], optional)
    lines = site_state.audit.path.read_text().splitlines()
    for kind, step in [("accepted", "start"), *(("masked_vector", step) for step in logged)]:
        entry = {"format": 1, "when": "2026-01-01T00:00:00Z", "job": "job", "kind": kind}
        entry |= {"step": step, "size": 8, "digest": "00", "rule": None}
        lines.append(json.dumps(entry | {"previous": digest("".join(lines[-1:])).hex()}))
    site_state.audit.path.write_text("".join(f"{line}\n" for line in lines))


@pytest.mark.parametrize("charged", [["update 1", "update 2"], ["census 0"]])
def test_a_log_without_marks_shows_an_older_ledger_by_its_rounds(site_state, charged):
    # An upload can come in pieces, and under DP a census or an unscored validation is free.
    logged = ["census 0", "update 1", "update 1", "validation 1", "update 2", "final 2"]
    unmarked_job(site_state, charged, logged)
    older = backup(site_state, LEDGER)
    unmarked_job(site_state, charged, logged)
    latest = backup(site_state, LEDGER)
    older()
    assert_stopped(site_state, LACKS)
    latest()
    release(site_state)
    assert all(follows for _, _, follows in site_state.audit.read())
