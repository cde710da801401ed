"""ICD-10-PCS procedures as a label system, and their titles and wordings.

Each character of a code is the value of one axis: section, body system, operation, body part,
approach, device and qualifier. So the words for a value serve every code that has it.
"""

import functools
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fedicd.icd.catalogue import Catalogue, Terms
from fedicd.icd.codes import System
from fedicd.icd.label_system import Labelled, LabelSystem

WHOLE, STEM = 7, 4
"""The characters of a whole code, and those that say what was done to which body part."""

# A section, and then characters among which I and O never stand. Corpora have partial codes too.
_CODE = re.compile(r"[0-9BCDFGHX][0-9A-HJ-NP-Z]{2,6}")
_SIDE = re.compile(r"\b(derech[oa]s?|izquierd[oa]s?|bilateral(es)?)\b")
_MOST_FOR_A_WHOLE_CODE = 3


class Procedures(LabelSystem):
    noun, plural = "procedure", "procedures"
    lacking = "has no note with `procedures`. Name their column with --column procedures=NAME."

    roots = tuple("0123456789BCDFGHX")
    longest = WHOLE
    kinds = ("0", "B", "C", "3", "4", "D5")

    @staticmethod
    def parse(spelling: str) -> str | None:
        code = spelling.strip().upper()
        return code if spelling.isascii() and _CODE.fullmatch(code) else None

    def gold(self, note: Labelled) -> tuple[str, ...] | None:
        return note.procedures

    def catalogue(
        self, edition: System, titles: Mapping[str, str], synonyms: Terms, languages: Sequence[str]
    ) -> Catalogue:
        """`synonyms` are the words for codes and, by a pattern with dots, for values of axes."""
        terms, wordings = _words_of(json.dumps([titles, synonyms], sort_keys=True))
        return Catalogue(terms, {}, wordings=wordings, note_languages=list(languages))


PROCEDURES = Procedures()


class Axes:
    def __init__(self, words: Terms) -> None:
        self._words = {key: own for key, own in words.items() if "." in key}

    def of(self, code: str, place: int) -> list[str]:
        """The words for the value at that place, by the pattern that names most of the code."""
        patterns = (code[:known].ljust(place, ".") + code[place] for known in (3, 2, 1))
        return next((self._words[p] for p in patterns if p in self._words), [])

    def stems(self) -> list[str]:
        """Every operation on every body part of its section. Many of them are no code."""
        operations, parts = ([key for key in self._words if len(key) == n] for n in (3, STEM))
        return [p[:2] + o[2] + p[3] for o in operations for p in parts if o[0] == p[0]]

    def side(self, code: str) -> str:
        """As the body part's words have it, or nothing."""
        found = _SIDE.search("".join(self.of(code, 3)[:1])) if len(code) >= STEM else None
        return found[0] if found else ""

    def on_other_sides(self, code: str) -> list[str]:
        """The same code with each body part whose words differ only in their side."""
        others = [code[:3] + value + code[STEM:] for value in LabelSystem.alphabet]
        unsided = _SIDE.sub("", self.of(code, 3)[0])
        return [o for o in others if self.side(o) and _SIDE.sub("", self.of(o, 3)[0]) == unsided]


@functools.lru_cache(maxsize=2)
def _words_of(given: str) -> tuple[Terms, Terms]:
    """Nothing here rests on the codes in use, since spelt titles are cached outside the site."""
    titles, words = json.loads(given)
    axes = Axes(words)
    known = {code[:length] for code in titles for length in range(STEM, WHOLE + 1)}
    named = {c: own for c, own in words.items() if "." not in c and (c in known or not titles)}
    table = _with_stems(titles)
    terms = {code: own[:1] for code, own in named.items()} | {c: [t] for c, t in table.items()}

    wordings: dict[str, list[str]] = {}
    for code in sorted({*terms, *(() if titles else axes.stems())}, key=lambda c: (len(c), c)):
        own, side = named.get(code, []), axes.side(code)
        own = [*(f"{text} {side}" for text in own if side), *own]
        if len(code) == STEM:
            pairs = itertools.product(axes.of(code, 2)[:3], axes.of(code, 3)[:2])
            own += [" ".join(pair) for pair in pairs]
        elif len(code) == WHOLE:
            details = [word for place in range(STEM, WHOLE) for word in axes.of(code, place)[:1]]
            general = wordings.get(code[:STEM], [])[:_MOST_FOR_A_WHOLE_CODE]
            own += [" ".join([text, *details]) for text in general]
        if own:
            wordings[code] = own
    return terms, wordings


def _with_stems(titles: Mapping[str, str]) -> dict[str, str]:
    """Tables list only whole codes. A stem's title is how all of its codes' titles start."""
    below = defaultdict(list)
    for code, title in titles.items():
        below[code[:STEM]].append(title)
    return {stem: _common_start(own) or own[0] for stem, own in below.items()} | dict(titles)


def _common_start(titles: Iterable[str]) -> str:
    columns = zip(*(title.split() for title in titles), strict=False)
    alike = itertools.takewhile(lambda words: len(set(words)) == 1, columns)
    return " ".join(words[0] for words in alike).rstrip(",;")
