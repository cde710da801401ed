"""What surrounds a candidate's mention: other codes that claim its words, cues, its section."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.languages.rules import CUE_KINDS, SECTION_KINDS
from fedicd.models.heads.mention.phrases import RELATIONS
from fedicd.models.heads.mention.runs import Places
from fedicd.text.words import Words

CUE_FEATURES = 2 * len(CUE_KINDS)
WORD_FEATURES = 2 + len(RELATIONS)
RIVAL_FEATURES = 9
LAYOUT_FEATURES = len(SECTION_KINDS) + 4

# Fewer than a training note's candidates, so that training and prediction meet the same rivals.
_RIVALS = 150
# A rival mention that is this strong may be the one that a coder chooses.
_CLOSE = np.float32(0.8)

Floats = NDArray[np.float32]


class Mentions(NamedTuple):
    """Each candidate's strongest. Its strength is 0 if no word matched."""

    strengths: Floats
    first_words: Places
    last_words: Places


@compiled
def strongest(strengths: Floats, word_ranges: Places) -> Mentions:
    """Both have a row for each candidate, and a column for each channel."""
    best = np.zeros(len(strengths), np.float32)
    first, last = np.zeros(len(strengths), np.intp), np.zeros(len(strengths), np.intp)
    for row in range(len(strengths)):
        chosen = 0
        for channel in range(1, strengths.shape[1]):
            if strengths[row, channel] > strengths[row, chosen]:
                chosen = channel
        best[row] = strengths[row, chosen]
        first[row], last[row] = word_ranges[row, chosen, 0], word_ranges[row, chosen, 1]
    return Mentions(best, first, last)


@compiled
def cue_features(cues: Floats, mentions: Mentions) -> Floats:
    """At both ends, since a cue can be part of the title, as in "diabetes sin complicaciones"."""
    (strengths, first, last), kinds = mentions, cues.shape[1]
    features = np.zeros((len(strengths), 2 * kinds), np.float32)
    for row in range(len(strengths)):
        for kind in range(kinds if strengths[row] > 0 else 0):
            features[row, kind] = cues[first[row], kind]
            features[row, kinds + kind] = cues[last[row], kind]
    return features


def layout_features(words: Words, mentions: Mentions, headings: Places) -> Floats:
    """The last is the number of the mention's heading, which `headings` has for each word."""
    by_word = words.sections, words.headings, words.conditions, headings
    return _layout(*by_word, mentions, len(SECTION_KINDS), SECTION_KINDS.index("diagnosis"))


@compiled
def _layout(
    sections: NDArray[np.int8],
    headings: Places,
    conditions: Floats,
    numbers: Places,
    mentions: Mentions,
    kinds: int,
    diagnosis: int,
) -> Floats:
    in_heading, any_stated = np.zeros(len(sections), np.bool_), False
    for heading in range(len(headings)):
        in_heading[headings[heading, 0] : headings[heading, 1]] = True
    for section in sections:
        any_stated |= section == diagnosis
    features = np.zeros((len(mentions.strengths), kinds + 4), np.float32)
    for row, word in enumerate(mentions.last_words):
        if mentions.strengths[row] > 0:
            if 0 <= sections[word] < kinds:
                features[row, sections[word]] = 1
            # Where a note states its diagnoses, what it names elsewhere counts for less.
            features[row, kinds] = any_stated and sections[word] != diagnosis
            features[row, kinds + 1] = in_heading[word]
            features[row, kinds + 2], features[row, kinds + 3] = conditions[word], numbers[word]
    return features


@compiled
def word_features(patients: NDArray[np.int64], precisions: Floats, of_titles: Mentions) -> Floats:
    """A title that matches words which many patients have, and with another code, says little.

    The first two are for each word.
    """
    (strengths, first, last), common = of_titles, np.zeros(len(patients), np.float32)
    for word in range(len(patients)):
        common[word] = np.log1p(max(patients[word], 0)) / 2
    features = np.zeros((len(strengths), 2 + precisions.shape[1]), np.float32)
    for row in range(len(strengths)):
        if strengths[row] > 0:
            one, other = first[row], last[row]
            features[row, 0] = min(common[one], common[other])
            features[row, 1] = max(common[one], common[other])
            for own in range(precisions.shape[1]):
                features[row, 2 + own] = 2 * max(precisions[one, own], precisions[other, own])
    return features


@compiled
def gaps_in_family(
    scores: NDArray[np.float64], families: Places, kept: Places
) -> NDArray[np.float64]:
    """How far each of the `kept` is behind the best of its family, by each row of `scores`."""
    best = np.zeros((families.max() + 1, len(scores)))
    gaps = np.empty((len(kept), len(scores)))
    for kind in range(len(scores)):
        for row, family in enumerate(families):
            best[family, kind] = max(best[family, kind], scores[kind, row])
        for place, row in enumerate(kept):
            gaps[place, kind] = best[families[row], kind] - scores[kind, row]
    return gaps


def rival_features(
    of_titles: Mentions,
    mentions: Mentions,
    precisions: Floats,
    patients: NDArray[np.int64],
    families: Places,
) -> Floats:
    """Coders give a mention one code: the most specific, or else the usual one.

    Candidates come best first. Rivals within the family and outside it are told apart.
    """
    common = np.log1p(patients).astype(np.float32) / np.float32(3)
    by_title, by_any = _overlaps(of_titles), _overlaps(mentions)
    return _among_rivals(of_titles, by_title, mentions, by_any, precisions, common, families)


@compiled
def _overlaps(mentions: Mentions) -> Places:
    """Each candidate and a rival that share a word."""
    strengths, first, last = mentions
    words, rivals = 0, min(len(strengths), _RIVALS)
    for own in range(len(strengths)):
        words = max(words, last[own] + 1)
    sizes, at_word = np.zeros(words, np.intp), np.zeros((words, rivals), np.uint8)
    for rival in range(rivals):
        for word in range(first[rival], last[rival] + 1 if strengths[rival] > 0 else 0):
            at_word[word, sizes[word]] = rival
            sizes[word] += 1
    room = 0
    for own in range(len(strengths)):
        for word in range(first[own], last[own] + 1 if strengths[own] > 0 else 0):
            room += sizes[word]
    pairs, size = np.zeros((room, 2), np.intp), 0
    for own in range(len(strengths)):
        for word in range(first[own], last[own] + 1 if strengths[own] > 0 else 0):
            for number in range(sizes[word]):
                rival = at_word[word, number]
                pairs[size, 0], pairs[size, 1] = own, rival
                size += (rival != own) & (word == max(first[own], first[rival]))
    return pairs[:size]


@compiled
def _among_rivals(
    of_titles: Mentions,
    by_title: Places,
    mentions: Mentions,
    by_any: Places,
    precisions: Floats,
    common: Floats,
    families: Places,
) -> Floats:
    scores, first, last = of_titles
    strengths, features = mentions.strengths, np.zeros((len(scores), RIVAL_FEATURES), np.float32)
    # Columns 3 to 5 are of the rivals within its family, and 6 to 8 of the others.
    for pair in range(len(by_title)):
        own, rival = by_title[pair, 0], by_title[pair, 1]
        kin = 3 if families[own] == families[rival] else 6
        features[own, kin] = max(features[own, kin], scores[rival])
        before, after = first[own] - first[rival], last[rival] - last[own]
        if min(before, after) >= 0 and before + after > 0:
            features[own, kin + 1] = max(features[own, kin + 1], scores[rival])
    for pair in range(len(by_any)):
        own, rival = by_any[pair, 0], by_any[pair, 1]
        kin = 3 if families[own] == families[rival] else 6
        features[own, kin + 2] = max(features[own, kin + 2], precisions[rival])
        if strengths[rival] > _CLOSE * strengths[own]:
            features[own, 2] = max(features[own, 2], common[rival])
    for own in range(len(scores)):
        features[own, 0], features[own, 1] = scores[own], strengths[own]
        features[own, 3] -= scores[own]
        features[own, 6] -= scores[own]
    return features
