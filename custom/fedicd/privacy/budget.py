"""The ledger as a statement for the data protection officer."""

import math
from collections import Counter, defaultdict
from datetime import datetime
from typing import Literal

from fedicd.documents import Document
from fedicd.privacy.guarantee import Unit
from fedicd.privacy.ledger import Cost, Ledger, compose
from fedicd.privacy.ledger_file import Charge
from fedicd.privacy.policy import DpPolicy
from fedicd.privacy.renyi import ORDERS, rounded_up


class Group(Document):
    epsilon: float | None
    patients: int


class JobSpending(Document):
    started: datetime
    job: str
    releases: int
    patients: int
    epsilon: float | None
    """Of this job alone. Composed, jobs cost less than the sum of these."""


class Statement(Document):
    """An `epsilon` of None is unbounded."""

    format: Literal[1] = 1
    epsilon: float | None
    limit: float | None
    delta: float
    unit: Unit
    groups: list[Group]
    """Patients by what they have spent, the most first."""
    jobs: list[JobSpending]
    orders: tuple[int, ...] = ORDERS
    charges: list[Charge]

    def headline(self) -> str:
        caveat = (
            " But some notes named no patient, and each was counted as one. "
            "A person with several of them, or whose notes were named later, has spent more."
        )
        return self._largest() + (caveat if self.unit == "note" else "")

    def _largest(self) -> str:
        if not self.groups:
            return "No patient has spent anything" + (
                f" of ε = {self.limit:g}." if self.limit else "."
            )
        if self.epsilon is None:
            return (
                f"ε is unbounded for {self.groups[0].patients:,} patients, "
                "who were in a job without differential privacy."
            )
        limit = f" of {self.limit:g}" if self.limit else ""
        return f"No patient has spent more than ε = {self.epsilon}{limit}, at δ = {self.delta:g}."


def _stated(epsilon: float) -> float | None:
    return rounded_up(epsilon) if math.isfinite(epsilon) else None


def statement(ledger: Ledger, policy: DpPolicy) -> Statement:
    costs = ledger.spending()
    spent = compose(costs, policy.delta).epsilons
    by_job: dict[tuple[str, str], list[Cost]] = defaultdict(list)
    for cohort, charge in costs:
        by_job[charge.job, charge.run].append((cohort, charge))
    groups = Counter(_stated(value) for value in sorted(spent.tolist(), reverse=True))
    return Statement(
        epsilon=_stated(spent.max(initial=0)),
        limit=policy.epsilon,
        delta=policy.delta,
        unit="note" if any(charge.unit == "note" for _, charge in costs) else "patient",
        groups=[Group(epsilon=value, patients=count) for value, count in groups.items()],
        jobs=[_job(own, policy.delta) for own in by_job.values()],
        charges=[charge for _, charge in costs],
    )


def _job(costs: list[Cost], delta: float) -> JobSpending:
    spent, first = compose(costs, delta), costs[0][1]
    return JobSpending(
        started=first.when,
        job=first.job,
        releases=len(costs),
        patients=len(spent.patients),
        epsilon=_stated(spent.epsilons.max(initial=0)),
    )
