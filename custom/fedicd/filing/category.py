"""The billable stems of one category, found by the words of their titles."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from itertools import chain

from fedicd.filing.titles import Title


class Category:
    def __init__(self, titles: Mapping[str, Title]) -> None:
        self.titles = titles
        self._order = {stem: place for place, stem in enumerate(titles)}
        uses = Counter(chain.from_iterable(title.needs for title in titles.values()))
        self._by_rarest_need: dict[str, list[str]] = defaultdict(list)
        self._needing_nothing = []
        for stem, title in titles.items():
            if title.needs:
                for word in min(title.needs, key=uses.__getitem__):
                    self._by_rarest_need[word].append(stem)
            else:
                self._needing_nothing.append(stem)
        self.words = frozenset(self._by_rarest_need)
        """Those by which it finds a stem."""

    def may_be_meant_by(self, words: Set[str]) -> list[str]:
        """In order. Among them is every stem that has one of these words in each of its needs."""
        found = set(self._needing_nothing)
        for word in self.words & words:
            found.update(self._by_rarest_need[word])
        return sorted(found, key=self._order.__getitem__)
