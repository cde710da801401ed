"""The catalogue's rules between codes. They are read from its instructions and its titles."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fedicd.filing import guidelines
from fedicd.filing.completion import Completer, Context
from fedicd.filing.draft import Draft
from fedicd.filing.titles import Need
from fedicd.icd.codes import dotted
from fedicd.icd.edition import Edition
from fedicd.icd.instructions import (
    Instruction,
    Kind,
    codes_with,
    instruction_on,
    instructions,
    prefixes_named,
)
from fedicd.text.memo import Memo

_LINKS: tuple[Kind, ...] = ("useAdditionalCode", "codeFirst", "codeAlso")
_MOST_PASSES = 10

Strength = Callable[[str], float]
"""How surely the note means a code of the draft."""


def is_linked(code: str, other: str) -> bool:
    """Whether either asks for the other."""
    pairs = ((code, other), (other, code))
    return any(instruction_on(one, kind, two) for kind in _LINKS for one, two in pairs)


def exclude_each_other(code: str, other: str) -> bool:
    return bool(
        instruction_on(code, "excludes1", other) or instruction_on(other, "excludes1", code)
    )


@functools.lru_cache(maxsize=1 << 14)
def asked_by(code: str) -> list[Instruction]:
    """The "use additional code" notes that stand under the code itself."""
    return [own for own in instructions(code, "useAdditionalCode") if own.holder == code]


@functools.lru_cache(maxsize=1 << 14)
def _links(code: str) -> list[Instruction]:
    return [*asked_by(code), *instructions(code, "codeFirst"), *instructions(code, "codeAlso")]


@functools.cache
def _hypertensive_categories() -> list[str]:
    """They include "any condition in" other categories that is due to it, or in each other."""
    return [
        code
        for code in codes_with("includes", "any condition in")
        if code[:2] == guidelines.HYPERTENSION[:2]
    ]


class _Joints(NamedTuple):
    """The codes that are one code "with" something more."""

    added: dict[str, list[Need]]
    words: frozenset[str]
    """Of all that they add."""
    prefixes: frozenset[str]
    """Of the codes that they ask for."""


class Rules:
    def __init__(self, edition: Edition, completer: Completer) -> None:
        self._edition, self._completer, self._title = edition, completer, completer.title
        self._joints = functools.lru_cache(maxsize=1 << 13)(self._find_joints)
        self._joint_code = functools.lru_cache(maxsize=1 << 14)(self._find_joint_code)
        self._says_no_more = functools.lru_cache(maxsize=1 << 15)(self._find_says_no_more)
        self._with_its_family = Memo(self._find_words_with_its_family, 1 << 14)

    def settle(self, draft: Draft, strength: Strength) -> None:
        """Until none of them changes anything."""
        for _ in range(_MOST_PASSES):
            before = set(draft.lines)
            if self._edition.is_clinical_modification:
                self._hypertension(draft)
                self._combinations(draft)
            if not draft.reconciled.issuperset(draft.lines):
                self._siblings(draft)
                if self._edition.is_clinical_modification:
                    self._excludes(draft, strength)
                draft.reconciled = set(draft.lines)
            if draft.lines.keys() == before:
                return

    def _hypertension(self, draft: Draft) -> None:
        """Its combination codes say in "use additional code" which diseases they go with."""
        categories = _hypertensive_categories()
        filed = [
            code
            for code in draft.starting_with(frozenset([guidelines.HYPERTENSION[:2]]))
            if code == guidelines.HYPERTENSION or code[:3] in categories
        ]
        if not filed:
            return
        stems = [stem for own in categories for stem in self._edition.stems(own)]
        fitting = [
            stem for stem in stems if asked_by(stem) and all(map(draft.answers, asked_by(stem)))
        ]
        # The last category is of heart and kidneys together, so something must speak for each.
        both = categories[-1]
        unfit = {code[:3] for code in filed} - {stem[:3] for stem in fitting if stem[:3] != both}
        if not unfit - {guidelines.HYPERTENSION}:
            fitting = [stem for stem in fitting if stem[:3] != both or len(asked_by(stem)) > 1]
        if best := max(fitting, key=lambda stem: (len(asked_by(stem)), stem), default=None):
            for code in filed:
                if code != best:
                    draft.replace(code, best, "combination")
            for code in draft:
                if any(own.names(code) for own in asked_by(best)):
                    draft.add(best, "combination", draft.lines[code].mentions)

    def _combinations(self, draft: Draft) -> None:
        """A title's "with" presumes the link: section I.A.15 of the guidelines."""
        conditions = [c for c in draft if guidelines.is_disease(c) or guidelines.is_symptom(c)]
        others = [(other, other[:2], self._with_its_family[other]) for other in conditions]
        for code in conditions:
            if not (joints := self._joints(code)):
                continue
            _, words, prefixes = joints
            for other, prefix, second in others:
                if prefix not in prefixes and words.isdisjoint(second):
                    continue
                if other[:3] != code[:3] and (joint := self._joint_code(code, other)):
                    draft.add(joint, "combination", draft.lines[code].mentions, other)

    def _find_words_with_its_family(self, code: str) -> frozenset[str]:
        return self._title(code).words | self._title(code[:3]).words

    def _find_joints(self, code: str) -> _Joints | None:
        if not guidelines.is_disease(code) or code[:3] in _hypertensive_categories():
            return None
        if not (added := self._completer.joint_codes(code)):
            return None
        words = frozenset().union(*(need for own in added.values() for need in own))
        prefixes = frozenset().union(*(note.prefixes for own in added for note in asked_by(own)))
        return _Joints(added, words, prefixes)

    def _find_joint_code(self, code: str, other: str) -> str | None:
        """Of those that are it with the other, that which adds the most."""
        joints, second, found = self._joints(code), self._with_its_family[other], []
        for stem, added in joints.added.items() if joints else ():
            asks = any(note.names(other) for note in asked_by(stem))
            # A cataract is presumed diabetic, and a traumatic one is not.
            named = not any(map(second.isdisjoint, added)) and self._title(other).is_implied_by(
                self._title(stem)
            )
            if named or (asks and self._is_only_way(stem, other)):
                found.append((len(added), self._title(stem).is_vague, stem))
        return max(found)[-1] if found else None

    def _is_only_way(self, stem: str, other: str) -> bool:
        """Whether the other code's category names it back, under "code first"."""
        return any(
            instruction_on(own, "codeFirst", stem)
            for own in (other, *self._edition.stems(other[:3]))
        )

    def _siblings(self, draft: Draft) -> None:
        codes = list(draft)
        titles = list(map(self._title, codes))
        # One that says no more than another is of its category, or has only words of the other's.
        seen, shared = set[str](), set[str]()
        for title in titles:
            shared |= seen & title.words
            seen |= title.words
        categories = [code[:3] for code in codes]
        for code, category, title in zip(codes, categories, titles, strict=True):
            if categories.count(category) == 1 and any(map(shared.isdisjoint, title.needs)):
                continue
            for other, second, its_title in zip(codes, categories, titles, strict=True):
                if second != category and title.words.isdisjoint(its_title.words):
                    continue
                if other != code and other in draft and self._says_no_more(code, other):
                    draft.replace(code, other, "sibling" if second == category else "combination")
                    break

    def _find_says_no_more(self, code: str, other: str) -> bool:
        own, second = self._title(code), self._title(other)
        family = self._title(code[:3])
        if (
            code[:3] == other[:3]
            and own.is_vague
            and own.needs == family.needs
            and not own.side
            and not second.is_vague
        ):
            return code[0] != "Z"
        if (
            not own.needs
            or not own.is_implied_by(second)
            or (own.is_other and own.needs != second.needs)
        ):
            return False
        if code[:3] == other[:3]:
            if second.is_implied_by(own):
                # The same but for a seventh character, or for being the vague one.
                same = self._edition.stem(code) == self._edition.stem(other)
                return other > code if same else own.is_vague and not second.is_vague
            return (
                own.is_vague
                or bool(own.lacks or second.accompaniments)
                or own.needs == second.needs
                or not own.words - family.words
            )
        return (
            self._edition.is_clinical_modification
            and guidelines.is_disease(other)
            and code[0] not in "CSTVWXYZ"
            and (
                own.is_vague
                or guidelines.is_symptom(code)
                or bool(own.words & set().union(*second.accompaniments))
            )
            and not second.is_implied_by(own)
            and not is_linked(code, other)
        )

    def _excludes(self, draft: Draft, strength: Strength) -> None:
        for code in draft:
            for other in draft.starting_with(prefixes_named(code, "excludes1")):
                if other == code or code not in draft:
                    continue
                if note := instruction_on(code, "excludes1", other):
                    # The note sends the coder to the other code, unless that is the vague one.
                    vague = "NOS" in note.text or instruction_on(other, "excludes1", code)
                    merits = {
                        own: (
                            guidelines.is_disease(own),
                            own == other and not vague,
                            strength(own),
                            own == code,
                        )
                        for own in (code, other)
                    }
                    loser, winner = sorted(merits, key=merits.__getitem__)
                    mentions = draft.lines[loser].mentions
                    draft.remove(loser, "excludes1", winner)
                    if guidelines.is_disease(loser):
                        draft.add(winner, "stated", mentions)

    def lacks(self, draft: Draft, code: str, other: str) -> bool:
        """Whether the code asks for such a one as the other, as E11.22 does for a stage."""
        if other.startswith(guidelines.SEVERE_SEPSIS):
            return not any(own.startswith(guidelines.SEVERE_SEPSIS) for own in draft)
        return self._edition.is_clinical_modification and any(
            note.names(other) and not draft.answers(note)
            if note.ranges
            # "Code also to identify the infection" names none.
            else note.holder == code and guidelines.is_disease(other) and "infection" in note.text
            for note in _links(code)
        )

    def lacking_underlying(self, draft: Draft) -> Iterator[str]:
        """The manifestations whose disease is not on the sheet."""
        for code in draft if self._edition.is_clinical_modification else ():
            if not (notes := instructions(code, "codeFirst")) or not (
                code.startswith(guidelines.SEVERE_SEPSIS)
                or "classified elsewhere" in self._edition.title(code)
            ):
                continue
            # The notes give examples, so another code of an example's category will do.
            named = {low[:3] for own in notes for low, _ in own.ranges} - {code[:3]}
            if not any(own[:3] in named or instruction_on(code, "codeFirst", own) for own in draft):
                yield code

    def add_underlying(self, draft: Draft) -> None:
        """Where "code first" names one for a note that says no more."""
        for code in self.lacking_underlying(draft):
            notes = (own for own in instructions(code, "codeFirst") if "NOS" in own.text)
            for default in [low for own in notes for low, _ in own.ranges][:1]:
                for own in self._completer.complete(dotted(default), Context()).codes:
                    if not any(other[:2] == own[:2] for other in draft):
                        draft.add(own, "code_first", draft.lines[code].mentions, code)
