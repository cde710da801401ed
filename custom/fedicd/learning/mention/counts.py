"""The count channel: how often a note's phrases went with each code, over all sites."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.learning.mention.phrases import (
    CODE_MASK,
    RELATIONS,
    Integers,
    PhraseTable,
    find_phrases,
)
from fedicd.learning.mention.words import Words

FEATURES = 10
SCORE = 0
_TELLING = 2


@dataclass(frozen=True, repr=False)
class CountMatch:
    """For each supported code and relation. A last row, of zeros, stands for every other code."""

    features: NDArray[np.float32]
    word_ranges: NDArray[np.intp]
    precisions: NDArray[np.float32]
    """Of the phrase at those words."""
    patients_by_word: Integers
    precisions_by_word: NDArray[np.float32]
    """For each word and relation, the highest that any code has."""


def match_counts(
    words: Words, table: PhraseTable, patients: Integers, own: PhraseTable | None
) -> CountMatch:
    """`patients` is the pooled count of each supported code, or 0 to leave the code out."""
    phrases, relations = find_phrases(words), len(RELATIONS)
    # Of a phrase's occurrences, one that no cue qualifies stands for it.
    order = np.argsort(words.cues.max(axis=1)[phrases.last_words], kind="stable")
    keys, places, repeats = np.unique(phrases.keys[order], return_index=True, return_counts=True)
    starts = np.searchsorted(table.keys, keys, side="right")
    lengths = np.searchsorted(table.keys, keys | CODE_MASK, side="right") - starts
    phrase = np.repeat(np.arange(len(keys)), lengths)
    rows = np.arange(len(phrase)) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    cell = (table.keys[rows] & CODE_MASK).astype(np.intp) - 1
    together, alone = table.counts[rows], table.lookup(keys)
    if own is not None:
        together, alone = together - own.lookup(table.keys[rows]), alone - own.lookup(keys)
    kept = (together > 0) & (patients[cell // relations] > 0)
    phrase, cell, together = phrase[kept], cell[kept], together[kept]
    relation = cell % relations

    precision = together / (alone[phrase] + 2)
    recall = together / (patients[cell // relations] + 1)
    balanced = np.sqrt(precision * recall)
    first, last = (w[order[places]][phrase] for w in (phrases.first_words, phrases.last_words))

    def best_by_word(values: NDArray[np.float64]) -> NDArray[np.float64]:
        by_phrase, by_word = np.zeros((len(keys), relations)), np.zeros((len(words.stems), relations))
        np.maximum.at(by_phrase.ravel(), phrase * relations + relation, values)
        for ends in (phrases.first_words, phrases.last_words):
            np.maximum.at(by_word, ends, by_phrase[np.searchsorted(keys, phrases.keys)])
        return by_word

    rivals = best_by_word(balanced)
    measures = [
        balanced,
        precision,
        np.cbrt(precision**2 * recall),
        np.cbrt(precision * recall**2),
        balanced * (last > first),
        balanced * np.log1p(repeats[phrase]).clip(max=3) / 2,
        balanced * (balanced / np.maximum(rivals[first, relation], rivals[last, relation])) ** 2,
        balanced * np.log1p(together) / 3,
    ]
    cells = (len(patients) + 1) * relations
    features = np.zeros((FEATURES, cells))
    for row, measure in zip(features, measures, strict=False):
        np.maximum.at(row, cell, measure)
    features[-2] = np.bincount(cell, balanced**4, cells) ** 0.25
    best = balanced == features[SCORE, cell]
    features[-1, cell[best]] = np.log1p(together[best]) / 6
    # As evidence, a phrase that points to the code beats one that merely occurs in all its notes.
    telling = measures[_TELLING] == features[_TELLING, cell]
    word_ranges, precisions = np.zeros((cells, 2), np.intp), np.zeros(cells, np.float32)
    word_ranges[cell[telling]] = np.column_stack([first, last])[telling]
    precisions[cell[telling]] = precision[telling]
    return CountMatch(
        (2 * features.T).astype(np.float32).reshape(-1, relations, FEATURES),
        word_ranges.reshape(-1, relations, 2),
        precisions.reshape(-1, relations),
        alone[np.searchsorted(keys, phrases.keys[: len(words.stems)])],
        best_by_word(precision).astype(np.float32),
    )
