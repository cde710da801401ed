"""Which of a site's items another site has too. No item leaves, and no hash that could be tested.

The sums carry `secagg.overlap`: each site's blinded list goes once around the sites. Then come a
sketch of the tags, and last the count of sites for each tag.
"""

import itertools
from collections.abc import Generator, Sequence
from functools import partial

import numpy as np

from fedicd.models.workers import on_cores
from fedicd.secagg import sparse
from fedicd.secagg.overlap import POINT_WORDS, Overlap, Points
from fedicd.site.stage_state import StageState
from fedicd.site.sums.sum import Totals

FEWEST_SITES = 2


def common_items(
    state: StageState, items: Sequence[str], length: int, *, relayed: bool = False
) -> Generator[Totals, Totals, tuple[set[str], int]]:
    """Those of `items` that two sites have, and how many such there are over all sites.

    It yields this site's part of each sum, and is sent its total. All sites give the same `length`.
    Lists that are not `relayed` share one sum, with a row for each site. That takes fewer messages,
    and suits only short ones.
    """
    sites = sorted(state.sites)
    own = sites.index(state.name)

    def pulse(done: int) -> None:
        state.pulse("comparing words", done, length)

    def hand_on(points: Points) -> Generator[Totals, Totals, Points]:
        """Returns those of the next site."""
        if relayed:
            return (yield points)
        rows = np.zeros((len(sites), length, POINT_WORDS), np.int64)
        rows[own] = points
        following: Points = (yield rows)[(own + 1) % len(sites)]
        return following

    spread = partial(on_cores, cores=state.assembly.hardware.cores)
    overlap = Overlap([item.encode() for item in items], pulse, spread)
    points = yield from hand_on(overlap.blinded(length))
    for _ in range(len(sites) - 1):
        points = yield from hand_on(overlap.passed_on(points))
    tags = overlap.tags(points)
    table = yield from sparse.sized_table(tags, np.ones(len(tags), np.int64))
    keys, holders = sparse.unpack((yield table))
    common = keys[holders >= FEWEST_SITES]
    return set(itertools.compress(items, np.isin(tags, common))), len(common)
