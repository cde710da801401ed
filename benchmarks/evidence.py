"""Whether a model points to the words that coders marked, and whether its scores are calibrated.

    python benchmarks/evidence.py MODEL NOTES.jsonl

Each note needs `codes` and `evidence`. It fails if the first evidence span of a correctly
suggested code overlaps one of the coders' spans for that code less than 75% of the time.
Calibration leaves out the mass of near-zero scores, which would flatter any model.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from fedicd import Coder
from fedicd.files import read_text
from fedicd.icd.codes import parse_code

LEAST_OVERLAP = 0.75
SHOWN = 10
LOWEST_SCORE = 0.05
# Far more than reach the lowest score in any one note.
RANKED = 300


def reliability(pairs: list[tuple[float, bool]]) -> list[tuple[int, int, float, float]]:
    """For each tenth of the scale: its number, its codes, their mean score and the share right."""
    scores, right = np.array(pairs).T
    tenths = np.minimum(scores * 10, 9).astype(int)
    return [
        (tenth, (own := tenths == tenth).sum(), scores[own].mean(), right[own].mean())
        for tenth in np.unique(tenths)
    ]


def calibration_error(pairs: list[tuple[float, bool]]) -> float:
    return sum(n * abs(score - right) for _, n, score, right in reliability(pairs)) / len(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("notes", type=Path)
    args = parser.parse_args()
    notes = [json.loads(line) for line in read_text(args.notes).split("\n") if line.strip()]
    if not all({"codes", "evidence"} <= note.keys() for note in notes):
        sys.exit(f"{args.notes}: every note needs `codes` and `evidence`")

    coder = Coder.load(args.model)
    overlaps, lengths, shown, likely, suggested = [], [], [], [], []
    for note in notes:
        (ranking,) = coder.predict([note["text"]], RANKED)
        gold = {parse_code(code) for code in note["codes"]}
        marked = defaultdict(list)
        for mention in note["evidence"]:
            marked[parse_code(mention["code"])] += mention["spans"]
        for rank, each in enumerate(ranking):
            pair = each.score, each.code in gold
            shown += [pair] * (rank < SHOWN)
            likely += [pair] * (each.score >= LOWEST_SCORE)
            suggested += [pair] * each.suggested
            if each.suggested and each.code in gold:
                first, spans = each.evidence[:1], marked[each.code]
                overlaps.append(any(e.start < b and a < e.end for e in first for a, b in spans))
                lengths += [e.end - e.start for e in first]
    if not lengths:
        sys.exit("no code is suggested correctly with evidence")

    overlap = np.mean(overlaps)
    print(f"first span overlaps the coders': {overlap:.1%} of {len(overlaps):,} correct codes")
    print(f"mean length of that span: {np.mean(lengths):.0f} characters")
    for name, pairs in {
        f"the top {SHOWN}": shown,
        "suggested codes": suggested,
        f"scores from {LOWEST_SCORE}": likely,
    }.items():
        print(f"calibration error over {name}: {calibration_error(pairs):.3f} ({len(pairs):,})")
    print("scores   codes  mean score  share right")
    for tenth, n, score, right in reliability(likely):
        print(f"{tenth / 10:.1f}-{(tenth + 1) / 10:.1f} {n:6} {score:11.3f} {right:12.3f}")
    if overlap < LEAST_OVERLAP:
        sys.exit(f"the overlap is under {LEAST_OVERLAP:.0%}")


if __name__ == "__main__":
    main()
