import random
import re
import sys

from fedicd.corpus.language import WORD
from fedicd.text.tokens import Cutter

CUTTER = Cutter("\n¿", unless_before_a_digit=".", unless_before_a_word=",")
PATTERN = re.compile(rf"{WORD.pattern}|[\n¿]|\.(?!\d)|,(?!\w)")


def assert_cut_as_by_the_pattern(text):
    (tokens, spans), found = CUTTER.cut(text), list(PATTERN.finditer(text))
    assert tokens == [own[0] for own in found]
    assert spans.tolist() == [list(own.span()) for own in found]


def test_every_character_is_a_letter_a_digit_or_neither_as_a_pattern_has_it():
    characters = "".join(map(chr, range(sys.maxunicode + 1)))
    assert_cut_as_by_the_pattern(characters)
    assert_cut_as_by_the_pattern(" .".join(re.findall(r"\w", characters)))


def test_any_mix_of_words_accents_and_marks_is_cut_as_by_the_pattern():
    dice = random.Random(0)
    for _ in range(3000):
        letters = dice.choices("aé1²_\u0301 \n.,;¿\0\ud800\U0001d49c😀", k=dice.randrange(12))
        assert_cut_as_by_the_pattern("".join(letters))
