"""From any code to a billable one, by the words near its mention."""

import functools
from collections.abc import Iterable, Set
from dataclasses import dataclass

from fedicd.filing.category import Category
from fedicd.filing.titles import Need, Title, parse_title, same_roots
from fedicd.filing.vocabulary import Vocabulary
from fedicd.icd.edition import Edition, with_seventh
from fedicd.icd.instructions import seventh_titles
from fedicd.languages.filing import Side
from fedicd.text.memo import Memo

_SAID, _UNSAID, _LOST, _OTHER, _AGREES, _KEPT, _VAGUE = 1.0, 1.3, 1.5, 0.6, 0.3, 0.2, 0.1
# More than any that goes unsaid, and less than one that is said.
_STATED_SEVENTH = 1.9
_NEGATING = "non"


@dataclass(slots=True, repr=False)
class Context:
    said: Set[str] = frozenset()
    denied: Set[str] = frozenset()
    side: Side | None = None
    names_a_cause: bool = False
    by_the_term: Set[str] = frozenset()
    """What only the mention's own words say. Their code has allowed for it."""

    @property
    def affirmed(self) -> Set[str]:
        """What is said, and the negation of what is denied."""
        return self.said | {_NEGATING + word for word in self.denied} if self.denied else self.said

    def says(self, need: Need) -> bool:
        return not self.affirmed.isdisjoint(need)


@dataclass(slots=True)
class Completed:
    codes: list[str]
    """Two if the note says both sides and no one code does. None if the note does not settle it."""
    options: list[str]
    """For the coder to choose from: the code on each side, or all that it could be."""


_Step = tuple[str, list[Need], bool]
"""From one stem to this other: what that adds, and whether it adds a cause."""
_Case = tuple[str, frozenset[str], frozenset[str], Side | None, bool, bool]
"""A code, what is said and denied, the side, if a cause is named, and if its own side stands."""


class Completer:
    def __init__(self, edition: Edition, of_titles: Vocabulary) -> None:
        self._edition, self._vocabulary = edition, of_titles
        self._assumed = frozenset(of_titles.spellings(" ".join(of_titles.rules.titles.assumed)))
        self.title = Memo(self._title, 1 << 15).__getitem__
        self.twins = functools.lru_cache(maxsize=1 << 12)(self._find_twins)
        self._category = functools.lru_cache(maxsize=1 << 11)(self._find_category)
        self._telling = Memo(self._find_telling, 1 << 11)
        self._completed = Memo(self._complete, 1 << 14)
        self._given = Memo(self._find_given, 1 << 13)
        self._added = functools.lru_cache(maxsize=1 << 16)(self._find_added)
        self._sevenths = functools.lru_cache(maxsize=1 << 12)(self._find_sevenths)

    def _find_category(self, category: str) -> Category:
        return Category({stem: self.title(stem) for stem in self._edition.stems(category)})

    def _find_given(self, start: str) -> tuple[frozenset[str], list[_Step]]:
        """The words of its category that it says itself, and the steps that they alone allow."""
        given = same_roots(self._category(start[:3]).words, self.title(start))
        return given, self._steps(start, given)

    def _steps(self, start: str, words: Set[str]) -> list[_Step]:
        """To the stems that these words may mean."""
        category = self._category(start[:3])
        own = category.titles[start]
        return [
            (
                stem,
                self._added(stem, start),
                category.titles[stem].names_a_cause > own.names_a_cause,
            )
            for stem in category.may_be_meant_by(words)
        ]

    def _find_added(self, stem: str, code: str) -> list[Need]:
        return self.title(stem).beyond(self.title(code))

    def joint_codes(self, code: str) -> dict[str, list[Need]]:
        """Those of its category that are it "with" something more, and what that is."""
        own, stems = self.title(code), self._edition.stems(code[:3])
        # A disease with one complication gets a second code for another.
        kept = own.needs if own.lacks else own.needs - own.accompaniments
        return {
            stem: added
            for stem, title in self._category(code[:3]).titles.items()
            if title.accompaniments
            and not (stems[stem] or title.is_other or title.side != own.side)
            and not any(map(title.words.isdisjoint, kept))
            and (added := title.beyond(own))
            and title.accompaniments.issuperset(added)
        }

    def _title(self, code: str) -> Title:
        return parse_title(self._edition.title(self._edition.stem(code)), self._vocabulary)

    def _find_twins(self, code: str) -> dict[Side | None, str]:
        """The stems that differ from its own only in their side."""
        own, stem = self.title(code), self._edition.stem(code)
        found = {
            title.side: other
            for other, title in self._category(code[:3]).titles.items()
            if title.needs == own.needs
            and (title.lacks, title.is_other) == (own.lacks, own.is_other)
            if len(other) == len(stem) or other[:-1] in (stem[:-1], stem[:-2], stem)
        }
        return found | {own.side: stem} if found.keys() - {own.side} else {}

    def complete(self, code: str, context: Context, *, trusts_side: bool = True) -> Completed:
        """`trusts_side` is whether the code's own side stands where the note names none."""
        stems, start = self._edition.stems(code[:3]), self._edition.stem(code)
        if not stems:
            return Completed([], [])
        # Few of a note's words are in these titles, so the same cases come up again and again.
        telling = self._telling[code[:3]]
        if start in stems:
            said = (telling & context.said) - context.by_the_term
        else:
            telling |= self.title(start).words
            said = telling & context.said
        denied, side = telling & context.denied, context.side
        done = self._completed[code, said, denied, side, context.names_a_cause, trusts_side]
        return Completed(done.codes.copy(), done.options.copy())

    def _find_telling(self, category: str) -> frozenset[str]:
        """Every word by which a note can speak for or against one of its codes."""
        stems = self._edition.stems(category)
        sevenths = {text for own in stems if stems[own] for text in seventh_titles(own).values()}
        titles = [parse_title(text, self._vocabulary) for text in sevenths]
        titles += self._category(category).titles.values()
        words = frozenset[str]().union(*[o.words for o in titles], *[o.lacks for o in titles])
        return words.union([word.removeprefix(_NEGATING) for word in words])

    def _complete(self, case: _Case) -> Completed:
        code, said, denied, side, names_a_cause, trusts_side = case
        stems, start = self._edition.stems(code[:3]), self._edition.stem(code)
        context = Context(said, denied, side, names_a_cause)
        side = side or (self.title(start).side if trusts_side or not self.twins(start) else None)
        # A code that stands for several is only narrowed down. A whole one may give way to another.
        if start in stems:
            choices = self._all_said(start, context)
        else:
            choices = _below(stems, start) or list(stems)
        best, settled = self._best(choices, start, context, side)
        if not settled or not (self._edition.is_clinical_modification or _below(stems, start)):
            return Completed([], self._whole(_below(stems, start) or choices, code, context))
        if not (twins := self.twins(best)):
            return Completed([self._with_seventh(best, code, context)], [])
        sides: list[Side | None] = [side]
        if side == "bilateral" and "bilateral" not in twins:
            sides = ["right", "left"]
        chosen = [twins.get(each) or twins.get(None) for each in sides]
        sided = (stem for each, stem in twins.items() if each)
        if None in chosen:
            return Completed([], self._whole(sided, code, context))
        codes = self._whole(dict.fromkeys(filter(None, chosen)), code, context)
        return Completed(codes, [] if side else self._whole(sided, code, context))

    def _all_said(self, start: str, context: Context) -> list[str]:
        """The stems of its category that add nothing but what the note says or lets be assumed."""
        met = context.affirmed | (self._assumed - context.denied)
        given, steps = self._given[start]
        if not given.issuperset(telling := self._category(start[:3]).words & met):
            steps = self._steps(start, telling | given)
        return [
            stem
            for stem, added, adds_a_cause in steps
            if not any(map(met.isdisjoint, added)) and (context.names_a_cause or not adds_a_cause)
        ]

    def _best(
        self, choices: list[str], start: str, context: Context, side: Side | None
    ) -> tuple[str, bool]:
        """And whether the note settles it."""
        if len(choices) == 1:
            return choices[0], True
        own, family = self.title(start), self.title(start[:3])
        affirmed, assumed = context.affirmed, self._assumed - context.denied
        denied = context.denied - context.said
        at_stake = list(filter((family.words | denied).isdisjoint, own.needs))
        present, specific = (context.said | own.words) - own.lacks, denied - family.words
        merits, all_said = {}, {}
        for stem in choices:
            title = self.title(stem)
            said, unsaid = _count(self._added(stem, start), affirmed, assumed)
            lost = sum(map(title.words.isdisjoint, at_stake))
            merit = _SAID * said - _UNSAID * unsaid - _LOST * lost
            merit -= _SAID * (not title.lacks & present <= title.words)
            merit -= _UNSAID * (not title.words.isdisjoint(specific))
            merit += _AGREES * (not title.lacks.isdisjoint(context.denied))
            merit += _VAGUE * title.is_vague + _KEPT * (stem == start)
            merit -= _OTHER * (title.is_other and not (own.is_other or family.is_other))
            if title.side != side and not (side == "bilateral" and title.side):
                merit -= _UNSAID if title.side else _AGREES
            merits[stem], all_said[stem] = (merit, stem.endswith("9")), not unsaid
        best = max(choices, key=merits.__getitem__)
        return best, all_said[best] or self.title(best).is_vague

    def _whole(self, stems: Iterable[str], given: str, context: Context) -> list[str]:
        return [self._with_seventh(stem, given, context) for stem in stems]

    def _find_sevenths(self, stem: str) -> list[tuple[str, list[Need], bool]]:
        """Each that makes it billable, what that adds to it, and whether it is an "other"."""
        texts, own, found = seventh_titles(stem), self.title(stem), []
        for seventh in self._edition.stems(stem[:3])[stem]:
            if self._edition.is_billable(with_seventh(stem, seventh)):
                title = parse_title(texts.get(seventh, ""), self._vocabulary)
                found.append(
                    (seventh, [*filter(own.words.isdisjoint, title.needs)], title.is_other)
                )
        return found

    def _with_seventh(self, stem: str, given: str, context: Context) -> str:
        if not (self._edition.stems(stem[:3])[stem] and (sevenths := self._sevenths(stem))):
            return stem
        # Any number in the note would say "fetus 3".
        affirmed = {word for word in context.affirmed if not word.isdigit()}
        assumed = self._assumed - context.denied
        stated = given[-1] if self._edition.stem(given) != given else ""
        merits = {}
        for seventh, needs, is_other in sevenths:
            said, unsaid = _count(needs, affirmed, assumed)
            # "Nonunion" itself says that the encounter is a later one.
            doubt = _UNSAID * min(unsaid, 1 + unsaid / 10) + 2 * _SAID * is_other
            merits[seventh] = 2 * _SAID * said - doubt + _STATED_SEVENTH * (seventh == stated)
        return with_seventh(stem, max(merits, key=merits.__getitem__))


def _below(stems: Iterable[str], start: str) -> list[str]:
    return [stem for stem in stems if stem.startswith(start)]


def _count(needs: Iterable[Need], affirmed: Set[str], assumed: Set[str]) -> tuple[int, int]:
    """Those that the note says, and those that it neither says nor leaves to be assumed."""
    said = unsaid = 0
    for need in needs:
        if not need.isdisjoint(affirmed):
            said += 1
        elif need.isdisjoint(assumed):
            unsaid += 1
    return said, unsaid
