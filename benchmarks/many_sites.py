"""What each sum of a whole job sends and fetches at one site, however many sites there are.

    python benchmarks/many_sites.py [--sites 20] [--notes 1000] [--set rounds=2]
    python benchmarks/many_sites.py --folder FOLDER      # one .jsonl file for each site
    python benchmarks/many_sites.py --nvflare 3 10       # the server's memory, on real NVFlare

Otherwise all sites run in this process. "Vector" counts the numbers of a sum, and "all" adds its
keys, certificates and signatures, and what the site releases.
"""

import argparse
import itertools
import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from watching import peak_memory, write_notes

from fedicd.protocol.replies import REPLIES, CountTable, Masked
from fedicd.protocol.tasks import TASKS, Contribute, Finish
from fedicd.protocol.wire import Packet, unpack
from fedicd.simulation.inprocess import InProcessTransport
from fedicd.simulation.simulate import simulate

MOST_DOWN_TO_UP, MOST_TO_POOLED, MOST_SERVER_GROWTH = 1.2, 5, 1.2


@dataclass
class Traffic:
    """Of one sum at one site, in bytes."""

    purpose: str
    vector_up: int = 0
    vector_down: int = 0
    all_up: int = 0
    all_down: int = 0
    pooled_table: int = 0


def measure(notes: Mapping[str, Path], run: Path, overrides: list[str]) -> list[Traffic]:
    sums, send, watched = list[Traffic](), InProcessTransport.send, min(notes)
    ahead = 0

    def counted(transport: InProcessTransport, packet: Packet, *others: Any) -> Iterator[Any]:
        nonlocal ahead
        task = unpack(TASKS, packet)
        for site, answer in send(transport, packet, *others):
            reply = unpack(REPLIES, answer)
            size = sum(array.nbytes for array in reply.arrays)
            # Each site releases a part of it.
            if isinstance(reply, CountTable):
                sums[-1].pooled_table += size
            if site == watched and isinstance(task, Contribute):
                sums.append(Traffic(task.purpose))
            if site == watched and sums and not isinstance(task, Finish):
                traffic = sums[-1]
                # Parcels belong to the task that follows them.
                ahead += sum(array.nbytes for array in task.arrays)
                if task.kind != "parcel":
                    # The best round's model, before `final`, is no part of that sum.
                    if task.kind == "open":
                        traffic.vector_down += ahead
                    traffic.all_down += ahead + len(packet["header"])
                    ahead = 0
                traffic.vector_up += size * isinstance(reply, Masked)
                traffic.all_up += reply.size_in_bytes()
            yield site, answer

    with mock.patch.object(InProcessTransport, "send", counted):
        simulate("icd-head", notes, run, overrides=overrides, engine="inprocess", announce=print)
    return sums


def print_table(sums: list[Traffic]) -> None:
    print("\n| Purpose | Sums | Vector up, kB | Vector down, kB | All up, kB | All down, kB |")
    print("|---|--:|--:|--:|--:|--:|")
    for purpose in dict.fromkeys(traffic.purpose for traffic in sums):
        own = [traffic for traffic in sums if traffic.purpose == purpose]
        names = ("vector_up", "vector_down", "all_up", "all_down")
        cells = (f"{sum(getattr(t, name) for t in own) / 1e3:,.0f}" for name in names)
        print(f"| {purpose} | {len(own)} | {' | '.join(cells)} |")


def failures(sums: list[Traffic]) -> Iterator[str]:
    ratio = max(traffic.vector_down / traffic.vector_up for traffic in sums)
    print(f"\nLargest download of a vector against its upload: {ratio:.2f}")
    if ratio > MOST_DOWN_TO_UP:
        yield f"a download is over {MOST_DOWN_TO_UP} times its upload"
    if small := [t for t in sums if t.all_down > MOST_DOWN_TO_UP * t.all_up]:
        print(
            f"With all else, {len(small)} of {len(sums)} sums are over {MOST_DOWN_TO_UP}. "
            f"They fetch up to {max(t.all_down - t.all_up for t in small) / 1e3:,.0f} kB more "
            "than they send."
        )
        for t in small:
            print(f"  {t.purpose}: {t.all_up:,} bytes up and {t.all_down:,} down")
    for table in (traffic for traffic in sums if traffic.pooled_table):
        ratio = max(table.vector_up, table.vector_down) / table.pooled_table
        print(f"{table.purpose}: {ratio:.2f} times the pooled {table.pooled_table / 1e6:.2f} MB")
        if ratio > MOST_TO_POOLED:
            yield f"{table.purpose} take over {MOST_TO_POOLED} times their pooled table"


def in_process(notes: Mapping[str, Path], scratch: Path, overrides: list[str]) -> list[str]:
    sums = measure(notes, scratch / "run", overrides)
    print_table(sums)
    failed = list(failures(sums))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{len(notes)} sites finished in {time.process_time():,.0f} CPU s and {peak:.1f} GB")
    return failed


def on_nvflare(
    notes: Mapping[str, Path], counts: list[int], scratch: Path, overrides: list[str]
) -> list[str]:
    servers = []
    for count in counts:
        own, start = dict(itertools.islice(notes.items(), count)), time.monotonic()
        with peak_memory() as peaks:
            simulate(
                "icd-head", own, scratch / f"run{len(servers)}", overrides=overrides, announce=print
            )
        servers.append(peaks["server"])
        print(
            f"{count} sites finished in {time.monotonic() - start:,.0f} s. The server peaked at "
            f"{peaks['server']:.3f} GB, and the largest site at {peaks['site']:.2f} GB"
        )
    if not all(servers):
        return ["the server's job process was not found"]
    growth = servers[1] / servers[0]
    print(f"The server's peak against that at {counts[0]} sites: {growth:.2f}")
    return [f"that is over {MOST_SERVER_GROWTH}"] if growth > MOST_SERVER_GROWTH else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--notes", type=int, default=1000)
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    parser.add_argument(
        "--nvflare",
        type=int,
        nargs=2,
        metavar=("FEW", "MANY"),
        help="two jobs of two rounds, with these numbers of sites",
    )
    args = parser.parse_args()
    sites = max(args.nvflare) if args.nvflare else args.sites
    with tempfile.TemporaryDirectory() as scratch:
        if args.folder:
            notes = {path.stem: path for path in sorted(args.folder.glob("*.jsonl"))[:sites]}
        else:
            notes = {
                f"s{n}": write_notes(Path(scratch, f"{n}.jsonl"), args.notes, 800, 1000, n)
                for n in range(sites)
            }
        if not args.nvflare:
            failed = in_process(notes, Path(scratch), ["encoder=none", *args.overrides])
        elif len(notes) < sites:
            parser.error(f"{args.folder} has notes for only {len(notes)} sites")
        else:
            overrides = ["encoder=none", "rounds=2", *args.overrides]
            failed = on_nvflare(notes, sorted(args.nvflare), Path(scratch), overrides)
    if failed:
        sys.exit("\n".join(failed))


if __name__ == "__main__":
    main()
