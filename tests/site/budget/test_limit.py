"""The lifetime limit holds at one Rényi order for each patient, by dp-accounting's figures."""

import dp_accounting as dp
import pytest

from fedicd.dp.renyi import ORDERS
from fedicd.protocol.refusals import Refused
from fedicd.site.budget.ledger import Ledger
from fedicd.site.budget.statement import statement
from tests.site.budget.ledger_child import KEY, POLICY, cost

# One step on a small sample costs little at order 3, and very much at order 4.
STEEP = dp.PoissonSampledDpEvent(0.01, dp.GaussianDpEvent(0.42))
NO_LIMIT = POLICY.model_copy(update={"required": False, "epsilon": None})


@pytest.fixture
def ledger(tmp_path):
    made = Ledger(tmp_path, KEY)
    made.create()
    return made


def edited(**fields):
    return POLICY.model_copy(update=fields)


def epsilon(events, orders, delta=1e-6):
    accountant = dp.rdp.RdpAccountant(list(orders))
    return accountant.compose(dp.ComposedDpEvent(list(events))).get_epsilon(delta)


def accepts(ledger, policy, event, patients=(1,), run="0"):
    curve = dp.rdp.RdpAccountant(list(ORDERS)).compose(event).rdp.tolist()
    cohort, charge = cost(ledger, patients, 1)
    costs = [(cohort, charge.model_copy(update={"curve": curve, "run": 32 * run}))]
    foreseen = ledger.have_budget(cohort.hashes(), costs, policy).all()
    try:
        ledger.record(costs, policy)
    except Refused:
        assert not foreseen
        return False
    assert foreseen
    return True


def spend_all(ledger, policy, noise, patients=(1,)):
    events = []
    while accepts(ledger, policy, dp.GaussianDpEvent(noise), patients):
        events.append(dp.GaussianDpEvent(noise))
    return events


def test_a_job_cannot_choose_the_order_that_suits_it(ledger):
    assert epsilon([STEEP], [3]) < 8 < epsilon([STEEP], [4])
    assert not accepts(ledger, POLICY, STEEP)
    assert accepts(ledger, POLICY, dp.GaussianDpEvent(0.7))


@pytest.mark.parametrize(
    ("limit", "delta", "order", "noise"),
    [(8, 1e-6, 4, 2), (1, 1e-6, 22, 12), (3, 1e-9, 13, 6), (16, 1e-5, 3, 1)],
)
def test_the_order_loses_nothing_on_plain_gaussian_noise(ledger, limit, delta, order, noise):
    policy = edited(epsilon=limit, delta=delta)
    events = spend_all(ledger, policy, noise)
    assert epsilon(events, [order], delta) <= limit < epsilon([*events, events[0]], ORDERS, delta)
    assert {charge.order for _, charge in ledger.spending()} == {order}


@pytest.mark.parametrize(
    ("first", "order", "later", "noise"),
    [
        (edited(epsilon=1), 22, POLICY, 4),
        (POLICY, 4, edited(epsilon=4), 6),
        (POLICY, 4, edited(delta=1e-10), 3),
    ],
)
def test_editing_the_policy_moves_the_order_only_for_new_patients(
    ledger, first, order, later, noise
):
    small = dp.GaussianDpEvent(30)
    assert accepts(ledger, first, small)
    events = [small, *spend_all(ledger, later, noise, patients=(1, 2))]
    assert epsilon(events, [order], later.delta) <= later.epsilon
    assert epsilon([*events, dp.GaussianDpEvent(noise)], [order], later.delta) > later.epsilon
    assert accepts(ledger, later, dp.GaussianDpEvent(noise), patients=(2,))
    stated = statement(ledger, later)
    assert {use.order for use in stated.limit_use} == {order, stated.limit_order} != {order}


def test_a_limit_that_a_patients_order_cannot_prove_leaves_them_nothing(ledger):
    small, lowered = dp.GaussianDpEvent(30), edited(epsilon=3)
    assert accepts(ledger, POLICY, small)
    assert not accepts(ledger, lowered, small)
    assert accepts(ledger, lowered, small, patients=(2,))
    assert "order 4, where the limit is kept for 1 patients, some have passed it" in (
        statement(ledger, lowered).headline()
    )


def test_a_run_that_began_with_no_order_ends_so_but_only_for_its_own_patients(ledger):
    small = dp.GaussianDpEvent(30)
    assert accepts(ledger, NO_LIMIT, small, patients=(1, 2))
    assert accepts(ledger, POLICY, small, patients=(2,), run="1")
    assert not accepts(ledger, POLICY, STEEP, patients=(1, 3))
    assert not accepts(ledger, POLICY, STEEP, patients=(2,))
    assert not accepts(ledger, POLICY, STEEP, run="1")
    assert accepts(ledger, POLICY, STEEP)
    assert not accepts(ledger, POLICY, dp.GaussianDpEvent(0.7))
    assert not accepts(ledger, POLICY, small, run="1")


def test_the_statement_gives_the_share_of_the_limit_at_its_order(ledger):
    events = spend_all(ledger, POLICY, 1.2)
    stated = statement(ledger, POLICY)
    (use,) = stated.limit_use
    allowance = 8 - (epsilon(events, [4]) - len(events) * 4 / 2 / 1.2**2)
    assert use.share == pytest.approx(len(events) * 4 / 2 / 1.2**2 / allowance, abs=1e-4)
    assert (use.order, "more than 68% of it" in stated.headline()) == (4, True)
