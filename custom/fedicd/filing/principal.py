"""How each code stands in its note, and the rule of sections that makes one the principal."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from fedicd.filing import guidelines
from fedicd.filing.report import DIAGNOSIS_SECTIONS, Report
from fedicd.filing.terms import Mention
from fedicd.filing.vocabulary import has_any
from fedicd.languages.filing import SECTIONS

# The rule's weight for each fact. A model learns what to add to each, and to the sections' own.
_RULE = {
    "first_principal": 4.0,
    "under_principal": 3.0,
    "marked": 8.0,
    "first_listed": 2.0,
    "early_in_list": 2.0,
    "last_listed": 0.0,
    "listed": 2.0,
    "admitted_for": 2.0,
    "background": -2.5,
    "mentions": 0.4,
    "first_mentioned": 0.0,
    "last_mentioned": 0.0,
    "position": 0.0,
    "unmentioned": -1.0,
    "symptom": -1.5,
    "never_first": -12.0,
    "chronic": -0.7,
}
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
    words, rules = report.words, report.vocabulary.rules
    places = {
        code: sorted({mention.places[0] for mention in own if mention.places})
        for code, own in mentions.items()
    }

    def ranks(sections: Collection[str | None]) -> dict[str, int]:
        firsts = {
            code: found[0]
            for code, own in places.items()
            if (found := [place for place in own if words[place].section in sections])
            and not guidelines.is_never_first(code)
        }
        order = sorted(set(firsts.values()))
        return {code: order.index(place) for code, place in firsts.items()}

    def leading(place: int) -> list[str]:
        return report.said(place).tokens[: words[place].token]

    def follows_admission(place: int) -> bool:
        """As the first code after "ingresa por"."""
        said = report.said(place)
        before = (
            words[n].token for own in places.values() for n in own if said.words.start <= n < place
        )
        start = max(before, default=-1) + 1
        tokens = [*(() if start else said.heading), *leading(place)[start:]]
        return words[place].section != "history" and has_any(
            tokens[-_NEAR_ADMISSION:], rules.admission
        )

    under, listed, anywhere = (
        ranks(["principal"]),
        ranks(DIAGNOSIS_SECTIONS),
        ranks([*SECTIONS, None]),
    )
    last_listed, last_anywhere = (max(own.values(), default=None) for own in (listed, anywhere))
    found = []
    for code, own in places.items():
        sections = {words[place].section for place in own}
        facts: dict[str, float] = {
            "first_principal": under.get(code) == 0,
            "under_principal": code in under,
            "marked": any(
                words[place].section == "diagnosis"
                and has_any(report.said(place).tokens, rules.principal_marks)
                and "(" in report.said(place).tokens
                for place in own
            ),
            "first_listed": listed.get(code) == 0,
            "early_in_list": 1 / (1 + listed[code]) if code in listed else 0,
            "last_listed": listed.get(code, -1) == last_listed,
            "listed": code in listed,
            "admitted_for": any(map(follows_admission, own)),
            "background": bool(own)
            and all(
                words[place].section in ("history", "medication")
                or words[place].assertion == "past"
                for place in own
            ),
            "mentions": math.log1p(len(own)),
            "first_mentioned": anywhere.get(code) == 0,
            "last_mentioned": anywhere.get(code, -1) == last_anywhere,
            "position": own[0] / len(words) if own else 0,
            "unmentioned": not own,
            "symptom": guidelines.is_symptom(code),
            "never_first": guidelines.is_never_first(code),
            "chronic": code[:3] in _COMMON_COMPANIONS,
        }
        features = (
            *(facts[name] for name in _RULE),
            *(section in sections for section in SECTIONS),
        )
        near = {
            word
            for place in own
            for word in (*leading(place)[-_WORDS_BEFORE:], *report.said(place).heading)
            if word.isalpha() and (allowed is None or word in allowed)
        }
        by_rule = sum(weight * facts[name] for name, weight in _RULE.items())
        found.append(
            Standing(by_rule, tuple(map(float, features)), tuple(sorted(near)), (code[:3], code[0]))
        )
    return found
