"""The ledger as a statement for the data protection officer."""

import math
from collections import Counter, defaultdict
from datetime import datetime
from typing import Literal

import numpy as np

from fedicd.documents import Document
from fedicd.dp.guarantee import Unit
from fedicd.dp.renyi import ORDERS, rounded_up
from fedicd.site.budget.ledger import Ledger, compose, counts_toward_limit
from fedicd.site.budget.ledger_file import WRITE_OFF, Charge, Cost
from fedicd.site.budget.limit import UNFIXED, fixed_orders, limit_order
from fedicd.site.policy import DpPolicy


class Group(Document):
    epsilon: float | None
    patients: int


class LimitUse(Document):
    """Of the patients whose lifetime limit is kept at one Rényi order."""

    order: int
    patients: int
    share: float | None
    """The most of the limit that one of them has used. None is unbounded."""


class JobSpending(Document):
    started: datetime
    job: str
    releases: int
    patients: int
    epsilon: float | None
    """Of this job alone. Composed, jobs cost less than the sum of these."""


class Statement(Document):
    """An `epsilon` of None is unbounded. Each is at its best order, unlike the limit."""

    format: Literal[1] = 1
    epsilon: float | None
    limit: float | None
    limit_order: int | None
    """For a patient who has no order yet."""
    limit_use: list[LimitUse]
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
        return self._largest() + self._limit_used() + (caveat if self.unit == "note" else "")

    def _largest(self) -> str:
        if not self.groups:
            return "No patient has spent anything" + (
                f" of ε = {self.limit:g}." if self.limit else "."
            )
        if self.epsilon is None:
            lost = any(charge.step == WRITE_OFF for charge in self.charges)
            return (
                f"ε is unbounded for {self.groups[0].patients:,} patients, who were "
                f"{'written off or ' if lost else ''}in a job without differential privacy."
            )
        limit = f" of {self.limit:g}" if self.limit else ""
        return f"No patient has spent more than ε = {self.epsilon}{limit}, at δ = {self.delta:g}."

    def _limit_used(self) -> str:
        return "".join(
            f" At Rényi order {use.order}, where the limit is kept for {use.patients:,} patients, "
            + (
                "some have passed it."
                if use.share is None or use.share > 1
                else f"none has used more than {math.ceil(100 * use.share)}% of it."
            )
            for use in self.limit_use
        )


def _stated(epsilon: float) -> float | None:
    return rounded_up(epsilon) if math.isfinite(epsilon) else None


def statement(ledger: Ledger, policy: DpPolicy) -> Statement:
    recorded = ledger.costs()
    costs = [(cohort, charge) for cohort, charge in recorded if not charge.reserved]
    spent = compose(costs, policy.delta).epsilons
    by_job: dict[tuple[str, str], list[Cost]] = defaultdict(list)
    for cohort, charge in costs:
        by_job[charge.job, charge.run].append((cohort, charge))
    groups = Counter(_stated(value) for value in sorted(spent.tolist(), reverse=True))
    return Statement(
        epsilon=_stated(spent.max(initial=0)),
        limit=policy.epsilon,
        limit_order=limit_order(policy),
        limit_use=_limit_use(recorded, policy),
        delta=policy.delta,
        unit="note" if any(charge.unit == "note" for _, charge in costs) else "patient",
        groups=[Group(epsilon=value, patients=count) for value, count in groups.items()],
        jobs=[job_spending(own, policy.delta) for own in by_job.values()],
        charges=[charge for _, charge in costs],
    )


def _limit_use(recorded: list[Cost], policy: DpPolicy) -> list[LimitUse]:
    order = limit_order(policy)
    if order is None or policy.epsilon is None:
        return []
    spent = compose(
        [(c, x) for c, x in recorded if not x.reserved and counts_toward_limit(x, policy)],
        policy.delta,
    )
    orders = fixed_orders(spent.patients, recorded)
    orders[orders == UNFIXED] = order
    shares = spent.shares(spent.patients, orders, policy.epsilon, policy.delta)
    return [
        LimitUse(order=own, patients=count, share=_stated(np.max(shares[orders == own])))
        for own, count in sorted(Counter(orders.tolist()).items())
    ]


def job_spending(costs: list[Cost], delta: float) -> JobSpending:
    spent, first = compose(costs, delta), costs[0][1]
    return JobSpending(
        started=first.when,
        job=first.job,
        releases=len(costs),
        patients=len(spent.patients),
        epsilon=_stated(spent.epsilons.max(initial=0)),
    )
