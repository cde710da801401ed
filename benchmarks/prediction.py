"""How many notes a second `fedicd predict` codes on one core.

    python benchmarks/prediction.py MODEL NOTES

Start-up is the time for one short note. It fails if the rate after that is under 20, the target for
a model without an encoder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fedicd.corpus.reading import read_notes

FEDICD = Path(sys.executable).with_name("fedicd")
LEAST = 20


def seconds_for(model: Path, notes: Path, out: Path) -> float:
    start = time.monotonic()
    subprocess.run([FEDICD, "predict", model, notes, "--out", out], check=True, capture_output=True)
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("notes", type=Path)
    args = parser.parse_args()
    words = [len(note.text.split()) for note in read_notes(args.notes)]
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        one, out = Path(scratch, "one.jsonl"), Path(scratch, "codes.jsonl")
        one.write_text('{"id": "1", "text": "fiebre"}\n')
        start_up, whole = (seconds_for(args.model, notes, out) for notes in (one, args.notes))
    rate = len(words) / (whole - start_up)
    print(f"{len(words):,} notes of {sum(words) / len(words):.0f} words: {whole:.1f} s")
    print(f"start-up: {start_up:.1f} s")
    print(f"then {rate:.1f} notes a second, {rate / LEAST:.2f} times the target")
    if rate < LEAST:
        sys.exit(f"that is under {LEAST} notes a second")


if __name__ == "__main__":
    main()
