"""Titles of codes: ICD-10-CM's own, in English, and those that a user supplies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from fedicd.icd.codes import LONGEST, System, dotted, is_label, lineage, undotted
from fedicd.icd.tabular import builtin_terms as builtin_terms


@dataclass(frozen=True)
class Catalogue:
    terms: Mapping[str, list[str]]
    """Each code of the edition without a seventh character: its title, then inclusion terms."""
    titles: Mapping[str, str]
    """The user's titles, in the language of the notes."""

    def __post_init__(self) -> None:
        if any(not is_label(code) for code in (*self.terms, *self.titles)):
            raise ValueError("a catalogue lists something that is not a code")
        if not all(self.terms.values()):
            raise ValueError("a catalogue lists a code without its title")

    @classmethod
    def of(cls, system: System, titles: Mapping[str, str]) -> Self:
        """Editions share their categories, but give different meanings to the codes below them."""
        if system == "icd10cm":
            return cls(builtin_terms(), titles)
        own = {code: [title] for code, title in titles.items()}
        categories = {code[:3] for code in own}
        shared = {c: t for c, t in builtin_terms().items() if len(c) == 1 or c in categories}
        return cls(own | shared, titles)

    def describe(self, code: str) -> str:
        """The most specific title known, the user's before the built-in one."""
        for ancestor in lineage(code):
            if ancestor in self.titles:
                return self.titles[ancestor]
            if ancestor in self.terms:
                return self.terms[ancestor][0]
        return ""


def is_builtin(code: str) -> bool:
    """Whether ICD-10-CM has the code, with or without a seventh character and its placeholders."""
    terms, stem = builtin_terms(), undotted(code)[: LONGEST - 1]
    return dotted(stem) in terms or (len(stem) == LONGEST - 1 and dotted(stem.rstrip("X")) in terms)
