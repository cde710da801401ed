"""What the cache of the catalogue saves a process that starts, in CPU seconds on one thread.

    python benchmarks/start_up.py

It trains the default head without an encoder on generated notes. Then new processes build that head
as a site does, and code one note, by turns with an empty cache and with a full one. It fails if the
full cache does not make the building twice as fast, or if it changes the suggestions.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from fedicd.simulation.demo import write_synthetic_notes

FEDICD = Path(sys.executable).with_name("fedicd")
REPEATS, LEAST = 3, 2
BUILD = """
import time
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.mention.features import Featuriser

start = time.process_time()
labels = LabelSet("full", ["I10"], {"I10": 5}, 5, closed=False)
Featuriser(labels, Catalogue.of("icd10cm", {}), DIAGNOSES)
print(time.process_time() - start)
"""


def run(cache: Path, *command: str | Path) -> tuple[float, bytes]:
    """Its CPU seconds, and what it printed."""
    env = os.environ | {"XDG_CACHE_HOME": str(cache), "OMP_NUM_THREADS": "1"}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, input=b"Fiebre.", env=env, check=True, stdout=subprocess.PIPE)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done.stdout


def report(name: str, seconds: list[float]) -> float:
    empty, full = (statistics.median(seconds[start::2]) for start in (0, 1))
    print(f"{name}: {empty:.2f} s with an empty cache, {full:.2f} s then, {empty / full:.1f} times")
    return empty / full


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sites = [f"--site={site}={path}" for site, path in write_synthetic_notes(scratch).items()]
        job = ["icd-head", "--engine=inprocess", "--set=encoder=none", "--set=rounds=1", *sites]
        run(scratch / "training", FEDICD, "simulate", *job, "--out", scratch / "run")
        caches = [scratch / f"cache-{turn // 2}" for turn in range(2 * REPEATS)]
        builds = [float(run(c / "site", sys.executable, "-c", BUILD)[1]) for c in caches]
        predictions = [run(c / "coder", FEDICD, "predict", scratch / "run") for c in caches]
    ratio = report("The catalogue and its index", builds)
    report("All of `fedicd predict`, for one note", [seconds for seconds, _ in predictions])
    if len({printed for _, printed in predictions}) != 1:
        sys.exit("the cache changed the suggestions")
    if ratio < LEAST:
        sys.exit(f"the cache makes the index under {LEAST} times as fast")


if __name__ == "__main__":
    main()
