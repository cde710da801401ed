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
    Phrases,
    PhraseTable,
)
from fedicd.models.heads.mention.runs import Places, find, highest, ranges
from fedicd.secagg.sparse import Keys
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


def _pairs(
    keys: Keys, table: PhraseTable, patients: Integers, own: PhraseTable | None
) -> tuple[Places, Places, Doubles]:
    """For each count of one of these phrases with a code: the phrase, the cell and the count."""
    starts = np.searchsorted(table.keys, keys, side="right")
    lengths = np.searchsorted(table.keys, keys | CODE_MASK, side="right") - starts
    rows, phrase = ranges(starts, lengths), np.repeat(np.arange(len(keys)), lengths)
    pairs, together = table.keys[rows], table.counts[rows]
    if own is not None:
        places, found = find(own.keys, pairs)
        together[places] -= own.counts[found]
    cell = (pairs & CODE_MASK).view(np.int64) - 1
    kept = (together > 0) & np.repeat(patients > 0, len(RELATIONS))[cell]
    if not kept.all():
        phrase, cell, together = phrase[kept], cell[kept], together[kept]
    return phrase, cell, together.astype(np.float64)


def match_counts(
    words: Words, phrases: Phrases, table: PhraseTable, patients: Integers, own: PhraseTable | None
) -> CountMatch:
    """`patients` is the pooled count of each supported code, or 0 to leave the code out.

    A cell is a code with a relation, and a slot is a phrase with one. The pairs far outnumber
    both, so as little as possible is worked out for each pair.
    """
    relations = len(RELATIONS)
    # Of a phrase's occurrences, one that no cue qualifies stands for it.
    order = np.argsort(words.setbacks[phrases.last_words], kind="stable")
    keys, distinct, repeats = np.unique(phrases.keys, return_inverse=True, return_counts=True)
    occurrence = order[-highest(np.arange(len(order), 0, -1), distinct[order], len(keys))]
    first, last = phrases.first_words[occurrence], phrases.last_words[occurrence]
    size, cells = phrases.sizes[occurrence], (len(patients) + 1) * relations
    alone = table.lookup(keys) - (0 if own is None else own.lookup(keys))
    phrase, cell, together = _pairs(keys, table, patients, own)
    slot = (np.arange(cells) % relations * len(keys))[cell] + phrase

    # A coder's mark needs less support than a phrase that merely shares a note with the code.
    precision = together / (alone + 1.0 + np.equal(RELATIONS, IN_NOTE)[:, None]).ravel()[slot]
    recall = together / np.repeat(patients + 1.0, relations)[cell]
    balanced = np.sqrt(precision * recall)

    def by_slot(values: Doubles) -> Doubles:
        return highest(values, slot, relations * len(keys)).reshape(relations, -1)

    def by_word(of_phrases: Doubles) -> Doubles:
        """The highest of the phrases that start or end there."""
        values, ends = of_phrases[distinct], (phrases.first_words, phrases.last_words)
        return np.maximum(*(highest(values, end, len(words.stems)) for end in ends))

    def rival(of_words: Doubles) -> Doubles:
        return np.maximum(of_words.take(first, axis=-1), of_words.take(last, axis=-1)).ravel()

    best = by_slot(precision)
    precisions = np.array([*map(by_word, best)])
    longest = by_word(size * (best[WHOLE_MENTION] > _CONVINCING).astype(np.float64))
    rivals = rival(np.array([*map(by_word, by_slot(balanced))]))
    best_precision = highest(precision, cell, cells)
    most_precise = np.flatnonzero(precision == best_precision[cell])
    its_phrase = phrase[most_precise]
    of_all = [
        balanced * (2 * np.log2(size))[phrase],
        balanced * np.log1p(repeats).clip(max=3)[phrase],
        2 * balanced * (balanced / rivals[slot]) ** 2,
    ]
    of_the_most_precise = [
        np.log1p(together[most_precise]) / 2,
        size[its_phrase] / 2,
        precision[most_precise] / rival(precisions)[slot[most_precise]],
        (rival(longest) > size)[its_phrase] * 1.0,
    ]
    features = [
        2 * highest(balanced, cell, cells),
        2 * best_precision,
        *(highest(values, cell, cells) for values in of_all),
        *(highest(values, cell[most_precise], cells) for values in of_the_most_precise),
        2 * np.bincount(cell, balanced**4, cells) ** 0.25,
    ]
    # As evidence, a phrase that points to the code beats one that merely occurs in all its notes.
    telling = precision**2 * recall
    shown = np.flatnonzero(telling == highest(telling, cell, cells)[cell])
    word_ranges, of_shown = np.zeros((cells, 2), np.intp), np.zeros(cells, np.float32)
    for end, of_phrases in enumerate((first, last)):
        word_ranges[cell[shown], end] = of_phrases[phrase[shown]]
    of_shown[cell[shown]] = precision[shown]
    return CountMatch(
        np.stack(features, axis=1, dtype=np.float32).reshape(-1, relations, FEATURES),
        word_ranges.reshape(-1, relations, 2),
        of_shown.reshape(-1, relations),
        alone[distinct[: len(words.stems)]],
        precisions.T.astype(np.float32),
    )
