"""The sparse title match and the index of trigrams, each against its plain definition."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedicd.models.heads.mention.resemblance import Resemblance
from fedicd.models.heads.mention.windows import WINDOW, Windows
from tests.scenes import READERS

WORDS = ["dolor", "doloroso", "renal", "adrenal", "tos", "aaaaaa", "sin", "fiebre", ",", "."]
SPELLINGS = READERS.read(" ".join(WORDS)).spellings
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
    assert Resemblance(spellings)._spelt_like(spellings[0]) == pytest.approx(expected, abs=1e-6)


@given(TEXTS, st.sampled_from([1, 3, WINDOW]))
def test_a_window_has_each_spelling_as_well_as_its_best_word_within_the_sentence(text, width):
    words = READERS.read(text)
    likeness = Resemblance(own[0] for own in SPELLINGS).of(words)
    expected = np.zeros((len(likeness.anywhere), len(words.stems)))
    for word, column, value in zip(likeness.words, likeness.columns, likeness.values, strict=True):
        for first in range(max(word - width + 1, 0), word + 1):
            if words.sentences[first] == words.sentences[word]:
                share = (1 - 0.02 * words.setbacks[word]) * (1 - 0.02 * (word - first))
                share *= 1 if words.clauses[first] == words.clauses[word] else 0.85
                expected[column, first] = max(expected[column, first], value * share)
    found = Windows(words, likeness, 0).likeness(width).toarray()
    np.testing.assert_allclose(found, expected, rtol=1e-6)
