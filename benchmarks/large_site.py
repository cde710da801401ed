"""How a job's memory and CPU grow with a site's notes.

    python benchmarks/large_site.py NOTES.jsonl [--sizes 10000 100000] [--rounds 15]

For each size the default job runs in one process, at a site with the first so many of NOTES and at
two with 100 others each. So the figures include the server, those sites, and the own models. It
fails over 4 GB of anonymous memory, if the CPU grows a tenth faster than the notes, or if what
`fedicd site check` estimates is out by over a factor of two. Linux only.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from fedicd.assets import asset_folder

FEDICD = [sys.executable, "-c", "from fedicd.cli.main import main; main()"]
SMALL_SITE, MOST_GB, MOST_GROWTH, MOST_ERROR = 100, 4, 1.1, 2
SECONDS = {"s": 1, "min": 60, "h": 3600}


class Cost(NamedTuple):
    seconds: float
    memory_gb: float
    transfers_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:,.0f} s, {self.memory_gb:.2f} GB, {self.transfers_mb:.0f} MB moved"


def measured(*arguments: str | Path) -> tuple[float, float]:
    """A command's CPU seconds, and its peak of anonymous memory in GB."""
    env, peak = os.environ | {"OMP_NUM_THREADS": "1"}, 0
    process = subprocess.Popen([*FEDICD, *arguments], env=env, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
        time.sleep(0.05)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode:
        sys.exit("the job failed")
    return sum(ended[2][:2]), peak * 1024 / 1e9


def estimated(rounds: int, scratch: Path) -> Cost:
    """By `site check`, at the large site."""

    def fedicd(*arguments: str | Path) -> str:
        env = os.environ | {"OMP_NUM_THREADS": "1"}
        run = subprocess.run([*FEDICD, *arguments], cwd=scratch, env=env, capture_output=True)
        return " ".join(run.stdout.decode().split())

    kit = "consortium/kits/norte"
    fedicd("provision", "template")
    fedicd("provision", "central", "federation.yaml", "--out", "consortium")
    fedicd("site", "init", kit, "--state", "state", "--dataset", "default=a.jsonl")
    fedicd("job", "new", "icd-head", f"--set=rounds={rounds}", "--out", "job")
    shown = fedicd("site", "check", kit, "job")
    found = re.search(r"about ([\d.]+) (\w+) of work.*?\(([\d,]+) MB\); ([\d.]+) GB", shown)
    if not found:
        sys.exit(shown)
    amount, unit, transfers, memory = found.groups()
    return Cost(float(amount) * SECONDS[unit], float(memory), float(transfers.replace(",", "")))


def job(notes: Path, size: int, rounds: int, scratch: Path) -> Cost:
    with notes.open("rb") as lines:
        for site, count in {"b": SMALL_SITE, "c": SMALL_SITE, "a": size}.items():
            if len(own := list(itertools.islice(lines, count))) < count:
                sys.exit(f"{notes} needs {size + 2 * SMALL_SITE:,} notes")
            (scratch / f"{site}.jsonl").write_bytes(b"".join(own))
    policy = yaml.safe_load((asset_folder("policies") / "standard.yaml").read_text())
    (scratch / "policy.yaml").write_text(yaml.safe_dump(policy | {"max_share": 1.0}))
    seconds, memory = measured(
        *("simulate", "icd-head", "--engine=inprocess", f"--set=rounds={rounds}"),
        *(f"--site={site}={scratch / site}.jsonl" for site in "abc"),
        *("--policy", scratch / "policy.yaml", "--out", scratch / "run"),
    )
    # A site downloads as much as it uploads, which `many_sites.py` checks.
    log = (scratch / "run/sites/a/audit.jsonl").read_text().splitlines()
    return Cost(seconds, memory, 2e-6 * sum(json.loads(line).get("size") or 0 for line in log))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notes", type=Path)
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    found, errors = [], []
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            found.append(job(args.notes, size, args.rounds, Path(scratch)))
            print(f"{size:,} notes: {found[-1]}", flush=True)
            estimate = estimated(args.rounds, Path(scratch))
        print(f"  `site check`: {estimate}", flush=True)
        errors += [max(a / b, b / a) for a, b in zip(estimate, found[-1], strict=True)]
    growth, notes = found[1].seconds / found[0].seconds, args.sizes[1] / args.sizes[0]
    print(f"{notes:g} times the notes take {growth:.1f} times the CPU")
    print(f"`site check` is out by a factor of up to {max(errors):.2f}")
    if found[1].memory_gb > MOST_GB or growth > MOST_GROWTH * notes or max(errors) > MOST_ERROR:
        sys.exit("over a limit")


if __name__ == "__main__":
    main()
