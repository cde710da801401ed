"""Processes for the ledger's tests to kill, starve and race."""

import itertools
import os
import resource
import signal
import sys
from pathlib import Path

from fedicd.dp.renyi import ORDERS
from fedicd.protocol.refusals import Refused
from fedicd.site.audit import AUDIT_FILE, AuditLog
from fedicd.site.budget.ledger import Ledger
from fedicd.site.budget.ledger_file import Charge, Cohort, now
from fedicd.site.policy import DpPolicy

KEY = bytes(32)
POLICY = DpPolicy(required=True, epsilon=8, job_epsilon=None, delta=1e-6, unit="patient")
WRITERS = ("/ledger_file.py", "/audit.py", "/files.py", "_child.py")


def cost(ledger, patients, noise, **details):
    """One Gaussian release, or an exact one if there is no noise."""
    cohort = Cohort.of(ledger.hashes(map(str, patients)))
    curve = noise and [order / 2 / noise**2 for order in ORDERS]
    about = {"when": now(), "job": "job", "run": 32 * "0", "step": "update 1", "split": "train"}
    charge = Charge(
        cohort=cohort.name,
        unit="patient",
        curve=curve,
        sample_rate=1,
        noise=noise,
        steps=1,
        **about,
        **details,
    )
    return cohort, charge


def charge_and_release(folder, patients, noise):
    ledger = Ledger(folder, KEY)
    ledger.record([cost(ledger, patients, noise)], POLICY)
    (folder / AUDIT_FILE).touch()
    AuditLog(folder / AUDIT_FILE, ledger.next_mark).append(
        job="job", kind="masked_vector", step="update 1", size=8, digest_hex="00", rule=None
    )
    with (folder / "released").open("ab", buffering=0) as file:
        file.write(b".")


def die_at_line(number, functions=None):
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(WRITERS):
            return None
        if functions and frame.f_code.co_name not in functions:
            return None
        if event == "line" and next(lines) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)


def in_child(work):
    if not (child := os.fork()):
        status = 1
        try:
            work()
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def attempts(root, hinder):
    """Each in a ledger of its own, hindered a little later, until one gets through."""
    for number in itertools.count():
        folder = root / str(number)
        Ledger(folder, KEY).create()
        charge_and_release(folder, [1], 50)

        def work(folder=folder, number=number):
            hinder(folder, number)
            charge_and_release(folder, [1, 2], 50)

        if in_child(work) == 0:
            return


def write_offs(root):
    """Each of a ledger that was put back, and killed a little later, until one gets through."""
    for number in itertools.count():
        folder = root / str(number)
        Ledger(folder, KEY).create()
        older = {path: path.read_bytes() for path in folder.iterdir()}
        charge_and_release(folder, [1], 50)
        for path, content in older.items():
            path.write_bytes(content)

        def work(folder=folder, number=number):
            die_at_line(number, ("append", "_write", "_seal"))
            Ledger(folder, KEY).write_off(["1"], "patient")

        if in_child(work) == 0:
            return


def fill_disk(folder, number):
    """The system refuses writes past this size, as it would on a full disk."""
    room = (folder / "ledger.jsonl").stat().st_size + 23 * number
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


def spend_everything(folder):
    try:
        while True:
            charge_and_release(folder, [1, 2], 4)
    except Refused:
        return


def reserve_and_wait(folder):
    ledger = Ledger(folder, KEY)
    hold = ledger.hold()
    ledger.record([cost(ledger, [1], 0.7, holder=hold.name, reserved=True)], POLICY)
    ledger.record([cost(ledger, [1], 5, holder=hold.name)], POLICY)
    print("reserved", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    {
        "kill": lambda root: attempts(root, lambda _, number: die_at_line(number)),
        "fill": lambda root: attempts(root, fill_disk),
        "write-off": write_offs,
        "race": spend_everything,
        "reserve": reserve_and_wait,
    }[sys.argv[1]](Path(sys.argv[2]))
