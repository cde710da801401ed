"""Training, start-up and coding against an earlier commit, in CPU seconds on one thread.

    python benchmarks/speed.py NOTES [--against 840b9ba] [--run FOLDER]

NOTES has a.jsonl, b.jsonl and c.jsonl, on which each version runs its default job with no encoder,
and d.jsonl, which each codes with the model that it trained. This version also codes it on two
cores, which needs an idle machine. It fails if a ratio misses its target. `--run` keeps the models,
and a second run with it does not train again. The first run of a checkout also compiles its loops.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
FEDICD = "from fedicd.cli.main import main; main()"
TARGETS = {"training": 1 / 2, "start-up": 1 / 2, "coding a note": 1 / 3}
LEAST_FROM_TWO_CORES = 1.6
STARTS, CODINGS = 7, 3


class Version:
    def __init__(self, tree: Path, scratch: Path) -> None:
        self._tree, self.scratch = tree, scratch
        subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "custom"], check=True)

    def run(self, *arguments: str | Path, threads: int = 1, text: str = "") -> tuple[float, float]:
        """Its CPU seconds, and those on the clock."""
        env = os.environ | {
            "PYTHONPATH": str(self._tree / "custom"),
            "XDG_CACHE_HOME": str(self.scratch / "cache"),
            "OMP_NUM_THREADS": str(threads),
        }
        cpu, clock = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
        command = [sys.executable, "-c", FEDICD, *arguments]
        done = subprocess.run(command, input=text, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu, time.monotonic() - clock

    def train(self, notes: Path) -> float | None:
        """None if it already has a model."""
        if (self.scratch / "run").exists():
            return None
        sites = [f"--site={site}={notes / site}.jsonl" for site in "abc"]
        job = ["icd-head", "--engine=inprocess", "--set=encoder=none", *sites]
        return self.run("simulate", *job, "--out", self.scratch / "run")[0]

    def start(self) -> tuple[float, float]:
        """As in prediction.py, start-up is the time for one short note."""
        return self.run("predict", self.scratch / "run", "-", text="Paciente con fiebre.")

    def code(self, notes: Path, threads: int = 1) -> tuple[float, float]:
        out = self.scratch / "codes.jsonl"
        out.unlink(missing_ok=True)
        return self.run("predict", self.scratch / "run", notes, "--out", out, threads=threads)


def checked_out(commit: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", commit])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def meets(name: str, earlier: float, now: float, unit: str = "s") -> bool:
    ratio, target = now / earlier, TARGETS[name]
    print(
        f"{name}: {now:.2f} {unit} against {earlier:.2f}, {ratio:.2f} of it (target {target:.2f})"
    )
    return ratio <= target


def compare(earlier: Version, own: Version, notes: Path) -> list[bool]:
    met, uncoded = [], notes / "d.jsonl"
    before, now = (version.train(notes) for version in (earlier, own))
    if before and now:
        met.append(meets("training", before, now))

    count = len(uncoded.read_bytes().splitlines())
    # By turns, so that both meet the same load. The first fills the cache, and is left out.
    turns = [[version.start() for version in (earlier, own)] for _ in range(1 + STARTS)]
    starts = [statistics.median(turn[n][0] for turn in turns[1:]) for n in range(2)]
    met.append(meets("start-up", starts[0], starts[1]))

    runs = [
        (earlier.code(uncoded), own.code(uncoded), own.code(uncoded, threads=2))
        for _ in range(CODINGS)
    ]
    wholes = [statistics.median(run[n][0] for run in runs) for n in range(2)]
    each = [1000 * (wholes[n] - starts[n]) / count for n in range(2)]
    met.append(meets("coding a note", each[0], each[1], "ms"))

    start = statistics.median(turn[1][1] for turn in turns[1:])
    gain = statistics.median((one[1] - start) / (two[1] - start) for _, one, two in runs)
    print(f"two cores: {gain:.2f} times as many notes a second (target {LEAST_FROM_TWO_CORES})")
    return [*met, gain >= LEAST_FROM_TWO_CORES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notes", type=Path)
    parser.add_argument("--against", default="840b9ba")
    parser.add_argument("--run", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = (args.run or Path(name)).resolve()
        earlier = Version(checked_out(args.against, Path(name, "tree")), scratch / args.against)
        if not all(compare(earlier, Version(REPOSITORY, scratch / "now"), args.notes)):
            sys.exit("a target is missed")


if __name__ == "__main__":
    main()
