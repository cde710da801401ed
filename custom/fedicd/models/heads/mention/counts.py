"""The count channel: how often a note's phrases went with each code, over all sites."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.models.heads.mention.phrases import (
    CODE_MASK,
    IN_NOTE,
    RELATIONS,
    WHOLE_MENTION,
    Integers,
    PhraseTable,
    find_phrases,
)
from fedicd.text.words import Words

FEATURES = 10
SCORE = 0

# The precision from which a longer mention takes its words away from a shorter one.
_CONVINCING = 0.25

Doubles = NDArray[np.float64]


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
    order = np.argsort(words.setbacks[phrases.last_words], kind="stable")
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

    # A coder's mark needs less support than a phrase that merely shares a note with the code.
    precision = together / (alone[phrase] + 1 + (relation == IN_NOTE))
    recall = together / (patients[cell // relations] + 1)
    balanced = np.sqrt(precision * recall)
    occurrence = order[places][phrase]
    first, last = phrases.first_words[occurrence], phrases.last_words[occurrence]
    size, cells = phrases.sizes[occurrence], (len(patients) + 1) * relations
    distinct = np.searchsorted(keys, phrases.keys)
    known = np.flatnonzero(lengths[distinct])

    def best_by_word(values: Doubles) -> Doubles:
        by_phrase, by_word = (np.zeros((len(n), relations)) for n in (keys, words.stems))
        np.maximum.at(by_phrase.ravel(), phrase * relations + relation, values)
        for ends in (phrases.first_words, phrases.last_words):
            np.maximum.at(by_word, ends[known], by_phrase[distinct[known]])
        return by_word

    def rival(by_word: Doubles, column: NDArray[np.intp] | int = relation) -> Doubles:
        return np.maximum(by_word[first, column], by_word[last, column])

    def highest(values: Doubles) -> Doubles:
        best = np.zeros(cells)
        np.maximum.at(best, cell, values)
        return best

    precisions, longest = best_by_word(precision), best_by_word(size * (precision > _CONVINCING))
    most_precise = precision == highest(precision)[cell]
    measures = [
        2 * balanced,
        2 * precision,
        2 * balanced * np.log2(size),
        balanced * np.log1p(repeats[phrase]).clip(max=3),
        2 * balanced * (balanced / rival(best_by_word(balanced))) ** 2,
        most_precise * np.log1p(together) / 2,
        most_precise * size / 2,
        most_precise * precision / rival(precisions),
        most_precise * (rival(longest, WHOLE_MENTION) > size) * 1.0,
    ]
    features = [*map(highest, measures), 2 * np.bincount(cell, balanced**4, cells) ** 0.25]
    # As evidence, a phrase that points to the code beats one that merely occurs in all its notes.
    telling = precision**2 * recall
    shown = telling == highest(telling)[cell]
    word_ranges, of_shown = np.zeros((cells, 2), np.intp), np.zeros(cells, np.float32)
    word_ranges[cell[shown]] = np.column_stack([first, last])[shown]
    of_shown[cell[shown]] = precision[shown]
    return CountMatch(
        np.column_stack(features).astype(np.float32).reshape(-1, relations, FEATURES),
        word_ranges.reshape(-1, relations, 2),
        of_shown.reshape(-1, relations),
        alone[distinct[: len(words.stems)]],
        precisions.astype(np.float32),
    )
