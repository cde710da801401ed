"""From any code to a billable one, by the words near its mention."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fedicd.filing.titles import Need, Title, parse_title
from fedicd.filing.vocabulary import Vocabulary
from fedicd.icd.edition import Edition, with_seventh
from fedicd.icd.instructions import seventh_titles
from fedicd.languages.filing import Side
from fedicd.text.memo import Memo

_SAID, _UNSAID, _LOST, _OTHER, _AGREES, _KEPT, _VAGUE = 1.0, 1.3, 1.5, 0.6, 0.3, 0.2, 0.1
# More than any that goes unsaid, and less than one that is said.
_STATED_SEVENTH = 1.9
_NEGATING = "non"


@dataclass(frozen=True)
class Context:
    said: frozenset[str] = frozenset()
    denied: frozenset[str] = frozenset()
    side: Side | None = None
    names_a_cause: bool = False
    by_the_term: frozenset[str] = frozenset()
    """What only the mention's own words say. Their code has allowed for it."""

    @functools.cached_property
    def affirmed(self) -> frozenset[str]:
        """What is said, and the negation of what is denied."""
        return self.said.union([_NEGATING + word for word in self.denied])

    def says(self, need: Need) -> bool:
        return not self.affirmed.isdisjoint(need)


@dataclass(frozen=True)
class Completed:
    codes: list[str]
    """Two if the note says both sides and no one code does. None if the note does not settle it."""
    options: list[str]
    """For the coder to choose from: the code on each side, or all that it could be."""


class Completer:
    def __init__(self, edition: Edition, of_titles: Vocabulary) -> None:
        self._edition, self._vocabulary = edition, of_titles
        self._assumed = frozenset(of_titles.spellings(" ".join(of_titles.rules.titles.assumed)))
        self.title = Memo(self._title, 1 << 15).__getitem__
        self.twins = functools.lru_cache(maxsize=1 << 12)(self._find_twins)
        self._added = functools.lru_cache(maxsize=1 << 11)(self._find_added)
        self.joint_codes = functools.lru_cache(maxsize=1 << 12)(self._find_joint_codes)

    def _find_added(self, code: str) -> dict[str, list[Need]]:
        """What each stem of its category says beyond it."""
        own = self.title(code)
        return {stem: self.title(stem).beyond(own) for stem in self._edition.stems(code[:3])}

    def _find_joint_codes(self, code: str) -> dict[str, list[Need]]:
        """Those of its category that are it "with" something more, and what that is."""
        own, stems = self.title(code), self._edition.stems(code[:3])
        # A disease with one complication gets a second code for another.
        kept = own.needs if own.lacks else own.needs - own.accompaniments
        return {
            stem: added
            for stem, added in self._added(code).items()
            if added
            and (title := self.title(stem)).accompaniments.issuperset(added)
            and not (stems[stem] or title.is_other or title.side != own.side)
            and all(need & title.words for need in kept)
        }

    def _title(self, code: str) -> Title:
        return parse_title(self._edition.title(self._edition.stem(code)), self._vocabulary)

    def _find_twins(self, code: str) -> dict[Side | None, str]:
        """The stems that differ from its own only in their side."""
        own, stem = self.title(code), self._edition.stem(code)
        found = {
            title.side: other
            for other in self._edition.stems(code[:3])
            if len(other) == len(stem) or other[:-1] in (stem[:-1], stem[:-2], stem)
            if ((title := self.title(other)).needs, title.lacks, title.is_other)
            == (own.needs, own.lacks, own.is_other)
        }
        return found | {own.side: stem} if found.keys() - {own.side} else {}

    def complete(self, code: str, context: Context, *, trusts_side: bool = True) -> Completed:
        """`trusts_side` is whether the code's own side stands where the note names none."""
        stems, start = self._edition.stems(code[:3]), self._edition.stem(code)
        if not stems:
            return Completed([], [])
        below = [stem for stem in stems if stem.startswith(start)]
        own = self.title(start)
        side = context.side or (own.side if trusts_side or not self.twins(start) else None)
        # A code that stands for several is only narrowed down. A whole one may give way to another.
        choices = below if below and start not in stems else list(stems)
        if start in stems:
            added = self._added(start)
            context = replace(context, said=context.said - context.by_the_term)
            is_unmet = (context.affirmed | (self._assumed - context.denied)).isdisjoint
            choices = [
                stem
                for stem in choices
                if not any(map(is_unmet, added[stem]))
                and (
                    context.names_a_cause or own.names_a_cause or not self.title(stem).names_a_cause
                )
            ]
        merits = {stem: self._merit(stem, start, context, side) for stem in choices}
        best = max(choices, key=lambda stem: (merits[stem][0], stem.endswith("9")))
        twins, sides = self.twins(best), [self.title(best).side]
        if twins and side == "bilateral" and "bilateral" not in twins:
            sides = ["right", "left"]
        elif twins:
            sides = [side]
        chosen = [twins.get(each) or twins.get(None) for each in sides] if twins else [best]
        settled = merits[best][1] or self.title(best).is_vague or len(choices) == 1
        settled = settled and (bool(below) or self._edition.is_clinical_modification)

        def whole(stems: Iterable[str]) -> list[str]:
            return [self._with_seventh(stem, code, context) for stem in stems]

        sided = whole(stem for each, stem in twins.items() if each)
        if not settled:
            return Completed([], whole(below or choices))
        if None in chosen:
            return Completed([], sided)
        return Completed(whole(dict.fromkeys(filter(None, chosen))), [] if side else sided)

    def _merit(
        self, stem: str, start: str, context: Context, side: Side | None
    ) -> tuple[float, bool]:
        """And whether the note says all that the stem adds."""
        title, own, family = self.title(stem), self.title(start), self.title(stem[:3])
        said, unsaid = self._count(self._added(start)[stem], context)
        denied = context.denied - context.said
        lost = sum(not need & (title.words | family.words | denied) for need in own.needs)
        merit = _SAID * said - _UNSAID * unsaid - _LOST * lost
        merit -= _SAID * bool(title.lacks & (context.said | own.words) - title.words - own.lacks)
        merit -= _UNSAID * bool(title.words - family.words & denied)
        merit += _AGREES * bool(title.lacks & context.denied)
        merit += _VAGUE * title.is_vague + _KEPT * (stem == start)
        merit -= _OTHER * (title.is_other and not (own.is_other or family.is_other))
        if title.side != side and not (side == "bilateral" and title.side):
            merit -= _UNSAID if title.side else _AGREES
        return merit, not unsaid

    def _count(self, needs: Iterable[Need], context: Context) -> tuple[int, int]:
        """Those that the note says, and those that it neither says nor leaves to be assumed."""
        said = unsaid = 0
        for need in needs:
            if context.says(need):
                said += 1
            elif not need & self._assumed - context.denied:
                unsaid += 1
        return said, unsaid

    def _with_seventh(self, stem: str, given: str, context: Context) -> str:
        sevenths = [
            seventh
            for seventh in self._edition.stems(stem[:3])[stem]
            if self._edition.is_billable(with_seventh(stem, seventh))
        ]
        if not sevenths:
            return stem
        texts, own = seventh_titles(stem), self.title(stem)
        # Any number in the note would say "fetus 3".
        worded = replace(context, said=frozenset(w for w in context.said if not w.isdigit()))
        stated = given[-1] if self._edition.stem(given) != given else ""

        def merit(seventh: str) -> float:
            title = parse_title(texts.get(seventh, ""), self._vocabulary)
            needs = [need for need in title.needs if not need & own.words]
            said, unsaid = self._count(needs, worded)
            # "Nonunion" itself says that the encounter is a later one.
            doubt = _UNSAID * min(unsaid, 1 + unsaid / 10) + 2 * _SAID * title.is_other
            return 2 * _SAID * said - doubt + _STATED_SEVENTH * (seventh == stated)

        return with_seventh(stem, max(sevenths, key=merit))
