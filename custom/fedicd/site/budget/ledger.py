"""What each of a site's patients has spent, over all datasets and jobs. Nothing is refunded."""

import fcntl
import itertools
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedicd.dp.guarantee import Unit
from fedicd.dp.renyi import ORDERS, Curve, epsilons, no_cost
from fedicd.errors import InputError
from fedicd.files import write_file
from fedicd.protocol.refusals import Refused
from fedicd.site.audit import AUDIT_FILE, AuditLog, Mark
from fedicd.site.budget.ledger_file import (
    WRITE_OFF,
    Charge,
    Cohort,
    Contents,
    Cost,
    Hashes,
    LedgerFile,
    Line,
    Logged,
    keyed_hash,
    now,
    patients_of,
)
from fedicd.site.budget.limit import UNFIXED, allowances, fixed_orders, with_orders
from fedicd.site.budget.tie import require_tied
from fedicd.site.policy import DpPolicy


@dataclass(frozen=True, repr=False)
class Spent:
    patients: Hashes
    """Sorted."""
    epsilons: NDArray[np.float64]
    """Each at the order that is best for that patient."""
    groups: NDArray[np.intp]
    """Each patient's row in `curves`."""
    curves: Curve

    def by(self, patients: Hashes) -> NDArray[np.float64]:
        return self.epsilons[np.searchsorted(self.patients, patients)]

    def shares(
        self, patients: Hashes, orders: NDArray[np.intp], limit: float, delta: float
    ) -> NDArray[np.float64]:
        """How much of the limit each has used, at their own order. Infinite if it allows none."""
        places = np.searchsorted(ORDERS, orders)
        used = self.curves[self.groups[np.searchsorted(self.patients, patients)], places]
        allowed = allowances(limit, delta)[places]
        return np.divide(used, allowed, out=np.full(len(used), np.inf), where=allowed > 0)


def counts_toward_limit(charge: Charge, policy: DpPolicy) -> bool:
    """Where DP is optional, the limit is for the jobs that use it. A write-off may hide some."""
    return charge.curve is not None or policy.required or charge.step == WRITE_OFF


def compose(costs: Iterable[Cost], delta: float) -> Spent:
    """Patients who are in the same cohorts share one curve, so this scales to millions."""
    cohorts: dict[str, Hashes] = {}
    totals: dict[str, Curve] = defaultdict(no_cost)
    for cohort, charge in costs:
        if cohort.name not in cohorts:
            cohorts[cohort.name] = cohort.hashes()
        totals[cohort.name] += np.inf if charge.curve is None else charge.curve
    everyone = np.unique(np.concatenate([np.zeros(0, np.uint64), *cohorts.values()]))
    groups, curves = np.zeros(len(everyone), np.intp), no_cost()[None]
    for name, patients in cohorts.items():
        marks = 2 * groups
        marks[np.searchsorted(everyone, patients)] += 1
        kinds, groups = np.unique(marks, return_inverse=True)
        curves = curves[kinds // 2] + np.where(kinds[:, None] % 2, totals[name], 0)
    return Spent(everyone, epsilons(curves, delta)[groups], groups, curves)


class Hold:
    """Keeps a job's reservation alive. The system lets go of it when the process dies."""

    def __init__(self, folder: Path) -> None:
        self.name = secrets.token_hex(8)
        folder.mkdir(mode=0o700, exist_ok=True)
        self._file = (folder / self.name).open("xb")
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def release(self) -> None:
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.release()


class Ledger:
    """Raises InputError when its files are missing or damaged, or disagree with the audit log."""

    def __init__(self, folder: Path, split_key: bytes) -> None:
        self._patient_key = keyed_hash(split_key, b"ledger: patients")
        self._file = LedgerFile(folder, keyed_hash(split_key, b"ledger: seal"))
        self._holds = folder / "ledger.holds"
        self._audit = AuditLog(folder / AUDIT_FILE)
        self.path = self._file.path

    def create(self) -> None:
        self._file.create()

    def hashes(self, subjects: Iterable[str]) -> Hashes:
        """A patient's hash depends on their identifier alone, and on no dataset or file."""
        macs = (keyed_hash(self._patient_key, s.encode("utf-8", "surrogatepass")) for s in subjects)
        return np.frombuffer(b"".join(mac[:8] for mac in macs), "<u8")

    def costs(self) -> list[Cost]:
        """With the reservations, live or not."""
        with self._file.locked():
            return self._read(self._audit.last_mark()).costs()

    def lines(self) -> list[Line]:
        with self._file.locked():
            return self._read(self._audit.last_mark()).lines

    def extend(self, after: Callable[[list[Line]], Sequence[Line]]) -> None:
        """With what `after` makes of the lines so far. No other job can add any meanwhile."""
        with self._file.locked():
            mark = self._audit.last_mark()
            logged = [Logged(size=mark.size)] if mark else []
            self._file.append([*logged, *after(self._read(mark).lines)])

    def spending(self) -> list[Cost]:
        return [cost for cost in self.costs() if not cost[1].reserved]

    def covered(self, run: str, split: str, subjects: Iterable[str]) -> tuple[set[str], int]:
        """Those of `subjects` whom the ledger names for that split of `run`, and how many it names.

        Reservations count, since a half-finished job has not yet charged its held-out patients.
        """
        named = patients_of(
            c for c, charge in self.costs() if (charge.run, charge.split) == (run, split)
        )
        asked = list(subjects)
        return set(itertools.compress(asked, np.isin(self.hashes(asked), named))), len(named)

    def hold(self) -> Hold:
        with self._file.locked():
            return Hold(self._holds)

    def have_budget(
        self, patients: Hashes, planned: Sequence[Cost], policy: DpPolicy
    ) -> NDArray[np.bool_]:
        """Which of `patients`, all of whom `planned` covers, could bear it."""
        with self._file.locked():
            before = self._read(self._audit.last_mark()).costs()
            return self._can_bear(patients, before, with_orders(planned, before, policy), policy)

    def record(self, costs: Sequence[Cost], policy: DpPolicy, replaces: Hold | None = None) -> None:
        """All of them, on the disk when this returns, or none if a patient would overspend."""
        with self._file.locked():
            mark = self._audit.last_mark()
            before = self._read(mark).costs()
            costs = with_orders(costs, before, policy)
            patients = patients_of(c for c, charge in costs if counts_toward_limit(charge, policy))
            if not self._can_bear(patients, before, costs, policy, replaces).all():
                raise Refused("budget")
            known = {cohort.name for cohort, _ in before}
            new = {cohort.name: cohort for cohort, _ in costs if cohort.name not in known}
            logged = [Logged(size=mark.size)] if mark else []
            self._file.append([*logged, *new.values(), *(charge for _, charge in costs)])

    def next_mark(self, last: Mark | None) -> Mark | None:
        """For the audit log's next entry. A ledger that fails its checks never moves the mark.

        It takes no lock, since its caller holds the log's, and a frozen job may hold the ledger's.
        """
        try:
            if self._file.sealed() == last:
                return last
            sealed = self._read(last).sealed
        except InputError:
            return last
        # A power cut can bring back the seal before, which is harmless while the lines are there.
        return last if last and last.size > sealed.size else sealed

    def write_off(self, subjects: Iterable[str], unit: Unit) -> int:
        """Ends the budget of `subjects` and of all on the ledger, and says how many they are.

        The lost charges could have been for any of them. The log is tied to the ledger again only
        once this is on the disk, so after a crash it is simply run again.
        """
        with self._file.locked():
            contents = self._file.read()
            try:
                require_tied(contents, self._audit, self._audit.last_mark())
            except InputError:
                known = patients_of(cohort for cohort, _ in contents.costs())
            else:
                raise InputError(
                    "The ledger and the audit log agree, so there is nothing to write off. "
                    "Nothing was changed."
                )
            cohort = Cohort.of(np.concatenate([known, self.hashes(subjects)]))
            charge = Charge(
                when=now(),
                job=WRITE_OFF,
                run=secrets.token_hex(16),
                step=WRITE_OFF,
                split="train",
                unit=unit,
                cohort=cohort.name,
                curve=None,
            )
            self._file.append([cohort, charge])
            sealed = self._file.sealed()
            if not self._audit.path.exists():
                write_file(self._audit.path, b"", private=True)
            AuditLog(self._audit.path, lambda _: sealed).append(
                job=WRITE_OFF, kind="write_off", step="", size=0, digest_hex="", rule=None
            )
        return len(cohort.hashes())

    def _read(self, mark: Mark | None) -> Contents:
        contents = self._file.read()
        require_tied(contents, self._audit, mark)
        return contents

    def _can_bear(
        self,
        patients: Hashes,
        before: Sequence[Cost],
        new: Sequence[Cost],
        policy: DpPolicy,
        replaces: Hold | None = None,
    ) -> NDArray[np.bool_]:
        if policy.epsilon is None:
            return np.ones(len(patients), bool)
        running = self._live_holders() - {charge.holder for _, charge in new}
        running -= {replaces.name} if replaces else set()
        reserving = {charge.holder for _, charge in before if charge.reserved} & running
        counted = [
            (cohort, charge)
            for cohort, charge in before
            if charge.reserved == (charge.holder in reserving)
            and counts_toward_limit(charge, policy)
        ]
        spent = compose([*counted, *new], policy.delta)
        orders = fixed_orders(patients, [*before, *new])
        # Only a run that began with no order can leave a patient without one.
        return np.where(
            orders == UNFIXED,
            spent.by(patients) <= policy.epsilon,
            spent.shares(patients, orders, policy.epsilon, policy.delta) <= 1,
        )

    def _live_holders(self) -> set[str | None]:
        live: set[str | None] = set()
        for path in self._holds.glob("*"):
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    live.add(path.name)
                else:
                    path.unlink()
        return live
