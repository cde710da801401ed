"""Where a note mentions each code, and what it says of it there."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from fedicd.filing.completion import Context
from fedicd.filing.report import DIAGNOSIS_SECTIONS, Report
from fedicd.filing.sheet import Assertion, Evidence, Scored
from fedicd.filing.terms import WORDED, Mention, strongest
from fedicd.filing.vocabulary import has_any, plain
from fedicd.languages.filing import Section, Side
from fedicd.languages.rules import SectionKind

_ASSERTIONS: tuple[Assertion, ...] = get_args(Assertion)
_AS_SHOWN: dict[Section | None, SectionKind | None] = {
    "principal": "diagnosis",
    "medication": "history",
}
_SCORE_SHARE, _MODEL_SCORE_SHARE, _MODEL_DOUBT, _MODEL_WORD = 0.25, 0.8, 0.55, 0.7
_NEAR = 7


class Mentions:
    def __init__(
        self, report: Report, by_terms: Iterable[Mention], ranked: Sequence[Scored]
    ) -> None:
        self.report = report
        scores = {own.code: own.score for own in ranked}
        found = [
            own._replace(quality=own.quality + _SCORE_SHARE * scores.get(own.code, 0))
            for own in by_terms
        ]
        named = {own.code for own in found}
        found += [
            mention
            for own in ranked
            if own.suggested and own.code not in named
            for mention in self._of_the_model(own)
        ]
        self.all = strongest(report, found)
        kept = set(self.all)
        self.rivalled = [own for own in found if own not in kept]
        """Those whose words went to another."""
        self.owners = {place: own for own in self.all for place in own.places}
        self._contexts: dict[Mention, Context] = {}
        self._by_category = defaultdict(list)
        for mention in self.all:
            self._by_category[mention.code[:3]].append(mention)

    def _of_the_model(self, scored: Scored) -> list[Mention]:
        """At its strongest evidence, and wherever else the note has the same words."""
        report = self.report
        places = report.places(scored.evidence[0]) if scored.evidence else ()
        quality = 1 + _MODEL_WORD * min(len(places) - 1, 2) + _MODEL_SCORE_SHARE * scored.score
        if not places:
            return [Mention(scored.code, (), 0, "model")]
        if (
            len(places) == 1
            and plain(report.words[places[0]].written) in report.vocabulary.never_alone
        ):
            return [Mention(scored.code, places, 0, "model")]
        last = report.words[places[-1]]
        if last.cue == "denied" and last.cue_span and last.cue_span[0] > last.start:
            # In "neumonía COVID negativo" the code goes with what is denied.
            places = tuple(place for place in places if report.words[place].cue == "denied")
        wanted, size = [report.spellings[place] for place in places], len(places)
        return [
            Mention(scored.code, tuple(range(first, first + size)), quality - _MODEL_DOUBT, "model")
            for first in report.by_spelling[wanted[0]]
            if report.spellings[first : first + size] == wanted
            and first + size <= report.said(first).words.stop
        ]

    def of(self, scored: Scored) -> list[Mention]:
        """Its own, else those of its category, else the model's evidence."""
        related = [own for own in self._by_category[scored.code[:3]] if own.places]
        same = [
            own
            for own in related
            if own.code.startswith(scored.code) or scored.code.startswith(own.code)
        ]
        if same:
            return same
        evidence = [own for own in self._of_the_model(scored) if own.places]
        at_evidence = {place for own in evidence for place in own.places}
        return [own for own in related if at_evidence & set(own.places)] or evidence

    def in_category(self, code: str, *, narrowly: bool = True) -> list[Mention]:
        """Narrowly, only those of its subcategory, if there are any."""
        own = self._by_category[code[:3]]
        return [mention for mention in own if narrowly and mention.code[:5] == code[:5]] or own

    def assertion(self, mention: Mention) -> Assertion:
        return self.report.words[mention.places[0]].assertion if mention.places else "affirmed"

    def section(self, mention: Mention) -> Section | None:
        return self.report.words[mention.places[0]].section if mention.places else None

    def verdict(self, mentions: Sequence[Mention]) -> tuple[Assertion, SectionKind | None]:
        """From all of a code's mentions."""
        if not mentions:
            return "affirmed", None
        # A list of diagnoses has the last word, and a later denial settles a suspicion.
        listed = [own for own in mentions if self.section(own) in DIAGNOSIS_SECTIONS]
        deciding = listed or [own for own in mentions if not self.is_refuted(own)] or mentions
        best = min(deciding, key=lambda own: _ASSERTIONS.index(self.assertion(own)))
        section = self.section(best)
        return self.assertion(best), _AS_SHOWN.get(section, section)  # type: ignore[arg-type]

    def is_refuted(self, mention: Mention) -> bool:
        """Whether it is a suspicion that the note goes on to deny."""
        return (
            self.assertion(mention) == "uncertain"
            and any(
                self.assertion(own) == "denied"
                and own.code == mention.code
                and own.places > mention.places
                for own in self._by_category[mention.code[:3]]
            )
            and mention in self.all
        )

    def quotes(self, mentions: Iterable[Mention]) -> list[Evidence]:
        """Those among the diagnoses first."""
        found = sorted(
            (own for own in mentions if own.places),
            key=lambda own: (self.section(own) not in DIAGNOSIS_SECTIONS, own.places),
        )
        return list(dict.fromkeys(self.report.quote(own.places) for own in found))

    def with_cue(self, span: Evidence) -> Evidence:
        """The span, and the word that reverses it if there is one."""
        places = self.report.places(span)
        if not places or self.report.words[places[0]].assertion in ("affirmed", "past"):
            return span
        quote = self.report.quote(places)
        return Evidence(min(span.start, quote.start), max(span.end, quote.end))

    def context(self, mention: Mention) -> Context:
        """Its own words and those around them, up to the next thing that the note names."""
        if mention not in self._contexts:
            self._contexts[mention] = self._context(mention)
        return self._contexts[mention]

    def _context(self, mention: Mention) -> Context:
        if not mention.places:
            return Context()
        words = self.report.words
        near = [*range(mention.places[0], mention.places[-1] + 1), *self._around(mention)]
        near = [
            n
            for n in near
            if n in mention.places
            or self.owners.get(n, mention) == mention
            or n > mention.places[-1]
        ]
        tokens, rules = self.report.said(mention.places[0]).tokens, self.report.vocabulary.rules
        denied = [n for n in near if words[n].cue == "denied" != words[mention.places[0]].cue]
        said = [n for n in near if n not in denied]
        # A term such as "IAM sin elevación del ST" has allowed for its own denial.
        denied = [n for n in denied if n not in mention.places or mention.source == "model"]

        def meant(places: Iterable[int]) -> frozenset[str]:
            return frozenset().union(*[words[place].forms.in_titles for place in places])

        own = mention.places if mention.source in WORDED else ()
        return Context(
            meant(said),
            meant(denied),
            self._side(
                [n for n in said if words[n].forms.side and self._may_give_the_side(mention, n)]
            ),
            has_any(tokens[words[mention.places[0]].token :], rules.causes),
            meant(own) - meant(n for n in said if n not in own),
        )

    def _may_give_the_side(self, mention: Mention, place: int) -> bool:
        """Past "con", "y" or the next thing that is named, a side is another thing's."""
        last, rules = mention.places[-1], self.report.vocabulary.rules
        if place <= last:
            return place in mention.places or place not in self.owners
        words, own = self.report.words, {self.owners.get(n) for n in mention.places}
        between = self.report.said(place).tokens[words[last].token : words[place].token]
        follows_a_side = words[place - 1].forms.side is not None
        return all(self.owners.get(n) in (None, *own) for n in range(last + 1, place + 1)) and (
            follows_a_side or not has_any(between, (*rules.turns, *rules.conjunctions))
        )

    def _around(self, mention: Mention) -> list[int]:
        report, first, last = self.report, mention.places[0], mention.places[-1]
        said, words, rules = report.said(first), report.words, report.vocabulary.rules
        found = []
        for place in range(last + 1, min(last + 1 + _NEAR, said.words.stop)):
            between = said.tokens[words[place - 1].token + 1 : words[place].token]
            # What follows "with" or "due to" is about this mention, even if it has a code itself.
            accompanies = has_any(
                said.tokens[words[last].token : words[place].token],
                (*rules.turns, *rules.titles.without),
            )
            if place in self.owners and not accompanies:
                break
            if "," in between and place in self.owners:
                break
            found.append(place)
        for place in range(first - 1, max(first - 4, said.words.start - 1), -1):
            between = said.tokens[words[place].token + 1 : words[place + 1].token]
            if (
                place in self.owners
                or has_any(between, (*rules.conjunctions, *rules.turns))
                or "," in between
            ):
                break
            found.append(place)
        return found

    def _side(self, places: Sequence[int]) -> Side | None:
        """The first that is named, or both if "right and left" follows."""
        words = self.report.words
        named = [(place, side) for place in places if (side := words[place].forms.side)]
        if len(named) > 1 and named[1][0] == named[0][0] + 1 and named[0][1] != named[1][1]:
            return "bilateral"
        return named[0][1] if named else None
