"""The whole protocol in one process, as a function."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.errors import SecureSumError
from fedicd.secagg.contribution import Counts, Update
from fedicd.secagg.fixed_point import DEFAULT_RANGE, Tensors, decode, unflatten
from fedicd.secagg.identity import Identity, ThrowawayAuthority, Trust, pins_of
from fedicd.secagg.messages import roster_digest, with_keys
from fedicd.secagg.total import MaskedTotal


def weighted_average(
    updates: Sequence[Tensors], counts: Sequence[int], *, value_range: float = DEFAULT_RANGE
) -> dict[str, NDArray[np.float32]]:
    """The average of `updates` weighted by `counts`, through the real secure sum.

    Plays every site and the server: a blind sum for the total count, then the masked average.
    At the default range the error is within sites x 2^-27 + 2^-22 x the largest value.
    Raises SecureSumError for input that it cannot average correctly.
    """
    _check_counts(updates, counts)
    authority = ThrowawayAuthority()
    identities = [authority.issue(f"site-{index}") for index in range(len(updates))]
    trust = Trust(authority.root, pins_of(identities))
    sites = {
        identity.name: Update(identity, trust, update, value_range)
        for identity, update in zip(identities, updates, strict=True)
    }
    shapes = [{name: tensor.shape for name, tensor in update.items()} for update in updates]
    if any(other != shapes[0] for other in shapes):
        raise SecureSumError("The updates differ in their names or shapes. Send one model's.")
    size = sites[identities[0].name].size

    totals = _blind_totals(identities, trust, counts)
    context = os.urandom(32)
    roster = [site.offer(context) for site in sites.values()]
    shares = {name: int(n) / total for name, n, total in zip(sites, counts, totals, strict=True)}
    first = min(sites)
    sites[first].upload(roster, sites.keys(), shares[first])
    roster = with_keys(roster, sites[first].sealed_keys)
    masked = MaskedTotal(sites.keys(), size, np.uint32)
    for name, site in sites.items():
        masked.add(name, site.upload(roster, sites.keys(), shares[name]))
        while site.uploading:
            masked.add(name, site.next_piece())
    revealed = {name: site.reveal(roster_digest(roster), {}) for name, site in sites.items()}
    opened = masked.open({name: seed for name, (seed, _) in revealed.items()})
    for site in sites.values():
        site.verify(opened, {name: sealed for name, (_, sealed) in revealed.items()})
    return unflatten(decode(opened, size, value_range), shapes[0])


def _check_counts(updates: Sequence[Tensors], counts: Sequence[int]) -> None:
    if len(updates) != len(counts):
        raise SecureSumError(f"{len(updates)} updates need as many counts, not {len(counts)}.")
    if len(updates) < 2:
        raise SecureSumError("A sum over fewer than two sites hides nothing. Give two or more.")
    if not all(hasattr(update, "items") for update in updates):
        raise SecureSumError("Give each update as a mapping from names to arrays.")
    if any(isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1 for n in counts):
        raise SecureSumError("Give each count as a whole number of at least 1.")
    if sum(int(count) for count in counts) >= 2**63:
        raise SecureSumError("The counts add up to 2^63 or more. Scale them down.")


def _blind_totals(identities: list[Identity], trust: Trust, counts: Sequence[int]) -> list[int]:
    sites = {
        identity.name: Counts(identity, trust, np.array([count], np.int64))
        for identity, count in zip(identities, counts, strict=True)
    }
    context = os.urandom(32)
    roster = [site.offer(context) for site in sites.values()]
    total = MaskedTotal(sites.keys(), 1, np.uint64)
    for name, site in sites.items():
        total.add(name, site.upload(roster, sites.keys()))
    masked, keys = total.close(), sites[min(sites)].sealed_keys
    sealed = {name: site.reveal(roster_digest(roster), keys) for name, site in sites.items()}
    return [int(site.open(masked, sealed)[0]) for site in sites.values()]
