"""The candidates of a note, and every feature of theirs that training does not change."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.example import Span
from fedicd.models.heads.mention import context, counts, family, title_match, titles
from fedicd.models.heads.mention.halves import Part, side_by_side
from fedicd.models.heads.mention.headings import numbers_by_word
from fedicd.models.heads.mention.phrases import (
    NO_KEYS,
    RELATIONS,
    Phrases,
    PhraseTable,
    find_phrases,
)
from fedicd.models.heads.mention.resemblance import shared_resemblance
from fedicd.models.heads.mention.runs import floor_under_top, opens_a_run, row_maxima, top
from fedicd.models.heads.mention.site_phrases import Marks, OwnShare
from fedicd.models.heads.mention.spelt_terms import SpeltTerms
from fedicd.secagg.sparse import Keys
from fedicd.text.words import Words, shared_readers

_TITLE_SOURCES = 3
# The columns of a candidate's features, in order.
WIDTHS = {
    "frequencies": family.FREQUENCY_FEATURES,
    "code": family.FEATURES,
    "counts": len(RELATIONS) * counts.FEATURES,
    "titles": _TITLE_SOURCES * title_match.FEATURES,
    "family": 4,
    "rivals": context.RIVAL_FEATURES,
    "words": context.WORD_FEATURES,
    "cues": context.CUE_FEATURES,
    "length": 1,
}
FEATURES = sum(WIDTHS.values())
"""From the head's second version on, those of the layout follow."""
# The column that says whether a candidate reaches the support floor.
SUPPORTED = 0
# The column that grows with the logarithm of its patients.
COMMON = 1

_SHORTLIST = 1500
# As the strengths are rounded, so that one in twenty does not pass it.
_WEAKEST_EVIDENCE = float(np.float32(0.05))
_WEAKEST_MENTION, _LONGEST_MENTION = 0.15, 4


@dataclass(frozen=True, repr=False)
class Candidates:
    codes: NDArray[np.int32]
    features: NDArray[np.float16]
    strengths: NDArray[np.float32]
    """For each candidate, how well each channel matched."""
    word_ranges: NDArray[np.intp]
    """For each candidate and channel, the first and last word matched."""
    words: Words
    phrases: Phrases

    def evidence(self, rows: Sequence[int]) -> list[list[Span]]:
        """For each of these candidates, strongest first."""
        chosen, ends = np.array(rows, np.intp), self.words.spans
        if not len(ends):
            return [[] for _ in rows]
        first, last = self.word_ranges[chosen].transpose(2, 0, 1)
        parts = self.strengths[chosen].tolist(), ends[first, 0].tolist(), ends[last, 1].tolist()
        return list(map(_evidence, *parts))


def _evidence(strengths: list[float], starts: list[int], ends: list[int]) -> list[Span]:
    spans: list[Span] = []
    least = max(_WEAKEST_EVIDENCE, max(strengths) / 2)
    for channel in sorted(range(len(strengths)), key=strengths.__getitem__, reverse=True):
        if strengths[channel] <= least:
            break
        start, end = starts[channel], ends[channel]
        if all(end <= before or after <= start for before, after in spans):
            spans.append((start, end))
    return spans


class Featuriser:
    def __init__(self, labels: LabelSet, catalogue: Catalogue, system: LabelSystem) -> None:
        self.families = family.Families(labels, catalogue, system)
        self.reads_layout = labels.head_version > 1
        languages = {
            name: {key: rule for key, rule in rules.items() if self.reads_layout or key != "layout"}
            for name, rules in catalogue.languages.items()
        }
        self.readers = shared_readers(languages, catalogue.note_languages)
        self._labels, self._system = labels, system
        self.built_from = labels, catalogue, system
        own_titles = {code: [title] for code, title in catalogue.titles.items()}
        sources = [
            [self.families.titles(SpeltTerms.of(terms, catalogue)) for terms in parts]
            for parts in ([catalogue.terms], [own_titles], [catalogue.wordings, catalogue.synonyms])
        ]
        codes = len(self.families.codes)
        spellings = (part.spellings for own in sources for part in own)
        self._resemblance = shared_resemblance(chain.from_iterable(spellings))
        self._index = titles.TitleIndex(sources, codes, self._resemblance.columns)
        self._supported = np.array([self.families.positions[c] for c in labels.supported], np.intp)
        self._patients = np.array([labels.patients.get(c, 1) for c in labels.supported], np.int64)
        self.rows = np.full(codes, -1)
        """Each code's position among the supported codes, or -1."""
        self.rows[self._supported] = np.arange(len(self._supported))
        self._is_supported = self.rows >= 0
        self._kin = family.Kin(self.families, self._supported)

    def mark(self, note: Note, words: Words, codes: Sequence[str]) -> Marks:
        """The words that a coder marked for each code, or with no floor its title's best match."""
        starts, ends = words.spans.T
        marks = [
            (
                code,
                np.any([(starts < end) & (start < ends) for start, end in mention.spans], axis=0),
            )
            for mention in note.evidence
            if mention.spans
            and (code := self._system.at_level(mention.code, self._labels.level)) in codes
        ]
        unmarked = sorted(set(codes) - {code for code, _ in marks})
        # A job chooses the titles. With one that names a surname it could move one patient's
        # mention, and see a count above the floor fall by one.
        if self._labels.floor > 1 or not unmarked:
            return marks
        positions = np.array([self.families.positions[code] for code in unmarked])
        match = self._index.match(words, self._resemblance.of(words), positions)
        found = context.strongest(match.strengths, match.word_ranges[match.rows])
        for row in np.flatnonzero(found.strengths > _WEAKEST_MENTION):
            first, last = found.first_words[row], found.last_words[row]
            marked = np.zeros(len(starts), bool)
            marked[slice(first, last + 1) if last - first < _LONGEST_MENTION else [first, last]] = 1
            marks.append((unmarked[row], marked))
        return marks

    def candidates(
        self,
        words: Words,
        table: PhraseTable,
        limit: int,
        own: OwnShare | None = None,
        headings: Keys = NO_KEYS,
    ) -> Candidates:
        patients = self._patients.copy()
        if own is not None:
            patients[self.rows[[self.families.positions[code] for code in own.codes]]] -= 1
            patients[patients < self._labels.floor] = 0
        phrases = find_phrases(words)
        counted = counts.CountMatch(words, phrases, table, patients, own.phrases if own else None)
        # As in `counted`, a last row stands for every code that is not supported.
        patients = np.append(patients, 0)
        count_scores = counted.scores
        prior = 0.8 * count_scores + 0.12 * np.log1p(patients) + 0.1 * (patients > 0)

        likeness = self._resemblance.of(words)
        bounds = self._index.upper_bounds(likeness)
        # No prior is negative, so a code that has none must be among the best without them.
        some = np.flatnonzero((bounds >= floor_under_top(bounds, _SHORTLIST)) | self._is_supported)
        shortlist = some[_best_first(bounds.take(some) + prior.take(self.rows[some]), _SHORTLIST)]
        match = self._index.match(words, likeness, shortlist)
        strengths, listed_rows = match.strengths, self.rows[shortlist]
        title_scores = np.zeros(len(self.rows), np.float32)
        title_scores[shortlist] = listed = row_maxima(strengths)

        priority = listed + prior[listed_rows]
        kept = _best_first(priority, limit)
        codes, groups = shortlist[kept], self.families.groups[shortlist]
        scores = np.array([listed, count_scores[listed_rows], priority], np.float64)
        gaps = context.gaps_in_family(scores, groups, kept)

        rows = listed_rows[kept]
        matched = match.rows.take(kept, axis=0)
        by_title = strengths.take(kept, axis=0), match.word_ranges.take(matched, axis=0)
        by_count = counted.describe(rows)
        strengths = np.hstack([by_count.precisions, by_title[0]])
        word_ranges = np.hstack([by_count.word_ranges, by_title[1]])
        of_titles = context.strongest(*by_title)
        mentions = context.strongest(strengths, word_ranges)
        of_parents = title_scores[self.families.parents[codes]]
        frequencies = self._kin.frequencies(patients[rows], codes, patients[:-1])
        rivals = context.rival_features(
            of_titles, mentions, row_maxima(by_count.precisions), patients[rows], groups[kept]
        )
        by_word = counted.patients_by_word, counted.precisions_by_word
        length = np.float16(np.log1p(words.size) / 2 - 2.5)
        parts: dict[str, list[Part]] = {
            "frequencies": [(frequencies, None)],
            "code": [(self.families.features, codes)],
            "counts": [(by_count.features.reshape(len(rows), -1), None)],
            "titles": [(match.features, matched)],
            "family": [(of_parents[:, None], None), (gaps, None)],
            "rivals": [(rivals, None)],
            "words": [(context.word_features(*by_word, of_titles), None)],
            "cues": [(context.cue_features(words.cues, mentions), None)],
            "length": [(np.full((len(codes), 1), length), None)],
        }
        columns = [part for name in WIDTHS for part in parts[name]]
        if self.reads_layout:
            numbers = numbers_by_word(words, headings)
            columns.append((context.layout_features(words, mentions, numbers), None))
        features = side_by_side(columns)
        return Candidates(codes.astype(np.int32), features, strengths, word_ranges, words, phrases)


_in_use: weakref.WeakSet[Featuriser] = weakref.WeakSet()


def shared_featuriser(labels: LabelSet, catalogue: Catalogue, system: LabelSystem) -> Featuriser:
    """The sites of a simulation in one process need only one, since nothing changes it."""
    for featuriser in _in_use:
        if featuriser.built_from == (labels, catalogue, system):
            return featuriser
    _in_use.add(featuriser := Featuriser(labels, catalogue, system))
    return featuriser


def _best_first(scores: NDArray[np.floating], limit: int) -> NDArray[np.intp]:
    """The positions of the highest scores. Ties are settled by position."""
    above = top(scores, limit)
    # Two sorts that may swap equals take half as long as one that may not.
    order = above[np.argsort(-scores[above])]
    return np.sort(opens_a_run(scores[order]).cumsum() << 32 | order) & (1 << 32) - 1
