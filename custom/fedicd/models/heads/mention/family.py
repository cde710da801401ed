"""The codes that the head can suggest: their titles, their families, and facts about each."""

import re
from collections.abc import Iterable, Sequence
from itertools import compress, count, repeat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedicd.compiled import compiled
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.mention.runs import Places, Unsigned
from fedicd.models.heads.mention.spelt_terms import SpeltTerms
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
        self.codes = list(dict.fromkeys(codes))
        self._nodes = dict(zip(self.codes, count()))
        above = []
        # The list grows by the ancestors that it lacks.
        for parent in map(system.parent, self.codes):
            above.append(self._nodes.setdefault(parent, len(self.codes)))
            if above[-1] == len(self.codes):
                self.codes.append(parent)
        self.above = np.array(above, np.intp)
        """A category is above itself."""

    def nodes(self, codes: Iterable[str]) -> Places:
        """-1 for a code that it lacks."""
        return np.fromiter(map(self._nodes.get, codes, repeat(-1)), np.intp)

    def nearest(self, nodes: Places) -> Places:
        """For each node, where `nodes` has it, or else its nearest ancestor. Or -1."""
        found = np.full(len(self.codes), -1)
        found[nodes[nodes >= 0]] = np.flatnonzero(nodes >= 0)
        while (found != (climbed := np.where(found < 0, found[self.above], found))).any():
            found = climbed
        return found


class Families:
    def __init__(self, labels: LabelSet, catalogue: Catalogue, system: LabelSystem) -> None:
        self._system, self._level = system, labels.level
        known = list(catalogue.terms)
        others = () if labels.closed else [code for code in known if len(code) > 1]
        kept = system.levels[labels.level]
        self.codes = sorted(dict.fromkeys([*(code[:kept] for code in others), *labels.codes]))
        self.positions = dict(zip(self.codes, count()))
        self._tree = tree = _Tree([*known, *self.codes], system)
        self._nodes = tree.nodes(self.codes)
        # The tree numbers the known codes first, so these are nodes as well as rows of `known`.
        described = tree.nearest(np.arange(len(known)))
        parent_of = [
            known[row] if row >= 0 else code[:3]
            for code, row in zip(tree.codes, described[tree.above].tolist(), strict=True)
        ]
        parents = list(map(parent_of.__getitem__, self._nodes.tolist()))
        self.parents = np.fromiter(map(self.positions.get, parents, count()), np.intp)
        self.siblings = _numbered(parents)
        # At the full level a family is a category. Above it, a family is a letter.
        group = 3 if labels.level == "full" else 1
        self.groups = np.unique(_prefixes(self.codes, group), return_inverse=True)[1]
        with_children = set(compress(parent_of, [len(code) > 3 for code in known]))
        titles = [*(own[0].lower() for own in catalogue.terms.values()), ""]
        self.features = self._facts(titles, described[self._nodes], with_children)

    def _facts(
        self, titles: list[str], rows: Places, with_children: set[str]
    ) -> NDArray[np.float16]:
        """`rows` has each code's place in `titles`."""
        codes = self.codes
        firsts, lasts = _prefixes(codes, 1), _prefixes([code[-1] for code in codes], 1)
        sizes = [size.bit_length() / 6 for size in np.bincount(self.groups).tolist()]
        text, ends = "\n".join(titles), np.cumsum(np.fromiter(map(len, titles), np.intp) + 1)

        def has(word: re.Pattern[str]) -> NDArray[np.bool_]:
            found = np.zeros(len(titles), bool)
            found[np.searchsorted(ends, [own.start() for own in word.finditer(text)], "right")] = 1
            return found[rows]

        facts: list[ArrayLike] = [
            (np.fromiter(map(len, map(self._system.characters, codes)), np.intp) - 3) / 2,
            ~np.fromiter(map(with_children.__contains__, codes), bool),
            lasts == ord("9"),
            lasts == ord("0"),
            np.array(sizes)[self.groups],
            *map(has, _TITLE_WORDS),
            *[np.isin(firsts, list(map(ord, letters))) for letters in self._system.kinds],
        ]
        return np.stack(facts, axis=1, dtype=np.float16)

    def titles(self, terms: SpeltTerms) -> Titles:
        """Each code's own terms, else its nearest ancestor's, and above `full` its descendants'."""
        own, source_nodes = self._nodes, self._tree.nodes(terms.codes)
        nearest = self._tree.nearest(source_nodes)[own]
        titled, kept = np.flatnonzero(nearest >= 0), self._system.levels[self._level]
        ancestors = [code[:kept] for code in terms.codes] if kept else []
        above = np.fromiter(map(self.positions.get, ancestors, repeat(-1)), np.intp)
        below = np.flatnonzero(above >= 0)
        below = below[own[above[below]] != source_nodes[below]]
        codes, sources = np.append(titled, above[below]), np.append(nearest[titled], below)

        pairs, sizes, words = terms.titles_of(sources)
        codes, sources = codes[pairs], sources[pairs]
        firsts = np.full(len(terms.spellings), len(words))
        np.minimum.at(firsts, words, np.arange(len(words)))
        used = words[np.sort(firsts[firsts < len(words)])].tolist()
        places = np.zeros(len(terms.spellings), np.intp)
        places[used] = np.arange(len(used))
        return Titles(
            codes,
            _prefixes(terms.codes, 3)[sources],
            own[codes] != source_nodes[sources],
            sizes,
            [terms.spellings[word] for word in used],
            places[words],
        )


class Kin:
    """How common a code is, with its siblings and its family. Only `counted` have patients."""

    def __init__(self, families: Families, counted: Places) -> None:
        numbers, self._size = [], 0
        for groups in (families.siblings, families.groups):
            with_patients = np.unique(groups[counted])
            # All other groups share the number 0.
            own = np.zeros(groups.max(initial=0) + 1, np.uint32)
            own[with_patients] = self._size + 1 + np.arange(len(with_patients))
            numbers.append(own[groups])
            self._size += len(with_patients)
        self._of_all = np.column_stack(numbers)
        self._of_counted = self._of_all[counted]

    def frequencies(
        self, own: NDArray[np.int64], codes: Places, patients: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """`codes` have `own` patients, and the counted ones have `patients`."""
        groups = self._of_all.take(codes, axis=0)
        return _frequencies(own, groups, patients, self._of_counted, self._size)


@compiled
def _frequencies(
    own: NDArray[np.int64],
    groups: Unsigned,
    patients: NDArray[np.int64],
    of_counted: Unsigned,
    size: int,
) -> NDArray[np.float64]:
    totals, features = np.zeros(size + 1), np.zeros((len(own), FREQUENCY_FEATURES))
    for row in range(len(patients)):
        for kind in range(2):
            totals[of_counted[row, kind]] += patients[row]
    for row in range(len(own)):
        features[row, 0], features[row, 1] = own[row] > 0, np.log1p(own[row]) / 2
        for kind in range(2):
            features[row, 2 + kind] = np.log1p(totals[groups[row, kind]] - own[row]) / 2
    return features


def _numbered(names: Sequence[str]) -> Places:
    """Equal names get one number."""
    numbers = dict(zip(names, count()))
    return np.fromiter(map(numbers.__getitem__, names), np.intp)


def _prefixes(codes: Sequence[str], length: int) -> NDArray[np.int64]:
    """The first characters of each, up to three, as a number."""
    letters = np.array(codes, f"U{length}").view(np.uint32).reshape(-1, length)
    return letters @ (1 << 21 * np.arange(length))
