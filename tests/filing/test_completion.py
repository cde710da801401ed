import random

import pytest

from fedicd.filing.completion import Completer, Context
from fedicd.filing.titles import parse_title
from fedicd.filing.vocabulary import vocabulary
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.edition import Edition
from fedicd.icd.instructions import seventh_titles


@pytest.mark.parametrize("category", ["E11", "G43", "I21", "K80", "L89", "N39", "S72", "Z53"])
def test_the_words_that_completing_sets_aside_would_change_no_code(category):
    edition, english, dice = (
        Edition(Catalogue({}, {}), "icd10cm"),
        vocabulary("en"),
        random.Random(0),
    )
    completer, stems = Completer(edition, english), list(edition.stems(category))
    for _ in range(300):
        stem, other = dice.choices(stems, k=2)
        code = dice.choice([stem, max(stem[:-1].rstrip("."), category), category])
        texts = [*map(edition.title, (code, other)), *seventh_titles(stem).values()]
        titles = [parse_title(text, english) for text in texts]
        words = {word for title in titles for word in title.words | title.lacks}
        words = sorted(words | {word.removeprefix("non") for word in words})
        said, denied = (frozenset(w for w in words if dice.random() < p) for p in (0.4, 0.15))
        with_every_word = completer._complete((code, said, denied, None, False, True))
        assert completer.complete(code, Context(said, denied)) == with_every_word
