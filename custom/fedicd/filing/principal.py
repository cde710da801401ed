"""How each code stands in its note, and the rule of sections that makes one the principal."""

import functools
import math
import operator
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedicd.filing import guidelines
from fedicd.filing.report import BACKGROUND_SECTIONS, DIAGNOSIS_SECTIONS, Report
from fedicd.filing.terms import Mention
from fedicd.filing.vocabulary import has_any
from fedicd.languages.filing import SECTIONS, Section


class _Facts(NamedTuple):
    """Each defaults to the rule's weight for it. A model learns what to add to each, and to the
    sections' own."""

    first_principal: float = 4.0
    under_principal: float = 3.0
    marked: float = 8.0
    first_listed: float = 2.0
    early_in_list: float = 2.0
    last_listed: float = 0.0
    listed: float = 2.0
    admitted_for: float = 2.0
    background: float = -2.5
    mentions: float = 0.4
    first_mentioned: float = 0.0
    last_mentioned: float = 0.0
    position: float = 0.0
    unmentioned: float = -1.0
    symptom: float = -1.5
    never_first: float = -12.0
    chronic: float = -0.7


_RULE = _Facts()
FEATURES = len(_RULE) + len(SECTIONS)
_WORDS_BEFORE, _NEAR_ADMISSION = 3, 8
# Most patients who have these are admitted for something else.
_COMMON_COMPANIONS = ("I10", "E11", "E78", "E66", "E03", "F17")


@dataclass(frozen=True, repr=False)
class Standing:
    by_rule: float
    features: tuple[float, ...]
    words: tuple[str, ...]
    """Those just before its mentions, and of the headings over them."""
    groups: tuple[str, ...]
    """Its category and its letter."""


def standings(
    report: Report,
    mentions: Mapping[str, Sequence[Mention]],
    allowed: Collection[str] | None = None,
) -> list[Standing]:
    """One for each code, in order. `allowed` are the only words that it may name."""
    places = {
        code: sorted({mention.places[0] for mention in own if mention.places})
        for code, own in mentions.items()
    }
    every = sorted({place for own in places.values() for place in own})
    may_lead = {code: own for code, own in places.items() if not guidelines.is_never_first(code)}
    under, listed, anywhere = (
        _ranks(report, may_lead, sections)
        for sections in (["principal"], DIAGNOSIS_SECTIONS, {*SECTIONS, None})
    )
    last_listed, last_anywhere = (max(own.values(), default=None) for own in (listed, anywhere))
    found = []
    for code, own in places.items():
        sections, near = set(), set[str]()
        marked, admitted_for, background = False, False, bool(own)
        for place in own:
            said, section, token = report.said[place], report.sections[place], report.token(place)
            sections.add(section)
            near.update(said.tokens[max(token - _WORDS_BEFORE, 0) : token], said.heading)
            marked |= section == "diagnosis" and _is_marked(report, said.tokens)
            admitted_for |= section != "history" and _follows_admission(report, place, every)
            background &= section in BACKGROUND_SECTIONS or report.assertions[place] == "past"
        facts = _Facts(
            first_principal=under.get(code) == 0,
            under_principal=code in under,
            marked=marked,
            first_listed=listed.get(code) == 0,
            early_in_list=1 / (1 + listed[code]) if code in listed else 0,
            last_listed=listed.get(code, -1) == last_listed,
            listed=code in listed,
            admitted_for=admitted_for,
            background=background,
            mentions=math.log1p(len(own)),
            first_mentioned=anywhere.get(code) == 0,
            last_mentioned=anywhere.get(code, -1) == last_anywhere,
            position=own[0] / len(report.forms) if own else 0,
            unmentioned=not own,
            symptom=guidelines.is_symptom(code),
            never_first=code not in may_lead,
            chronic=code[:3] in _COMMON_COMPANIONS,
        )
        features = (*map(float, facts), *_flags(frozenset(sections)))
        words = filter(str.isalpha, near if allowed is None else filter(allowed.__contains__, near))
        by_rule = sum(map(operator.mul, _RULE, features))
        found.append(Standing(by_rule, features, tuple(sorted(words)), (code[:3], code[0])))
    return found


@functools.cache
def _flags(sections: frozenset[Section | None]) -> tuple[float, ...]:
    return tuple(float(section in sections) for section in SECTIONS)


def _ranks(
    report: Report, places: Mapping[str, Sequence[int]], sections: Collection[str | None]
) -> dict[str, int]:
    """In the order of each code's first mention in these sections."""
    firsts = {
        code: place
        for code, own in places.items()
        for place in reversed(own)
        if report.sections[place] in sections
    }
    order = sorted(set(firsts.values()))
    return {code: bisect_left(order, place) for code, place in firsts.items()}


def _is_marked(report: Report, tokens: Sequence[str]) -> bool:
    return "(" in tokens and has_any(tokens, report.vocabulary.rules.principal_marks)


def _follows_admission(report: Report, place: int, every: Sequence[int]) -> bool:
    """As the first code after "ingresa por". `every` has where each mention starts."""
    said, earlier = report.said[place], bisect_left(every, place)
    tokens = said.tokens[: report.token(place)]
    if earlier and every[earlier - 1] >= said.words.start:
        tokens = tokens[report.token(every[earlier - 1]) + 1 :]
    else:
        tokens = said.heading + tokens
    return has_any(tokens[-_NEAR_ADMISSION:], report.vocabulary.rules.admission)
