"""200 rounds over real NVFlare: do memory, open files and disk use stay flat?

    python benchmarks/long_run.py                  # LoRA, so that sites checkpoint Adam's moments
    python benchmarks/long_run.py --set dp.epsilon=8 --set tune=none --set head=mention

It compares the median of the second tenth of the rounds with that of the last, for each kit's
processes together. Disk is the kit and its state folder, without logs, history and the ledger.
"""

import argparse
import contextlib
import math
import re
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil
from watching import write_notes

from fedicd.flare.kit import Kit
from fedicd.simulation.simulate import simulate

JOB = [
    "encoder=google/bert_uncased_L-2_H-128_A-2",
    "tune=lora",
    "head=attention",
    "labels.level=letter",
    "local_steps=1",
    "batch_size=4",
]
MAY_GROW = re.compile(r".*log.*|audit.jsonl|ledger.*|received.jsonl|progress.txt|checkpoint.json")
# A file may be open at one sample and not at another, and NVFlare's thread pools fill slowly.
SLACK = {"memory, MB": 0, "open files": 2, "threads": 10, "disk, kB": 4}
# The server also holds the history, and NVFlare its last 10,000 tasks and messages.
LIMIT = 1.1


def usage(kit: Kit) -> dict[str, float]:
    found = dict.fromkeys(SLACK, 0.0)
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if str(kit.folder) in process.cmdline():
                memory = process.memory_info()
                found["memory, MB"] += (memory.rss - memory.shared) / 1e6
                found["open files"] += process.num_fds()
                found["threads"] += process.num_threads()
    state = kit.server_state() if kit.role == "server" else kit.site_state().folder
    for path in (*kit.folder.rglob("*"), *state.rglob("*")):
        with contextlib.suppress(OSError):
            if path.is_file() and not MAY_GROW.fullmatch(path.name):
                found["disk, kB"] += path.stat().st_size / 1e3
    return found


def is_flat(name: str, samples: list[dict[str, float]]) -> bool:
    tenth, flat = math.ceil(len(samples) / 10), True
    for key, slack in SLACK.items():
        course = [
            statistics.median(s[key] for s in samples[n * tenth :][:tenth]) for n in range(10)
        ]
        # A checkpoint has one model less for as long as the latest round is the best.
        early, late = max(course[:5]) if key.startswith("disk") else course[1], course[-1]
        print(f"{name:10} {key:11}", *(f"{value:6.0f}" for value in course))
        flat &= early > 0 and late <= LIMIT * early + slack
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    kits: list[Kit] = []
    samples: dict[str, list[dict[str, float]]] = {}

    def watch(provisioned: Sequence[Kit]) -> None:
        kits.extend(provisioned)

    def sample(line: str) -> None:
        print(line, flush=True)
        # By the last round's line, the job may be writing its result or gone.
        if (found := re.match(r"Round (\d+) of", line)) and int(found[1]) < args.rounds:
            for kit in kits:
                samples.setdefault(kit.name, []).append(usage(kit))

    with tempfile.TemporaryDirectory() as folder:
        notes = {f"s{n}": write_notes(Path(folder, f"{n}.jsonl"), 40, 0, 100, n) for n in range(3)}
        simulate(
            "icd-head",
            notes,
            Path(folder, "run"),
            overrides=[*JOB, f"rounds={args.rounds}", *args.set],
            cache=Path(folder, "cache"),
            announce=sample,
            watch=watch,
        )
    verdicts = [is_flat(name, own) for name, own in samples.items()]
    if not verdicts or not all(verdicts):
        sys.exit("something grows")


if __name__ == "__main__":
    main()
