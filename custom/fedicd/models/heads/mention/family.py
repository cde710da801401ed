"""The codes that the head can suggest: their titles, their families, and facts about each."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.codes import at_level, lineage, undotted
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.mention.titles import Title
from fedicd.models.heads.mention.words import Reader

# Each word comes before the test for its start, so that the search can skip ahead to it.
_TITLE_WORDS = [
    re.compile(pattern)
    for pattern in (
        r"unspecified(?<!\wunspecified)\b",
        r"other(?<!\wother)\b",
        r"without(?<!\wwithout)\b",
        r"left(?<!\wleft)|right(?<!\wright)|bilateral\b",
    )
]
# Symptoms, injuries, external causes, contacts with health services, pregnancy and birth, tumours.
_KINDS_OF_CHAPTER = ("R", "ST", "VWXY", "Z", "OP", "C")

FEATURES = 5 + len(_TITLE_WORDS) + len(_KINDS_OF_CHAPTER)
FREQUENCY_FEATURES = 4


class Families:
    def __init__(self, labels: LabelSet, catalogue: Catalogue) -> None:
        self._level = labels.level
        self._catalogue = catalogue
        others = () if labels.closed else (code for code in catalogue.terms if len(code) > 1)
        self.codes = sorted({*labels.codes, *(at_level(code, labels.level) for code in others)})
        self.positions = {code: position for position, code in enumerate(self.codes)}
        parents = [self._parent(code) for code in self.codes]
        self.parents = np.array(
            [self.positions.get(parent, own) for own, parent in enumerate(parents)], np.intp
        )
        self._siblings = np.unique(parents, return_inverse=True)[1]
        # At the full level a family is a category. Above it, a family is a letter.
        group = 3 if labels.level == "full" else 1
        self.groups = np.unique([code[:group] for code in self.codes], return_inverse=True)[1]
        children = Counter(self._parent(code) for code in catalogue.terms if len(code) > 3)
        sizes = np.bincount(self.groups)[self.groups]
        self.features = np.array(
            [
                self._facts(code, children[code], n)
                for code, n in zip(self.codes, sizes.tolist(), strict=True)
            ],
            np.float16,
        )

    def _parent(self, code: str) -> str:
        known = (a for a in lineage(code) if a != code and a in self._catalogue.terms)
        return next(known, code[:3])

    def _facts(self, code: str, children: int, family_size: int) -> list[float]:
        terms = self._catalogue.terms
        title = next((terms[a][0] for a in lineage(code) if a in terms), "").lower()
        return [
            (len(undotted(code)) - 3) / 2,
            children == 0,
            code[-1] == "9",
            code[-1] == "0",
            family_size.bit_length() / 6,
            *[word.search(title) is not None for word in _TITLE_WORDS],
            *[code[0] in letters for letters in _KINDS_OF_CHAPTER],
        ]

    def frequencies(
        self, patients: NDArray[np.int64], codes: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """How common each of `codes` is, with its siblings and its family."""
        own = patients[codes]
        siblings = np.bincount(self._siblings, patients)[self._siblings[codes]] - own
        family = np.bincount(self.groups, patients)[self.groups[codes]] - own
        return np.stack([own > 0, *(np.log1p(n) / 2 for n in (own, siblings, family))], axis=1)

    def titles(self, terms: Mapping[str, list[str]], reader: Reader) -> Iterator[Title]:
        """Each code's own terms, else its nearest ancestor's, and above `full` its descendants'."""

        @functools.cache
        def spelt(code: str) -> dict[tuple[str, ...], None]:
            return dict.fromkeys(map(reader.title, terms[code]))

        for position, code in enumerate(self.codes if terms else ()):
            if source := next((ancestor for ancestor in lineage(code) if ancestor in terms), None):
                yield from (Title(position, s, source[:3], source != code) for s in spelt(source))
        for code in terms:
            ancestor = at_level(code, self._level)
            if ancestor != code and ancestor in self.positions:
                yield from (Title(self.positions[ancestor], s, code[:3], True) for s in spelt(code))
