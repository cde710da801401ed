"""A single-label task with heavily repeated texts: which of seven journals published a case.

    python benchmarks/journals.py FOLDER OUT.jsonl [--texts 600]

FOLDER holds CodiEsp as JSON Lines, in sites/ and unlabelled/. Characters 2 to 10 of an id are the
journal's ISSN. Each text is repeated a log-normal number of times, 16 on average, and one in 37
gets a copy under another journal. The split is by text, so no test text is trained on. It prints
the classes.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.corpus.writing import write_notes

# The share of conflicting texts in Cieślak and Czyżewski's test set: 18 of 670.
CONFLICTING = 18 / 670
MEAN_ROWS = 16
# More than the 96 tokens that are read.
CHARACTERS = 700


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--texts", type=int, default=600)
    args = parser.parse_args()
    files = sorted(p for part in ("sites", "unlabelled") for p in args.folder.glob(f"{part}/*"))
    cases = [note for path in files for note in read_notes(path)]
    journals = [issn for issn, _ in Counter(case.id[1:10] for case in cases).most_common(7)]
    cases = [case for case in cases if case.id[1:10] in journals]

    random = np.random.RandomState(0)
    rows = []
    for number in random.permutation(len(cases))[: args.texts]:
        case = cases[number]
        split = random.choice(["train", "validation", "test"], p=[0.6, 0.15, 0.25]).item()
        copies = max(1, round(random.lognormal(np.log(MEAN_ROWS) - 0.5, 1)))
        labels = [case.id[1:10]] * copies
        if random.random_sample() < CONFLICTING:
            labels.append(random.choice([j for j in journals if j != labels[0]]).item())
        text = case.text[:CHARACTERS]
        rows += [Note(f"{case.id}/{n}", text, split=split, label=j) for n, j in enumerate(labels)]
    write_notes(args.out, rows)
    print(",".join(journals))


if __name__ == "__main__":
    main()
