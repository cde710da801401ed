"""A head job at the size of Lebeña et al., over real NVFlare, and at a tenth of it.

    python benchmarks/paper_size.py [--notes 13500] [--set head=linear]

Two sites, notes of 800 generated words, 1,773 codes, a small encoder and an empty cache.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from watching import peak_memory, write_notes

from fedicd.simulation.simulate import simulate

LIMIT_GB = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=int, default=13_500, help="at each site")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    overrides = ["encoder=google/bert_uncased_L-2_H-128_A-2", *args.set]
    measured = []
    for size in (args.notes // 10, args.notes):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            notes = {s: write_notes(folder / s, size, 800, 1773, n) for n, s in enumerate("ab")}
            with peak_memory() as peaks:
                options = {"policy": "two-site", "overrides": overrides, "cache": folder / "cache"}
                simulate("icd-head", notes, folder / "run", announce=print, **options)
            metrics = json.loads((folder / "run" / "metrics.json").read_text())
        measured.append((metrics["seconds"]["job"], peaks["site"]))
        print(
            f"{size} notes a site, {metrics['labels']['codes']} codes: "
            f"{metrics['seconds']['job']:.0f} s, largest site {peaks['site']:.2f} GB"
        )
    time_growth, memory_growth = (large / small for small, large in zip(*measured, strict=True))
    print(f"ten times the notes: {time_growth:.1f} times the time, {memory_growth:.1f} the memory")
    if measured[-1][1] > LIMIT_GB or max(time_growth, memory_growth) > 10:
        sys.exit("over a limit")


if __name__ == "__main__":
    main()
