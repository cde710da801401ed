"""The CPU cost of the whole secure sum, against generating its keystreams and nothing else.

    python benchmarks/secure_sum.py [--parameters 10000000] [--sites 5]

With K sites, each site makes K streams (its own and K - 1 pairwise) and the server makes K.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from unittest import mock

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedicd.secagg import weighted_average
from fedicd.secagg.masks import BLOCK_BYTES, aligned_bytes
from fedicd.secagg.total import MaskedTotal

LIMIT = 3.0


def keystreams(streams: int, size: int) -> None:
    """As cheaply as the library allows: into one reused buffer that stays in the cache."""
    zeros, buffer = aligned_bytes(BLOCK_BYTES).data, aligned_bytes(BLOCK_BYTES + 16).data
    for _ in range(streams):
        stream = Cipher(algorithms.AES256(os.urandom(32)), modes.CTR(bytes(16))).encryptor()
        for start in range(0, size, BLOCK_BYTES):
            stream.update_into(zeros[: size - start], buffer)


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=10_000_000)
    parser.add_argument("--sites", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    sites, size = args.sites, args.parameters
    random = np.random.default_rng(0)
    updates = [{"w": random.standard_normal(size, np.float32) / 10} for _ in range(sites)]
    counts = random.integers(100, 10_000, sites).tolist()

    with mock.patch.object(MaskedTotal, "add", autospec=True, side_effect=MaskedTotal.add) as add:
        average = weighted_average(updates, counts)["w"]
    uploaded = sum(chunk.nbytes for chunk in add.call_args.args[2])
    del add
    exact = sum(n * u["w"].astype(np.float64) for u, n in zip(updates, counts, strict=True))
    error = np.abs(average - exact / sum(counts)).max()

    bare, whole = [], []
    for _ in range(args.repeats):
        bare.append(cpu_seconds(lambda: keystreams(sites * (sites + 1), 4 * size)))
        whole.append(cpu_seconds(lambda: weighted_average(updates, counts)))
    ratio = statistics.median(whole) / statistics.median(bare)
    print(f"{sites} sites, {size:,} parameters, median of {args.repeats}")
    print(f"keystreams alone: {statistics.median(bare):.3f} CPU s")
    print(f"whole sum:        {statistics.median(whole):.3f} CPU s, {ratio:.2f} times that")
    print(f"upload: {uploaded / size:.6f} bytes a parameter; largest error {error:.1e}")
    if ratio > LIMIT:
        sys.exit(f"over the limit of {LIMIT} times")


if __name__ == "__main__":
    main()
