"""What `fedicd review refit` gains from signed sheets, by their number.

    python benchmarks/refit.py CORPORA OUT

CORPORA has the folders codiesp/, tcga/ and vaers/, each with sites/ and dev-by-site/. For each, a
model is trained on some of the notes, in an order drawn with seed 0. The next ones stand for signed
sheets, without evidence. The score is the micro-F1 of the suggestions on development notes. It
fails if a refit loses more than 0.01.
"""

import argparse
import itertools
import random
import sys
from dataclasses import replace
from pathlib import Path

from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source
from fedicd.corpus.writing import write_notes
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.hardware import Hardware
from fedicd.review.fitter import Fitter
from fedicd.simulation.one_hospital import train_alone

SHEETS = (20, 80, 250)
# Notes of the first model, and development notes.
SIZES = {"codiesp": (250, 250), "tcga": (250, 300), "vaers": (1000, 1000)}
MOST_LOST = 0.01


def shuffled(folder: Path, most: int) -> list[Note]:
    notes = [n for p in sorted(folder.iterdir()) for n in itertools.islice(read_notes(p), 5000)]
    return random.Random(0).sample(notes, min(most, len(notes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("out", type=Path)
    args, hardware, lost = parser.parse_args(), Hardware.choose("cpu"), 0.0
    for corpus, (first, held) in SIZES.items():
        notes = shuffled(args.corpora / corpus / "sites", first + SHEETS[-1])
        dev, run = shuffled(args.corpora / corpus / "dev-by-site", held), args.out / corpus
        if not run.exists():
            write_notes(path := args.out / f"{corpus}.jsonl", notes[:first])
            train_alone(Source(notes=path), run, ["split.test=0"], hardware, lambda line: None)
        bundle = Bundle.from_files(read_bundle_files(run / "model"), corpus)
        fitter = Fitter(bundle, run / "model", hardware, lambda *_: None)
        before = fitter.coder(bundle).evaluate(dev)["micro_f1"]
        print(f"{corpus}: {before:.3f} from {first:,} notes", flush=True)
        for count in SHEETS:
            refitted = fitter.fitted([replace(n, evidence=()) for n in notes[first:][:count]])
            after = fitter.coder(refitted).evaluate(dev)["micro_f1"]
            print(
                f"  {count} sheets: {after:.3f}, with {len(refitted.wordings)} wordings", flush=True
            )
            lost = max(lost, before - after)
    if lost > MOST_LOST:
        sys.exit(f"a refit lost {lost:.3f}")


if __name__ == "__main__":
    main()
