"""Each index finds what a look at everything would."""

import random

import pytest

from fedicd.filing.category import Category
from fedicd.filing.report import Report
from fedicd.filing.terms import index_of
from fedicd.filing.titles import parse_title
from fedicd.filing.vocabulary import Phrases, vocabulary
from fedicd.icd.codes import undotted, within
from fedicd.icd.instructions import instruction_on, instructions
from fedicd.icd.tabular import builtin_leaves, builtin_terms

LONGEST = "alfa bravo charlie delta eco foxtrot golf hotel"


def places(term, text):
    index = index_of("es", {"synonym": {"A00": [term]}})
    return [own.places for own in index.mentions(Report(text, ["es"]))]


@pytest.mark.parametrize(
    ("term", "text", "found"),
    [
        ("alfa bravo", "", []),
        ("alfa bravo", "Tiene bravo de alfa", [(1, 2)]),
        ("alfa bravo", "Alfa. Bravo", []),
        ("alfa bravo", "Bravo alfa bravo", [(0, 1)]),
        ("alfa bravo", "Bravo kilo alfa bravo", [(2, 3)]),
        ("alfa bravo", "Bravo. Alfa kilo lima bravo", [(1, 4)]),
        (LONGEST, LONGEST.replace(" ", " kilo lima mike ", 1), [(0, *range(4, 11))]),
        (LONGEST, LONGEST.replace(" ", " kilo lima mike papa ", 1), []),
    ],
)
def test_a_term_has_its_nearest_words_within_one_statement(term, text, found):
    assert places(term, text) == found


def test_a_long_note_has_each_of_its_terms_once_and_in_order():
    found = places("alfa bravo charlie", "Alfa bravo charlie. Alfa bravo. Charlie. " * 1500)
    assert found == [(n, n + 1, n + 2) for n in range(0, 9000, 6)]


def test_no_terms_give_no_mentions():
    assert index_of("es", {}).mentions(Report("Alfa bravo.", ["es"])) == []


def test_of_phrases_that_start_alike_the_longest_that_fits_is_found():
    phrases = Phrases([("no", 1), ("no se", 2), ("no se descarta", 3), ("se descarta", 4)])
    words = ["no", "se", "descarta", "y", "no", "se", "ve", "o", "se", "ve", "no"]
    assert phrases.within(words) == [(0, 3, [3]), (4, 6, [2]), (10, 11, [1])]


@pytest.mark.parametrize("name", ["E11", "I21", "M80", "S72"])
def test_a_category_offers_every_stem_whose_needs_are_all_said(name):
    titles = {
        stem: parse_title(builtin_terms()[stem][0], vocabulary("en"))
        for stem in builtin_leaves()
        if stem.startswith(name)
    }
    category = Category(titles)
    for said in (title.words for title in titles.values()):
        meant = [stem for stem, own in titles.items() if all(need & said for need in own.needs)]
        assert [stem for stem in category.may_be_meant_by(said) if stem in meant] == meant


@pytest.mark.parametrize("kind", ["excludes1", "codeFirst", "useAdditionalCode"])
def test_an_instruction_is_found_for_every_code_in_its_ranges(kind):
    codes, named = list(builtin_terms()), 0
    others = [code for code in codes if len(code) <= 3]
    for code in random.Random(0).sample(codes, 40):
        notes = [own for own in instructions(code, kind) if not own.narrowing]
        ranges = [ends for own in notes for ends in own.ranges]
        for other in others:
            if any(within(undotted(other), *ends) for ends in ranges):
                named += 1
                assert instruction_on(code, kind, other)
    assert named
