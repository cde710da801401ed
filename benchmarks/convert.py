"""Memory and time of `fedicd data convert` as the notes grow tenfold.

    python benchmarks/convert.py FOLDER [--notes 300000]

Each size is a CSV of generated notes of 800 words, with ten codes a note in a second file, which is
the layout that needs the most memory. It needs about 3 GB of disk. It fails at 1 GB of resident
memory, or if ten times the notes take over twelve times the CPU time.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
from pathlib import Path

from fedicd.icd.catalogue import builtin_terms

FEDICD = Path(sys.executable).with_name("fedicd")
WORDS = "varón de años con fiebre, tos y disnea. Niega dolor torácico; HTA en tratamiento".split()  # noqa: SIM905


def write_export(notes_file: Path, codes_file: Path, count: int) -> None:
    dice, codes = random.Random(0), [code for code in builtin_terms() if len(code) > 1]
    passages = [" ".join(dice.choices(WORDS, k=100)) for _ in range(1000)]
    with (
        notes_file.open("w", encoding="utf-8", newline="") as notes,
        codes_file.open("w", encoding="utf-8") as coded,
    ):
        writer = csv.writer(notes)
        writer.writerow(["Episodio", "NHC", "Informe"])
        coded.write("Episodio,Código\n")
        for number in range(count):
            writer.writerow([f"{number:08}", number // 2, "\n".join(dice.sample(passages, 8))])
            coded.writelines(f"{number:08},{code}\n" for code in dice.sample(codes, 10))


def convert(folder: Path, count: int) -> tuple[float, float]:
    """CPU seconds, and peak memory in GB."""
    notes, codes, out = (folder / name for name in ("notes.csv", "codes.csv", "notes.jsonl"))
    write_export(notes, codes, count)
    process = subprocess.Popen([FEDICD, "data", "convert", notes, "--codes", codes, "--out", out])
    _, status, usage = os.wait4(process.pid, 0)
    with out.open("rb") as written:
        if status or sum(1 for _ in written) != count:
            sys.exit("the conversion failed")
    for path in (notes, codes, out):
        path.unlink()
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--notes", type=int, default=300_000)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    results = {count: convert(args.folder, count) for count in (args.notes // 10, args.notes)}
    for count, (seconds, memory) in results.items():
        print(f"{count:,} notes: {seconds:.1f} CPU s, {memory:.2f} GB")
    (small, _), (large, memory) = results.values()
    print(f"ten times the notes take {large / small:.1f} times as long")
    if memory >= 1 or large > 12 * small:
        sys.exit("over the limit")


if __name__ == "__main__":
    main()
