"""The lifetime limit as a Rényi filter: one order for each patient, fixed before they spend.

Feldman and Zrnic (2021) prove that costs chosen after seeing earlier results still add up, at an
order that does not depend on those results. The best order in hindsight does depend on them.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.dp.renyi import ORDERS, Curve, epsilons_by_order, no_cost
from fedicd.site.budget.ledger_file import Charge, Cost, Hashes, patients_of
from fedicd.site.policy import DpPolicy

UNFIXED = 0


def allowances(limit: float, delta: float) -> Curve:
    """The cost, at each order, that converts to exactly the limit."""
    return limit - epsilons_by_order(no_cost(), delta)


def limit_order(policy: DpPolicy) -> int | None:
    """The order at which the limit pays for most Gaussian noise, whose cost grows with the order.

    It rests on the policy alone, so no result and no job can move it.
    """
    if policy.epsilon is None:
        return None
    return ORDERS[int(np.argmax(allowances(policy.epsilon, policy.delta) / ORDERS))]


def fixed_orders(patients: Hashes, costs: Sequence[Cost]) -> NDArray[np.intp]:
    """For each patient, the order of their first cost that has one. Later policies leave it."""
    orders, seen = np.full(len(patients), UNFIXED, np.intp), set()
    for cohort, charge in costs:
        if charge.order and cohort.name not in seen:
            seen.add(cohort.name)
            orders[(orders == UNFIXED) & np.isin(patients, cohort.hashes())] = charge.order
    return orders


def has_no_order(charge: Charge) -> bool:
    """Whether it was made under a policy with no limit, or by a fedicd that fixed no orders."""
    return charge.curve is not None and charge.order is None


def with_orders(new: Sequence[Cost], before: Sequence[Cost], policy: DpPolicy) -> list[Cost]:
    """A run that began with no order ends with none, since its noise was planned for another.

    The server chooses a run's id, so that holds only for the patients whom the run had then.
    """
    ordered, order = [], limit_order(policy)
    for cohort, charge in new:
        had = patients_of(c for c, x in before if x.run == charge.run and has_no_order(x))
        exempt = charge.curve is None or np.isin(cohort.hashes(), had).all()
        ordered.append((cohort, charge.model_copy(update={"order": None if exempt else order})))
    return ordered
