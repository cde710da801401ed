"""ε by Google's dp-accounting, which shares no code with fedicd or Opacus."""

import dp_accounting as dp

from fedicd.dp.renyi import ORDERS


def independent_epsilon(mechanisms, delta=1e-6, orders=ORDERS):
    """From the sample rate, noise and steps of each."""
    accountant = dp.rdp.RdpAccountant(list(orders))
    for each in mechanisms:
        step = dp.PoissonSampledDpEvent(each.sample_rate, dp.GaussianDpEvent(each.noise))
        accountant.compose(step, each.steps)
    return accountant.get_epsilon(delta)
