"""How a job's memory and CPU grow with a site's notes.

    python benchmarks/large_site.py NOTES.jsonl [--sizes 10000 100000] [--rounds 15]

For each size the default job runs in one process, at a site with the first so many of NOTES and at
two with 100 others each. So the figures include the server, those sites, and the own models. It
fails over 4 GB of anonymous memory, or if the CPU grows a tenth faster than the notes. Linux only.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from fedicd.assets import asset_folder

FEDICD = [sys.executable, "-c", "from fedicd.cli.main import main; main()"]
SMALL_SITE, MOST_GB, MOST_GROWTH = 100, 4, 1.1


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


def job(notes: Path, size: int, rounds: int, scratch: Path) -> tuple[float, float]:
    with notes.open("rb") as lines:
        for site, count in {"b": SMALL_SITE, "c": SMALL_SITE, "a": size}.items():
            if len(own := list(itertools.islice(lines, count))) < count:
                sys.exit(f"{notes} needs {size + 2 * SMALL_SITE:,} notes")
            (scratch / f"{site}.jsonl").write_bytes(b"".join(own))
    policy = yaml.safe_load((asset_folder("policies") / "standard.yaml").read_text())
    (scratch / "policy.yaml").write_text(yaml.safe_dump(policy | {"max_share": 1.0}))
    return measured(
        *("simulate", "icd-head", "--engine=inprocess", f"--set=rounds={rounds}"),
        *(f"--site={site}={scratch / site}.jsonl" for site in "abc"),
        *("--policy", scratch / "policy.yaml", "--out", scratch / "run"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notes", type=Path)
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    found = []
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            found.append(job(args.notes, size, args.rounds, Path(scratch)))
        print(f"{size:,} notes: {found[-1][0]:.0f} CPU seconds, {found[-1][1]:.2f} GB", flush=True)
    (few, _), (many, peak) = found
    notes = args.sizes[1] / args.sizes[0]
    print(f"{notes:g} times the notes take {many / few:.1f} times the CPU")
    if peak > MOST_GB or many / few > MOST_GROWTH * notes:
        sys.exit("over a limit")


if __name__ == "__main__":
    main()
