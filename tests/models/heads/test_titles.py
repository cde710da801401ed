"""The title match and the index of trigrams, each against its plain definition."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedicd.models.heads.mention.resemblance import _LIKE, Resemblance
from fedicd.models.heads.mention.titles import TitleIndex, Titles
from fedicd.models.heads.mention.windows import NARROW_WINDOW, WINDOW, windows_of
from tests.scenes import READERS

WORDS = ["dolor", "doloroso", "renal", "adrenal", "tos", "aaaaaa", "sin", "fiebre", ",", "."]
READ = READERS.read(" ".join(WORDS))
SPELLINGS = [READ.lexicon.forms[number][1] for number in READ.forms]
RESEMBLANCE = Resemblance(own[0] for own in SPELLINGS)
TEXTS = st.lists(st.sampled_from(WORDS), min_size=1, max_size=20).map(
    lambda words: " ".join(["de la tos", *words])
)


def trigrams(spelling):
    return {f" {spelling} "[start : start + 3] for start in range(len(spelling))}


@given(st.lists(st.text("abñ7", min_size=1, max_size=7), min_size=1, max_size=30, unique=True))
def test_likeness_follows_the_cosine_of_the_trigrams(spellings):
    first = trigrams(spellings[0])
    cosines = [
        len(first & own) / math.sqrt(len(first) * len(own)) for own in map(trigrams, spellings)
    ]
    expected = {n: min((own - 0.5) / 0.4, 1) for n, own in enumerate(cosines) if own > 0.5}
    found = np.frombuffer(Resemblance(spellings)._find_resembling((spellings[0],)), _LIKE)
    assert dict(found.tolist()) == pytest.approx(expected, abs=1e-6)


def by_window(words, likeness, width):
    expected = np.zeros((len(likeness.anywhere), len(words.stems)))
    for word, column, value in zip(likeness.words, likeness.columns, likeness.values, strict=True):
        for first in range(max(word - width + 1, 0), word + 1):
            if words.sentences[first] == words.sentences[word]:
                share = (1 - 0.02 * words.setbacks[word]) * (1 - 0.02 * (word - first))
                share *= 1 if words.clauses[first] == words.clauses[word] else 0.85
                expected[column, first] = max(expected[column, first], value * share)
    return expected


@given(TEXTS)
def test_a_window_has_each_spelling_as_well_as_its_best_word_within_the_sentence(text):
    words = READERS.read(text)
    likeness = RESEMBLANCE.of(words)
    windows = windows_of(words, likeness, 0)
    size = windows.edges[-1]
    spellings = np.repeat(np.arange(len(likeness.anywhere)), np.diff(windows.edges))
    cells = spellings, windows.firsts[:size]
    for width, values in [(WINDOW, windows.wide), (NARROW_WINDOW, windows.narrow)]:
        found = np.zeros((len(likeness.anywhere), len(words.stems)))
        np.add.at(found, cells, values[:size])
        np.testing.assert_allclose(found, by_window(words, likeness, width), rtol=1e-6)
    assert (windows.opening[:size] == (by_window(words, likeness, 1) > 0)[cells]).all()


TITLE = st.lists(st.integers(0, len(RESEMBLANCE.columns) - 1), min_size=1, max_size=3, unique=True)


@given(TEXTS, st.lists(st.lists(TITLE, min_size=1, max_size=3), min_size=1, max_size=5))
def test_a_code_scores_as_its_best_title_in_that_titles_best_window(text, by_code):
    words = READERS.read(text)
    likeness, titles = RESEMBLANCE.of(words), [title for own in by_code for title in own]
    codes = np.repeat(np.arange(len(by_code)), [*map(len, by_code)])
    sizes, spellings = np.array([*map(len, titles)]), list(RESEMBLANCE.columns)
    source = Titles(codes, codes, codes < 0, sizes, spellings, np.concatenate(titles))
    index = TitleIndex([[source]], len(by_code), RESEMBLANCE.columns)

    def score(title, found):
        used = [sum(any(word in t for t in own) for own in by_code) for word in title]
        spread = len(by_code) + 2
        weights = 7 * np.log(spread / np.add(1, used)) / np.log(spread / 2)
        amount = (weights @ found[title]).max(initial=0)
        return (amount / weights.sum()) ** 2 * np.sqrt(amount) / 4

    whole, windows = likeness.anywhere[:, None], by_window(words, likeness, WINDOW)
    bounds = [max(score(title, whole) for title in own) for own in by_code]
    scores = [max(score(t, windows) * (score(t, whole) > 0.03) for t in own) for own in by_code]
    np.testing.assert_allclose(index.upper_bounds(likeness), bounds, rtol=1e-5)
    match = index.match(words, likeness, np.arange(len(by_code)))
    np.testing.assert_allclose(match.strengths[:, 0], scores, rtol=1e-5)
    first, last = match.word_ranges[match.rows[match.strengths > 0]].T
    assert (words.sentences[first] == words.sentences[last]).all()
    assert ((last >= first) & (last - first < WINDOW)).all()
