"""One aggregation's cost in fedicd, in Flower's SecAgg+ and in CKKS, against bare keystreams.

    python benchmarks/secure_sum_peers.py [--parameters 10000000] [--sites 3 5 10 20]

Needs the `benchmarks` extra. Every scheme averages the same updates with the same weights, on one
thread and with no network.
"""

import argparse
import importlib
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

import numpy as np
from numpy.typing import NDArray
from secure_sum import keystreams

from fedicd.secagg.contribution import Update
from fedicd.secagg.fixed_point import DEFAULT_RANGE, decode
from fedicd.secagg.identity import ThrowawayAuthority, Trust, pins_of
from fedicd.secagg.messages import roster_digest, with_keys
from fedicd.secagg.total import MaskedTotal

Vectors = Sequence[NDArray[np.float32]]

BARE, FEDICD, FLOWER, CKKS = "AES-CTR keystreams", "fedicd", "Flower SecAgg+", "CKKS (TenSEAL)"

TARGET_SITES = 5
LEAST_FLOWER, LEAST_CKKS, MOST_BARE = 8, 100, 2
# An error past this means that a scheme was driven wrongly, so that its time says nothing.
WRONG = 1e-3
# Flower's whole sum grows with the square of the sites. Past this, only a few sites upload.
FLOWER_WHOLE_SITES, FLOWER_FEW_SITES = 10, 3

NOTES = f"""\
- Site: one site's work for one aggregation. A dash is a figure that was not measured.
- Keystreams: K for a site and K for the server, generated and thrown away.
- fedicd: a site checks its update, signs an offer, verifies the roster, agrees keys, encodes,
  masks, tags its update, reveals, and verifies the total. Uploads stay arrays. The blind sum of the
  sites' counts is not included, nor is adding the total to the model, hashing that and signing it.
- Flower: the median over the sites of one sum, every site a neighbour, at the default ranges and
  with the largest count as max_weight, its most precise setting. A site's time is the
  collect-masked-vectors stage, which includes Flower's conversion of arrays from and to bytes. Key
  generation and secret sharing, which buy it tolerance of dropouts, are not charged. Past
  {FLOWER_WHOLE_SITES} sites, only {FLOWER_FEW_SITES} upload.
- CKKS: NVFlare's parameters. A site encrypts, serialises, deserialises and decrypts, which does not
  depend on K, so it is measured in one sum at the fewest sites and repeated in the other rows.
  Sites weight their own updates, so the server only adds. Unlike masking, it also hides the
  average from the server."""


@dataclass(frozen=True)
class Cost:
    site: float
    server: float | None = None
    upload: float | None = None
    error: float | None = None


class Clock:
    """The CPU seconds of one party, whose steps alternate with the other parties'."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds += time.process_time() - start


def median_seconds(clocks: Sequence[Clock]) -> float:
    return statistics.median(clock.seconds for clock in clocks)


def median_cost(costs: Sequence[Cost]) -> Cost:
    site = statistics.median(cost.site for cost in costs)
    server = statistics.median(cost.server for cost in costs)
    return Cost(site, server, costs[0].upload, costs[0].error)


def largest_error(average: NDArray[np.floating], updates: Vectors, counts: Sequence[int]) -> float:
    exact = np.zeros(len(average))
    for update, count in zip(updates, counts, strict=True):
        exact += update * np.float64(count / sum(counts))
    return float(np.abs(average - exact).max())


def bare_cost(sites: int, size: int) -> Cost:
    site, server = Clock(), Clock()
    for clock in site, server:
        with clock.running():
            keystreams(sites, 4 * size)
    return Cost(site.seconds, server.seconds)


def fedicd_cost(updates: Vectors, counts: Sequence[int], *, with_error: bool) -> Cost:
    size, context = updates[0].size, os.urandom(32)
    authority = ThrowawayAuthority()
    identities = [authority.issue(f"site-{index}") for index in range(len(updates))]
    trust = Trust(authority.root, pins_of(identities))
    clocks, server = {identity.name: Clock() for identity in identities}, Clock()

    sites, roster, seeds, sealed = {}, [], {}, {}
    for identity, update in zip(identities, updates, strict=True):
        with clocks[identity.name].running():
            sites[identity.name] = Update(identity, trust, {"w": update}, DEFAULT_RANGE)
            roster.append(sites[identity.name].offer(context))
    first = min(sites)
    with clocks[first].running():
        sites[first].upload(roster, sites.keys(), counts[0] / sum(counts))
    with server.running():
        roster = with_keys(roster, sites[first].sealed_keys)
        total = MaskedTotal(sites.keys(), size, np.uint32)
        digest = roster_digest(roster)
    for (name, site), count in zip(sites.items(), counts, strict=True):
        with clocks[name].running():
            upload = site.upload(roster, sites.keys(), count / sum(counts))
        with server.running():
            total.add(name, upload)
        uploaded = sum(chunk.nbytes for chunk in upload)
        del upload
    for name, site in sites.items():
        with clocks[name].running():
            seeds[name], sealed[name] = site.reveal(digest, {})
    with server.running():
        opened = total.open(seeds)
        average = decode(opened, size, DEFAULT_RANGE)
    for name, site in sites.items():
        with clocks[name].running():
            site.verify(opened, sealed)

    error = largest_error(average, updates, counts) if with_error else None
    return Cost(median_seconds(list(clocks.values())), server.seconds, uploaded / size, error)


def flower_cost(updates: Vectors, counts: Sequence[int]) -> Cost:
    """Sites run the client mod's own stages.

    The server's workflow needs a live grid, so its arithmetic is called here in the same order.
    """
    from flwr.common import bytes_to_ndarray, ndarrays_to_parameters
    from flwr.common.secure_aggregation import ndarrays_arithmetic as arithmetic
    from flwr.common.secure_aggregation.quantization import dequantize
    from flwr.common.secure_aggregation.secaggplus_constants import Key
    from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen
    from flwr.server.workflow import SecAggPlusWorkflow

    # The package exports a function under the module's name, which hides it from `import`.
    mod = importlib.import_module("flwr.client.mod.secure_aggregation.secaggplus_mod")
    sites, size = len(updates), updates[0].size
    defaults = SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=1.0)
    clip, levels = defaults.clipping_range, defaults.quantization_range
    modulus = defaults.modulus_range
    settings = {
        Key.SAMPLE_NUMBER: sites,
        Key.SHARE_NUMBER: sites,
        Key.THRESHOLD: 2,
        Key.CLIPPING_RANGE: clip,
        Key.TARGET_RANGE: levels,
        Key.MOD_RANGE: modulus,
        Key.MAX_WEIGHT: float(max(counts)),
    }
    states = [mod.SecAggPlusState(nid=node) for node in range(sites)]
    for state in states:
        mod._setup(state, settings)
    keys = {str(state.nid): [state.pk1, state.pk2] for state in states}
    inboxes = [{Key.SOURCE_LIST: [], Key.CIPHERTEXT_LIST: []} for _ in states]
    for state in states:
        sent = mod._share_keys(state, keys)
        for node, shares in zip(sent[Key.DESTINATION_LIST], sent[Key.CIPHERTEXT_LIST], strict=True):
            inboxes[node][Key.SOURCE_LIST].append(state.nid)
            inboxes[node][Key.CIPHERTEXT_LIST].append(shares)

    whole = sites <= FLOWER_WHOLE_SITES
    clocks = [Clock() for _ in range(sites if whole else FLOWER_FEW_SITES)]
    server, total = Clock(), []
    for node, clock in enumerate(clocks):
        trained = ndarrays_to_parameters([updates[node]])
        with clock.running():
            reply = mod._collect_masked_vectors(states[node], inboxes[node], counts[node], trained)
        upload = reply[Key.MASKED_PARAMETERS]
        uploaded = sum(map(len, upload))
        with server.running():
            arrays = [bytes_to_ndarray(array) for array in upload]
            total = arithmetic.parameters_addition(total, arrays) if total else arrays
        del reply, upload, arrays
    if not whole:
        return Cost(median_seconds(clocks), upload=uploaded / size)

    with server.running():
        total = arithmetic.parameters_mod(total, modulus)
        shapes = arithmetic.get_parameters_shape(total)
        for state in states:
            mask = pseudo_rand_gen(state.rd_seed, modulus, shapes)
            total = arithmetic.parameters_subtraction(total, mask)
        weight, total = arithmetic.factor_extract(arithmetic.parameters_mod(total, modulus))
        [average] = dequantize(total, clip, levels)
        # Each site shifted its values up by the range, and dequantize undoes one such shift.
        average -= (sites - 1) * clip
        average *= levels / weight
    error = largest_error(average, updates, counts)
    return Cost(median_seconds(clocks), server.seconds, uploaded / size, error)


def ckks_cost(updates: Vectors, counts: Sequence[int]) -> Cost:
    """The defaults of NVFlare's HEBuilder, one full ciphertext at a time."""
    import tenseal

    degree = 8192
    context = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS,
        poly_modulus_degree=degree,
        coeff_mod_bit_sizes=[60, 40, 40],
        encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC,
        n_threads=1,
    )
    context.global_scale = 2**40
    size, slots = updates[0].size, degree // 2
    shares = [np.float64(count / sum(counts)) for count in counts]
    encrypting, server, decrypting = [Clock() for _ in updates], Clock(), Clock()
    average, uploaded = np.empty(size), 0
    for start in range(0, size, slots):
        part, uploads = slice(start, start + slots), []
        for update, share, clock in zip(updates, shares, encrypting, strict=True):
            with clock.running():
                uploads.append(tenseal.ckks_vector(context, update[part] * share).serialize())
        uploaded += len(uploads[0])
        with server.running():
            total = tenseal.ckks_vector_from(context, uploads[0])
            for upload in uploads[1:]:
                total.add_(tenseal.ckks_vector_from(context, upload))
            download = total.serialize()
        with decrypting.running():
            average[part] = tenseal.ckks_vector_from(context, download).decrypt()
    site = median_seconds(encrypting) + decrypting.seconds
    return Cost(site, server.seconds, uploaded / size, largest_error(average, updates, counts))


def measure(
    size: int, site_counts: Sequence[int], repeats: int, *, with_ckks: bool
) -> dict[int, dict[str, Cost]]:
    random = np.random.default_rng(0)
    updates, counts, costs = [], [], {}
    for sites in site_counts:
        print(f"measuring {sites} sites", file=sys.stderr)
        while len(updates) < sites:
            updates.append(random.standard_normal(size, np.float32) / 10)
            counts.append(int(random.integers(100, 10_000)))
        # In turns, so that a change in the machine's load falls on both.
        bare, ours = [], []
        for repeat in range(repeats):
            bare.append(bare_cost(sites, size))
            ours.append(fedicd_cost(updates, counts, with_error=repeat == 0))
        costs[sites] = {
            BARE: median_cost(bare),
            FEDICD: median_cost(ours),
            FLOWER: flower_cost(updates, counts),
        }
        if not with_ckks:
            continue
        if sites == site_counts[0]:
            costs[sites][CKKS] = ckks = ckks_cost(updates, counts)
        else:
            costs[sites][CKKS] = Cost(ckks.site, upload=ckks.upload)
    return costs


def ratios(costs: dict[str, Cost]) -> tuple[float, float | None, float]:
    ours = costs[FEDICD].site
    ckks = costs[CKKS].site / ours if CKKS in costs else None
    return costs[FLOWER].site / ours, ckks, ours / costs[BARE].site


def print_tables(costs: dict[int, dict[str, Cost]]) -> None:
    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    print("| Sites | Scheme | Site CPU s | Server CPU s | Bytes up a parameter | Largest error |")
    print("|--:|---|--:|--:|--:|--:|")
    for sites, schemes in costs.items():
        for name, cost in schemes.items():
            print(
                f"| {sites} | {name} | {cost.site:.3f} | {cell(cost.server, '.3f')} "
                f"| {cell(cost.upload, '.2f')} | {cell(cost.error, '.1e')} |"
            )
    print("\nRatios of a site's CPU:\n")
    print("| Sites | Flower / fedicd | CKKS / fedicd | fedicd / keystreams |")
    print("|--:|--:|--:|--:|")
    for sites, schemes in costs.items():
        flower, ckks, bare = ratios(schemes)
        print(f"| {sites} | {flower:.1f} | {cell(ckks, '.0f')} | {bare:.2f} |")


def failures(costs: dict[int, dict[str, Cost]]) -> Iterator[str]:
    for sites, schemes in costs.items():
        for name, cost in schemes.items():
            if cost.error is not None and not cost.error < WRONG:
                yield f"{name} gave a wrong average at {sites} sites"
    flower, ckks, bare = ratios(costs[TARGET_SITES])
    where = f"at {TARGET_SITES} sites"
    if flower < LEAST_FLOWER:
        yield f"{where}, Flower costs {flower:.2f} times fedicd, under {LEAST_FLOWER}"
    if ckks is not None and ckks < LEAST_CKKS:
        yield f"{where}, CKKS costs {ckks:.1f} times fedicd, under {LEAST_CKKS}"
    if bare > MOST_BARE:
        yield f"{where}, fedicd costs {bare:.2f} times its keystreams, over {MOST_BARE}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=10_000_000)
    parser.add_argument(
        "--sites",
        type=int,
        nargs="+",
        default=[3, 5, 10, 20],
        help=f"{TARGET_SITES} is always measured, because the targets are set there",
    )
    parser.add_argument("--repeats", type=int, default=5, help="of fedicd and the keystreams")
    parser.add_argument("--no-ckks", action="store_true", help="it takes most of the time")
    args = parser.parse_args()
    if args.parameters < 1 or args.repeats < 1 or min(args.sites) < 2:
        parser.error("give at least one parameter, one repeat and two sites")
    # Flower reads this when it is imported.
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    try:
        packages = ["flwr", *([] if args.no_ckks else ["tenseal"]), "cryptography", "numpy"]
        versions = [f"{name} {version(name)}" for name in packages]
    except PackageNotFoundError as missing:
        sys.exit(f"{missing.name} is not installed. Install the `benchmarks` extra.")

    costs = measure(
        args.parameters,
        sorted({TARGET_SITES, *args.sites}),
        args.repeats,
        with_ckks=not args.no_ckks,
    )
    print(f"{args.parameters:,} float32 parameters; {', '.join(versions)}")
    print(f"fedicd and the keystreams: median of {args.repeats}\n")
    print_tables(costs)
    print(f"\n{NOTES}")
    if failed := list(failures(costs)):
        sys.exit("\n".join(failed))


if __name__ == "__main__":
    main()
