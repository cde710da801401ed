"""How much sooner a hospital's training ends on two cores than on one.

    python benchmarks/two_cores.py NOTES.jsonl

It runs `fedicd train` with no encoder on each, and needs an idle machine. It fails under 1.6 times,
or if the two models differ.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from speed import LEAST_FROM_TWO_CORES, REPOSITORY, Version


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notes", type=Path)
    notes, seconds, models = parser.parse_args().notes, [], set()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        version = Version(REPOSITORY, scratch)
        # This compiles the loops and fills the cache, which only the first would otherwise pay for.
        version.run("data", "sample", "--out", scratch / "sample")
        version.run("train", scratch / "sample/norte.jsonl", "--out", scratch / "first")
        for cores in (1, 2):
            out = scratch / f"run-{cores}"
            cpu, clock = version.run("train", notes, "--out", out, threads=cores)
            print(f"on {cores}: {clock:.0f} s, and {cpu:.0f} s of CPU", flush=True)
            seconds.append(clock)
            models.add((out / "model/head.safetensors").read_bytes())
    gain = seconds[0] / seconds[1]
    print(f"two cores: {gain:.2f} times as fast (target {LEAST_FROM_TWO_CORES})")
    if len(models) > 1:
        sys.exit("the models differ")
    if gain < LEAST_FROM_TWO_CORES:
        sys.exit("the target is missed")


if __name__ == "__main__":
    main()
