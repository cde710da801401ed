"""VAERS as Lebeña et al.'s hospitals: a few coded notes, and many more without codes.

    python benchmarks/vaers_sites.py FOLDER OUT [--coded 1000] [--uncoded 9000]

FOLDER has sites/ and dev-by-site/, whose files are shuffled. Each site's first notes keep their
codes, and the next lose them. OUT gets a.jsonl, b.jsonl, c.jsonl and dev.jsonl.
"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path

from fedicd.corpus.reading import read_notes
from fedicd.corpus.source import Source
from fedicd.corpus.writing import write_notes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--coded", type=int, default=1000, help="Notes a site.")
    parser.add_argument("--uncoded", type=int, default=9000, help="Notes a site.")
    args = parser.parse_args()
    dev = []
    for site in "abc":
        own, held = (
            read_notes(Source(notes=args.folder / part / f"{site}.jsonl.gz", system="icd10who"))
            for part in ("sites", "dev-by-site")
        )
        notes = list(itertools.islice(own, args.coded + args.uncoded))
        notes[args.coded :] = [replace(note, codes=None) for note in notes[args.coded :]]
        write_notes(args.out / f"{site}.jsonl", notes)
        dev += held
    write_notes(args.out / "dev.jsonl", dev)


if __name__ == "__main__":
    main()
