"""The words for codes: ICD-10-CM's own, those built in for Spanish, and those that a user gives."""

import functools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from fedicd.icd.codes import LONGEST, System, dotted, undotted
from fedicd.icd.tabular import builtin_leaves
from fedicd.icd.tabular import builtin_terms as builtin_terms
from fedicd.languages.rules import BUILT_IN, Language, builtin_rules, builtin_wordings

Terms = Mapping[str, list[str]]


@dataclass(frozen=True)
class Catalogue:
    terms: Terms
    """Each code of the edition without a seventh character: its title, then inclusion terms."""
    titles: Mapping[str, str]
    """The user's titles, in the language of the notes."""
    synonyms: Terms = field(default_factory=dict)
    """The user's other words for a code."""
    wordings: Terms = field(default_factory=dict)
    """Built in: what notes say for a code."""
    languages: Mapping[str, Mapping[str, Any]] = field(
        default_factory=lambda: {name: builtin_rules(name) for name in BUILT_IN}
    )
    """The rules of each."""
    note_languages: list[str] = field(default_factory=lambda: list(BUILT_IN))
    """Those that a note may be read in. The first wins a tie."""
    edition: list[str] | None = None
    """The user's table of the codes that are valid. A sheet keeps to it."""
    procedure_titles: Mapping[str, str] = field(default_factory=dict)
    procedure_wordings: Terms = field(default_factory=dict)
    """Built in: what notes say for a procedure, or for the value of an axis."""

    def __post_init__(self) -> None:
        lists = (self.terms, self.synonyms, self.wordings, self.procedure_wordings)
        if not all(all(terms.values()) for terms in lists):
            raise ValueError("a catalogue lists a code without its title")
        if not (self.note_languages and set(self.note_languages) <= self.languages.keys()):
            raise ValueError("a catalogue lacks the rules of a language")
        for name, rules in self.languages.items():
            if name not in BUILT_IN or rules is not builtin_rules(name):
                Language.model_validate(rules)

    @classmethod
    def of(
        cls,
        system: System,
        titles: Mapping[str, str],
        synonyms: Terms | None = None,
        languages: Sequence[str] = BUILT_IN,
    ) -> Self:
        """Editions share their categories, but give different meanings to the codes below them."""
        terms, depth = builtin_terms(), None
        if system != "icd10cm":
            categories, depth = {code[:3] for code in titles}, 3
            shared = {c: t for c, t in terms.items() if len(c) == 1 or c in categories}
            terms = {code: [title] for code, title in titles.items()} | shared
        wordings: dict[str, list[str]] = defaultdict(list)
        for language in languages:
            for code, texts in builtin_wordings(language).items():
                if code[:depth] in terms:
                    wordings[code[:depth]] += texts
        return cls(terms, titles, synonyms or {}, dict(wordings), note_languages=list(languages))

    @property
    def parts(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @functools.cached_property
    def as_json(self) -> bytes:
        """A site signs it, and writes it into two models."""
        return json.dumps(self.parts, ensure_ascii=False, sort_keys=True).encode()

    def describe(self, code: str) -> str:
        """The most specific title known, the user's before the built-in one.

        A letter's is not that of the codes under it: it would say too little.
        """
        for length in range(len(code), min(len(code) - 1, 2), -1):
            ancestor = code[:length]
            if ancestor in self.titles:
                return self.titles[ancestor]
            if ancestor in self.terms:
                return self.terms[ancestor][0]
        return ""


def _sevenths(code: str) -> str:
    """Those that may follow its first six characters, of which the last may be placeholders."""
    leaves, stem = builtin_leaves(), undotted(code)[: LONGEST - 1]
    if len(stem) < LONGEST - 1:
        return ""
    return leaves.get(dotted(stem)) or leaves.get(dotted(stem.rstrip("X")), "")


def is_builtin(code: str) -> bool:
    """Whether ICD-10-CM has the code, with or without a seventh character and its placeholders."""
    if code in builtin_terms():
        return True
    sevenths = _sevenths(code)
    return bool(sevenths) and undotted(code)[LONGEST - 1 :] in sevenths


def is_billable(code: str) -> bool:
    """Whether it is a complete code of ICD-10-CM."""
    return builtin_leaves().get(code) == "" or (len(undotted(code)) == LONGEST and is_builtin(code))
