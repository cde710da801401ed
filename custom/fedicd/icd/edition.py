"""Which codes can be filed: those of the built-in ICD-10-CM, or of the user's table."""

import functools
from collections import defaultdict
from collections.abc import Collection

from fedicd.icd.catalogue import Catalogue, is_billable
from fedicd.icd.codes import LONGEST, System, dotted, undotted
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.instructions import seventh_titles
from fedicd.icd.tabular import builtin_leaves, builtin_terms

BUILT_IN_EDITION = "ICD-10-CM of the United States, April 2026"


def with_seventh(stem: str, seventh: str) -> str:
    return dotted(undotted(stem).ljust(LONGEST - 1, "X") + seventh) if seventh else stem


def stem_of(code: str) -> str:
    """Without a seventh character of ICD-10-CM, and the placeholders before that."""
    if code in builtin_terms() or len(undotted(code)) < LONGEST - 1:
        return code
    six = undotted(code)[: LONGEST - 1]
    stems = (dotted(six), dotted(six.rstrip("X")))
    return next((stem for stem in stems if builtin_leaves().get(stem)), code)


@functools.cache
def _builtin_by_category() -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for stem, sevenths in builtin_leaves().items():
        found[stem[:3]][stem] = sevenths
    return dict(found)


class Edition:
    def __init__(self, catalogue: Catalogue, system: System) -> None:
        self.is_clinical_modification = system == "icd10cm"
        """Only that has instructions, seventh characters and codes for a patient's history here."""
        self._catalogue = catalogue
        table = catalogue.edition or (None if self.is_clinical_modification else catalogue.titles)
        self._table = None if table is None else self._complete_codes(table)

    def _complete_codes(self, table: Collection[str]) -> frozenset[str]:
        parents = {above for code in table for above in DIAGNOSES.ancestors(code)}
        unfinished = builtin_leaves() if self.is_clinical_modification else {}
        return frozenset(
            code
            for code in table
            if len(code) > 1 and not (code in parents or unfinished.get(code))
        )

    def is_billable(self, code: str) -> bool:
        return is_billable(code) if self._table is None else code in self._table

    def stem(self, code: str) -> str:
        return stem_of(code) if self.is_clinical_modification else code

    def stems(self, category: str) -> dict[str, str]:
        """Those of its billable codes, each with the seventh characters of which it needs one."""
        return self._by_category.get(category, {})

    @functools.cached_property
    def _by_category(self) -> dict[str, dict[str, str]]:
        if self._table is None:
            return _builtin_by_category()
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for code in sorted(self._table):
            stem, own = self.stem(code), found[code[:3]]
            own[stem] = own.get(stem, "") + code[-1] * (stem != code)
        return dict(found)

    def title(self, code: str) -> str:
        """By which codes are told apart: in English for ICD-10-CM, and else the table's own."""
        if not self.is_clinical_modification:
            return self._catalogue.describe(code)
        terms = builtin_terms()
        if code in terms:
            return terms[code][0]
        return next((terms[own][0] for own in DIAGNOSES.lineage(code) if own in terms), "")

    def describe(self, code: str) -> str:
        """For a coder, with what its seventh character means."""
        stem, title = self.stem(code), self._catalogue.describe(code)
        if stem == code or code in self._catalogue.titles:
            return title
        return ", ".join(filter(None, [title, seventh_titles(stem).get(code[-1])]))
