"""Where a note mentions each code, and what it says of it there."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from fedicd.filing.completion import Context
from fedicd.filing.report import DIAGNOSIS_SECTIONS, Report
from fedicd.filing.sheet import Assertion, Evidence, Scored
from fedicd.filing.terms import WORDED, Mention, strongest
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
        self._by_the_model: dict[tuple[str, float, tuple[int, ...]], list[Mention]] = {}
        scores = {own.code: own.score for own in ranked}
        found = [
            Mention(own.code, own.places, own.quality + _SCORE_SHARE * scores[own.code], own.source)
            if own.code in scores
            else own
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
        places = self.report.places(scored.evidence[0]) if scored.evidence else ()
        if (key := (scored.code, scored.score, places)) not in self._by_the_model:
            self._by_the_model[key] = self._with_the_words(*key)
        return self._by_the_model[key]

    def _with_the_words(self, code: str, score: float, places: tuple[int, ...]) -> list[Mention]:
        report = self.report
        quality = 1 + _MODEL_WORD * min(len(places) - 1, 2) + _MODEL_SCORE_SHARE * score
        if not places:
            return [Mention(code, (), 0, "model")]
        if len(places) == 1 and report.forms[places[0]].token in report.vocabulary.never_alone:
            return [Mention(code, places, 0, "model")]
        if report.is_denied_afterwards(places[-1]):
            # In "neumonía COVID negativo" the code goes with what is denied.
            places = tuple(place for place in places if report.cues[place] == "denied")
        return [
            Mention(code, own, quality - _MODEL_DOUBT, "model")
            for own in report.repetitions(places)
        ]

    def of(self, scored: Scored) -> list[Mention]:
        """Its own, else those of its category, else the model's evidence."""
        related = [own for own in self._by_category.get(scored.code[:3], ()) if own.places]
        same = [
            own
            for own in related
            if own.code.startswith(scored.code) or scored.code.startswith(own.code)
        ]
        if same:
            return same
        evidence = [own for own in self._of_the_model(scored) if own.places]
        if not related:
            return evidence
        at_evidence = {place for own in evidence for place in own.places}
        return [own for own in related if at_evidence & set(own.places)] or evidence

    def in_category(self, code: str, *, narrowly: bool = True) -> list[Mention]:
        """Narrowly, only those of its subcategory, if there are any."""
        own = self._by_category[code[:3]]
        if not narrowly:
            return own
        return [mention for mention in own if mention.code[:5] == code[:5]] or own

    def assertion(self, mention: Mention) -> Assertion:
        return self.report.assertions[mention.places[0]] if mention.places else "affirmed"

    def section(self, mention: Mention) -> Section | None:
        return self.report.sections[mention.places[0]] if mention.places else None

    def verdict(self, mentions: Sequence[Mention]) -> tuple[Assertion, SectionKind | None]:
        """From all of a code's mentions."""
        if not mentions:
            return "affirmed", None
        best = mentions[0] if len(mentions) == 1 else self._deciding(mentions)
        section = self.section(best)
        return self.assertion(best), _AS_SHOWN.get(section, section)  # type: ignore[arg-type]

    def _deciding(self, mentions: Sequence[Mention]) -> Mention:
        # A list of diagnoses has the last word, and a later denial settles a suspicion.
        listed = [own for own in mentions if self.section(own) in DIAGNOSIS_SECTIONS]
        deciding = listed or [own for own in mentions if not self.is_refuted(own)] or mentions
        return min(deciding, key=lambda own: _ASSERTIONS.index(self.assertion(own)))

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
        found = [own.places for own in mentions if own.places]
        if len(found) == 1:
            return [self.report.quote(found[0])]
        found.sort(key=lambda own: (self.report.sections[own[0]] not in DIAGNOSIS_SECTIONS, own))
        return list(dict.fromkeys(map(self.report.quote, found)))

    def with_cue(self, span: Evidence) -> Evidence:
        """The span, and the word that reverses it if there is one."""
        places = self.report.places(span)
        if not places or self.report.assertions[places[0]] in ("affirmed", "past"):
            return span
        quote = self.report.quote(places)
        return Evidence(min(span.start, quote.start), max(span.end, quote.end))

    def context(self, mention: Mention) -> Context:
        """Its own words and those around them, up to the next thing that the note names."""
        if (found := self._contexts.get(mention)) is None:
            found = self._contexts[mention] = self._context(mention)
        return found

    def _context(self, mention: Mention) -> Context:
        if not (places := mention.places):
            return Context()
        report, first = self.report, places[0]
        is_denied, is_worded = report.cues[first] == "denied", mention.source in WORDED
        own: list[str] = []
        around: list[str] = []
        denied: list[str] = []
        said: list[str] = []
        sided = []
        for place in self._near(mention):
            forms, is_own = report.forms[place], place in places
            if is_own and is_worded:
                own += forms.in_titles
            if report.cues[place] == "denied" and not is_denied:
                # A term such as "IAM sin elevación del ST" has allowed for its own denial.
                if not is_own or mention.source == "model":
                    denied += forms.in_titles
                continue
            said += forms.in_titles
            if not is_own:
                around += forms.in_titles
            if forms.side and self._may_give_the_side(mention, place):
                sided.append(place)
        rest = report.said[first].tokens[report.token(first) :]
        return Context(
            frozenset(said),
            frozenset(denied),
            self._side(sided) if sided else None,
            report.vocabulary.names_a_cause(rest),
            frozenset(own).difference(around),
        )

    def _may_give_the_side(self, mention: Mention, place: int) -> bool:
        """Past "con", "y" or the next thing that is named, a side is another thing's."""
        report, last = self.report, mention.places[-1]
        if place <= last:
            return place in mention.places or place not in self.owners
        own = {self.owners.get(n) for n in mention.places}
        follows_a_side = report.forms[place - 1].side is not None
        return all(self.owners.get(n) in (None, *own) for n in range(last + 1, place + 1)) and (
            follows_a_side or not report.vocabulary.ends_a_clause(report.tokens(last, place))
        )

    def _near(self, mention: Mention) -> list[int]:
        """Its words and those among them that are no other's, those after it, and those before."""
        report, owners, places = self.report, self.owners, mention.places
        first, last, vocabulary = places[0], places[-1], report.vocabulary
        words, found = report.said[first].words, list(places)
        if len(places) <= last - first:
            found = [
                n
                for n in range(first, last + 1)
                if n in places or owners.get(n, mention) == mention
            ]
        for place in range(last + 1, min(last + 1 + _NEAR, words.stop)):
            # What follows "with" or "due to" is about this mention, even if it has a code itself.
            if place in owners and (
                "," in report.between(place - 1)
                or not vocabulary.accompanies(report.tokens(last, place))
            ):
                break
            found.append(place)
        for place in range(first - 1, max(first - 4, words.start - 1), -1):
            if place in owners:
                break
            between = report.between(place)
            if between and ("," in between or vocabulary.ends_a_clause(between)):
                break
            found.append(place)
        return found

    def _side(self, places: Sequence[int]) -> Side | None:
        """The first that is named, or both if "right and left" follows."""
        named = [(place, side) for place in places if (side := self.report.forms[place].side)]
        if len(named) > 1 and named[1][0] == named[0][0] + 1 and named[0][1] != named[1][1]:
            return "bilateral"
        return named[0][1] if named else None
