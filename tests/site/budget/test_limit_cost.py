"""What keeping the limit at one order costs, as docs/measurements.md states it."""

from collections import Counter
from dataclasses import replace

import pytest

from fedicd.dp.calibration import calibrate
from fedicd.dp.renyi import ORDERS, no_cost
from fedicd.site.admission import admit
from fedicd.site.budget.limit import allowances
from fedicd.site.budget.spending import Spending
from tests.accounting import independent_epsilon

SHIPPED = {"rounds": 10, "local_epochs": 2, "batch_size": 32}


@pytest.mark.parametrize(
    ("patients", "epsilon", "jobs", "jobs_at_best_order", "more_noise"),
    [
        (150, 1, 43, 43, 0),
        (150, 4, 3, 3, 0),
        (150, 8, 1, 1, 0),
        (2_000, 1, 44, 44, 0),
        (2_000, 4, 3, 3, 0),
        (2_000, 8, 1, 1, 0),
        (50_000, 1, 91, 91, 0),
        (50_000, 4, 9, 9, 0),
        (50_000, 6, 1, 3, 0),
        (50_000, 8, 1, 1, 0.08),
    ],
)
def test_the_jobs_that_a_budget_of_eight_pays_for(
    scene, patients, epsilon, jobs, jobs_at_best_order, more_noise
):
    federation = scene(policy="dp")
    site_state, start = (
        federation.site_state("a"),
        federation.job(dp={"epsilon": epsilon}, **SHIPPED).start,
    )
    job = admit(start(federation.sites), site_state, site_state.policy())
    subjects = {
        "train": Counter(map(str, range(patients))),
        "validation": Counter(),
        "test": Counter(),
    }
    plan = Spending(replace(job, subjects=subjects), site_state, site_state.policy().dp, "job").plan
    used = plan[0]["train"].mechanism
    free = calibrate(used, epsilon, 1e-6, no_cost())

    assert used.noise / free.noise - 1 == pytest.approx(more_noise, abs=0.005)
    assert int((allowances(8, 1e-6) / used.whole_curve)[ORDERS.index(4)]) == jobs
    assert int((allowances(8, 1e-6) / free.whole_curve).max()) == jobs_at_best_order
    at_order = [
        independent_epsilon([replace(used, steps=count * used.releases * used.steps)], orders=[4])
        for count in (jobs, jobs + 1)
    ]
    assert at_order[0] <= 8 < at_order[1]
