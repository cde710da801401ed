"""Single-label classification, in which a note has one of the classes that the job lists.

Inside, each class stands in as a label of three digits, which no diagnosis is. The label set, the
support floor and the heads then treat it as they treat a category.
"""

import re
from collections.abc import Mapping, Sequence

from fedicd.icd.catalogue import Catalogue, Terms
from fedicd.icd.codes import System
from fedicd.icd.label_system import Labelled, LabelSystem

MOST_CLASSES = 999
UNLISTED = f"{MOST_CLASSES:03}"
"""For a note of another class. It stays, or under DP the census would count any class exactly."""


def same_name(name: str) -> str:
    return " ".join(name.casefold().split())


class Classes(LabelSystem):
    noun, plural = "class", "classes"
    longest = 3
    single, published, headline = True, False, "macro_f1"

    def __init__(self, names: Sequence[str]) -> None:
        self._names = {f"{number:03}": name for number, name in enumerate(names)}
        self._labels = {same_name(name): label for label, name in self._names.items()}
        self.roots = list(self._names)
        self.lacking = (
            f"has no note whose `label` is one of {', '.join(names[:10])}. "
            "Check `labels.classes`, or name the column with --column label=NAME."
        )

    @staticmethod
    def parse(spelling: str) -> str | None:
        return spelling if re.fullmatch("[0-9]{3}", spelling) else None

    def gold(self, note: Labelled) -> tuple[str, ...] | None:
        return (self._labels.get(same_name(note.label), UNLISTED),) if note.label else None

    def flaw(self, gold: tuple[str, ...] | None) -> str | None:
        if gold is None:
            return "notes without a `label`, which only pretraining uses"
        unlisted = "notes whose `label` is not listed, which count as errors"
        return unlisted if UNLISTED in gold else None

    def catalogue(
        self, edition: System, titles: Mapping[str, str], synonyms: Terms, languages: Sequence[str]
    ) -> Catalogue:
        terms = {label: [name] for label, name in self._names.items()}
        return Catalogue(terms, {}, note_languages=list(languages))

    def listed(self, label_list: list[str] | None) -> list[str]:
        return list(self.roots)

    def shown(self, label: str) -> str:
        return self._names.get(label, "(not listed)")
