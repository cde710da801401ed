"""The codes that the head can suggest: their titles, their families, and facts about each."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, repeat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedicd.icd.catalogue import Catalogue
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.mention.spelt_terms import Places, SpeltTerms
from fedicd.models.heads.mention.titles import Titles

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

FEATURES = 5 + len(_TITLE_WORDS) + len(LabelSystem.kinds)
FREQUENCY_FEATURES = 4


class _Tree:
    """Some codes and their ancestors, numbered, so that arrays can climb it for all at once."""

    def __init__(self, codes: Iterable[str], system: LabelSystem) -> None:
        above: dict[str, str] = {}
        for code in codes:
            # Up to the first that is already placed, or to the category.
            line = list(system.lineage(code))
            for child, parent in pairwise([*line, line[-1]]):
                if child in above:
                    break
                above[child] = parent
        self.codes = list(above)
        self._nodes = {code: node for node, code in enumerate(above)}
        self.above = self.nodes(above.values())
        """A category is above itself."""

    def nodes(self, codes: Iterable[str]) -> Places:
        """-1 for a code that it lacks."""
        return np.fromiter(map(self._nodes.get, codes, repeat(-1)), np.intp)

    def nearest(self, among: Sequence[str]) -> Places:
        """For each node, where `among` has it, or else its nearest ancestor. Or -1."""
        nodes, found = self.nodes(among), np.full(len(self.codes), -1)
        found[nodes[nodes >= 0]] = np.flatnonzero(nodes >= 0)
        while (found != (climbed := np.where(found < 0, found[self.above], found))).any():
            found = climbed
        return found


class Families:
    def __init__(self, labels: LabelSet, catalogue: Catalogue, system: LabelSystem) -> None:
        self._system, self._level = system, labels.level
        known = list(catalogue.terms)
        others = () if labels.closed else (code for code in known if len(code) > 1)
        self.codes = sorted(
            dict.fromkeys([*(system.at_level(c, labels.level) for c in others), *labels.codes])
        )
        self.positions = {code: position for position, code in enumerate(self.codes)}
        self._tree = tree = _Tree(dict.fromkeys([*known, *self.codes]), system)
        self._nodes = tree.nodes(self.codes)
        described = tree.nearest(known)
        parent_of = [
            known[row] if row >= 0 else code[:3]
            for code, row in zip(tree.codes, described[tree.above].tolist(), strict=True)
        ]
        parents = [parent_of[node] for node in self._nodes.tolist()]
        self.parents = np.array(
            [self.positions.get(parent, own) for own, parent in enumerate(parents)], np.intp
        )
        self._siblings = np.unique(parents, return_inverse=True)[1]
        # At the full level a family is a category. Above it, a family is a letter.
        group = 3 if labels.level == "full" else 1
        self.groups = np.unique([code[:group] for code in self.codes], return_inverse=True)[1]
        with_children = {parent_of[n] for n in tree.nodes(c for c in known if len(c) > 3).tolist()}
        titles = [
            catalogue.terms[known[row]][0].lower() if row >= 0 else ""
            for row in described[self._nodes].tolist()
        ]
        self.features = self._facts(titles, with_children)

    def _facts(self, titles: list[str], with_children: set[str]) -> NDArray[np.float16]:
        firsts, lasts = (np.array([code[n] for code in self.codes], str) for n in (0, -1))
        sizes = np.bincount(self.groups)[self.groups]
        facts: list[ArrayLike] = [
            [(len(self._system.characters(code)) - 3) / 2 for code in self.codes],
            [code not in with_children for code in self.codes],
            lasts == "9",
            lasts == "0",
            [size.bit_length() / 6 for size in sizes.tolist()],
            *[list(map(bool, map(word.search, titles))) for word in _TITLE_WORDS],
            *[np.isin(firsts, list(letters)) for letters in self._system.kinds],
        ]
        return np.column_stack(facts).astype(np.float16)

    def frequencies(
        self, patients: NDArray[np.int64], codes: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """How common each of `codes` is, with its siblings and its family."""
        own = patients[codes]
        siblings = np.bincount(self._siblings, patients)[self._siblings[codes]] - own
        family = np.bincount(self.groups, patients)[self.groups[codes]] - own
        return np.stack([own > 0, *(np.log1p(n) / 2 for n in (own, siblings, family))], axis=1)

    def titles(self, terms: SpeltTerms) -> Titles:
        """Each code's own terms, else its nearest ancestor's, and above `full` its descendants'."""
        nearest = self._tree.nearest(terms.codes)[self._nodes]
        titled = np.flatnonzero(nearest >= 0)
        ancestors = (self._system.at_level(code, self._level) for code in terms.codes)
        above = np.fromiter(map(self.positions.get, ancestors, repeat(-1)), np.intp)
        own, source_nodes = self._nodes, self._tree.nodes(terms.codes)
        below = np.flatnonzero(above >= 0)
        below = below[own[above[below]] != source_nodes[below]]
        codes, sources = np.append(titled, above[below]), np.append(nearest[titled], below)

        pairs, sizes, words = terms.titles_of(sources)
        codes, sources = codes[pairs], sources[pairs]
        used = list(dict.fromkeys(words.tolist()))
        places = np.zeros(len(terms.spellings), np.intp)
        places[used] = np.arange(len(used))
        return Titles(
            codes,
            np.array(terms.codes, "U3")[sources],
            own[codes] != source_nodes[sources],
            sizes,
            [terms.spellings[word] for word in used],
            places[words],
        )
