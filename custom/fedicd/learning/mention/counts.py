"""The count channel: how often a note's phrases went with each code, over all sites."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.learning.mention.phrases import CODE_MASK, Integers, Phrases, PhraseTable

FEATURES = 10
SCORE = 0
_TELLING = 2


@dataclass(frozen=True, repr=False)
class CountMatch:
    """One row for each supported code."""

    features: NDArray[np.float32]
    first_words: NDArray[np.intp]
    last_words: NDArray[np.intp]
    precisions: NDArray[np.float32]
    """Of the phrase at those words."""


def match_counts(
    phrases: Phrases, table: PhraseTable, patients: Integers, own: PhraseTable | None
) -> CountMatch:
    """`patients` is the pooled count of each supported code, or 0 to leave the code out."""
    keys, places, repeats = np.unique(phrases.keys, return_index=True, return_counts=True)
    starts = np.searchsorted(table.keys, keys, side="right")
    lengths = np.searchsorted(table.keys, keys | CODE_MASK, side="right") - starts
    phrase = np.repeat(np.arange(len(keys)), lengths)
    rows = np.arange(len(phrase)) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    code = (table.keys[rows] & CODE_MASK).astype(np.intp) - 1
    together, alone = table.counts[rows], table.lookup(keys)
    if own is not None:
        together, alone = together - own.lookup(table.keys[rows]), alone - own.lookup(keys)
    kept = (together > 0) & (patients[code] > 0)
    phrase, code, together = phrase[kept], code[kept], together[kept]

    precision = together / (alone[phrase] + 2)
    recall = together / (patients[code] + 1)
    balanced = np.sqrt(precision * recall)
    first, last = phrases.first_words[places][phrase], phrases.last_words[places][phrase]
    # The best that any code makes of the same words.
    rivals = np.zeros(len(phrases.keys))
    np.maximum.at(rivals, first, balanced)
    np.maximum.at(rivals, last, balanced)
    measures = [
        balanced,
        precision,
        np.cbrt(precision**2 * recall),
        np.cbrt(precision * recall**2),
        balanced * (last > first),
        balanced * np.log1p(repeats[phrase]).clip(max=3) / 2,
        balanced * (balanced / np.maximum(rivals[first], rivals[last])) ** 2,
        balanced * np.log1p(together) / 3,
    ]
    features = np.zeros((FEATURES, len(patients)))
    for row, measure in zip(features, measures, strict=False):
        np.maximum.at(row, code, measure)
    features[-2] = np.bincount(code, balanced**4, len(patients)) ** 0.25
    match = CountMatch(
        np.zeros((len(patients), FEATURES), np.float32),
        np.zeros(len(patients), np.intp),
        np.zeros(len(patients), np.intp),
        np.zeros(len(patients), np.float32),
    )
    best = balanced == features[SCORE, code]
    features[-1, code[best]] = np.log1p(together[best]) / 6
    # As evidence, a phrase that points to the code beats one that merely occurs in all its notes.
    telling = measures[_TELLING] == features[_TELLING, code]
    shown = code[telling]
    match.first_words[shown], match.last_words[shown] = first[telling], last[telling]
    match.precisions[shown] = precision[telling]
    match.features[:] = 2 * features.T
    return match
