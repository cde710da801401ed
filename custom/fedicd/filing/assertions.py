"""What a statement says of each of its words: affirmed, denied, a relative's, and so on.

The head's own cues only weigh a mention, and stay as they were in training. A sheet needs a
verdict, and the words that gave it.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedicd.filing.vocabulary import Phrases, Vocabulary, has_any, phrases_of, plain
from fedicd.languages.filing import Cue, Section
from fedicd.languages.rules import CueKind, Cues

_AS_CUE: dict[CueKind, Cue] = {
    "negation": "denied",
    "uncertainty": "uncertain",
    "family": "family",
    "history": "past",
}
# The first that applies to a word is its verdict.
_PRECEDENCE: tuple[Cue, ...] = ("denied", "hypothetical", "family", "uncertain", "ended", "past")
_YEARS = frozenset(map(str, range(1900, 2100)))
_FURTHEST_BACK, _LONGEST_ITEM, _LATEST_RELATIVE = 12, 5, 2
_LISTS: tuple[Section, ...] = ("principal", "diagnosis", "history")


class Verdict(NamedTuple):
    cue: Cue
    first: int
    last: int
    """The cue's own tokens."""


class Asserter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        language, self._rules = vocabulary.language, vocabulary.rules
        conditions = Cues(before=language.layout.conditions if language.layout else ())
        tables: list[tuple[Cue, Cues]] = [
            *((_AS_CUE[kind], cues) for kind, cues in language.cues.items()),
            ("hypothetical", conditions),
            *self._rules.cues.items(),
        ]
        # The rules for filing come last, and so overrule the head's for the same words.
        before = {text: cue for cue, cues in tables for text in cues.before}
        after = {text: cue for cue, cues in tables for text in cues.after}
        self._cues: Phrases[tuple[Cue | None, bool]] = Phrases(
            [
                *((text, (cue, True)) for text, cue in before.items()),
                *((text, (cue, False)) for text, cue in after.items()),
                *((text, (None, False)) for text in self._rules.not_cues),
            ]
        )
        self._turns = Phrases(
            [*((text, True) for text in language.turns), *((t, False) for t in self._rules.turns)]
        )
        self._years_ago = phrases_of(self._rules.years_ago)
        self._results = set(map(plain, self._rules.results))
        answers = language.layout.denials if language.layout else ()
        self._denials = {tuple(plain(answer).split()) for answer in answers}

    def scopes(self, words: Sequence[str], section: Section | None) -> list[tuple[Verdict, range]]:
        """Each overrules those before it. `words` are a statement's plain tokens."""
        answered = list(self._answers(words)) if ":" in words else []
        found = answered.copy()
        if not _YEARS.isdisjoint(words) or self._years_ago.any_in(words):
            found += self._dates(words)
        if cues := self._cues.within(words):
            found += self._of_cues(words, section, cues, answered)
        if len(found) > 1:
            found.sort(key=lambda own: _PRECEDENCE.index(own[0].cue))
        return found[::-1]

    def _of_cues(
        self,
        words: Sequence[str],
        section: Section | None,
        cues: Sequence[tuple[int, int, list[tuple[Cue | None, bool]]]],
        answered: Sequence[tuple[Verdict, range]],
    ) -> Iterator[tuple[Verdict, range]]:
        answers = {place for own, _ in answered for place in range(own.first, own.last + 1)}
        inside = {place for start, end, _ in cues for place in range(start, end)}
        turns = {s: any(own) for s, _, own in self._turns.within(words) if s not in inside}
        starts = {start for start, _, _ in cues}
        for start, end, meanings in cues:
            opens = start == 0 or not words[start - 1].isalnum()
            closes = end == len(words) or not words[end].isalnum()
            for cue, forward in meanings if start not in answers else ():
                # Of a cue that can stand on either side, its place in the clause tells which.
                if cue is None or (
                    len(meanings) > 1 and forward != self._leads(words, end, opens, closes)
                ):
                    continue
                verdict = Verdict(cue, start, end - 1)
                if not forward:
                    places = self._backward(words, verdict, turns, starts)
                    # "Endocarditis cultivo negativo" is an endocarditis.
                    of_a_test = section in _LISTS[:2] and words[start] in self._results
                    listed = has_any(words[places.start : start], self._rules.conjunctions)
                    yield verdict, places[-1:] if of_a_test and not listed else places
                elif cue != "family" or self._is_about_a_relative(words, start):
                    yield verdict, self._forward(words, verdict, turns, section)

    def _leads(self, words: Sequence[str], end: int, opens: bool, closes: bool) -> bool:
        joins = self._rules.conjunctions + self._rules.turns + self._rules.since
        if words[end - 1] in self._rules.simple_denials:
            return not closes
        return not closes and (opens or not (words[end] in joins or words[end] in ("en", "in")))

    def _answers(self, words: Sequence[str]) -> Iterator[tuple[Verdict, range]]:
        """As in "Fiebre: no"."""
        marks = [-1, *(n for n, word in enumerate(words) if word in (",", ":")), len(words)]
        for before, colon, after in zip(marks, marks[1:], marks[2:], strict=False):
            if words[colon] == ":" and tuple(words[colon + 1 : after]) in self._denials:
                yield Verdict("denied", colon + 1, after - 1), range(before + 1, colon)

    def _dates(self, words: Sequence[str]) -> Iterator[tuple[Verdict, range]]:
        """A clause with a year, or an age long ago."""
        rules = self._rules
        marks = [-1, *(n for n, word in enumerate(words) if word == ","), len(words)]
        for before, after in itertools.pairwise(marks):
            clause = words[before + 1 : after]
            years = [
                n
                for n, word in enumerate(clause)
                # A whole date is of this stay.
                if word in _YEARS and not (n and clause[n - 1].isdigit())
            ]
            ago = self._years_ago.any_in(clause) and (not rules.ago or has_any(clause, rules.ago))
            if (years or ago) and not has_any(clause, rules.since):
                place = before + 1 + (years[0] if years else len(clause) - 1)
                yield Verdict("past", place, place), range(before + 1, after)

    def _is_about_a_relative(self, words: Sequence[str], start: int) -> bool:
        opening = max((n + 1 for n in range(start) if not words[n].isalnum()), default=0)
        before = words[opening:start]
        return len(before) <= _LATEST_RELATIVE and not has_any(before, self._rules.companions)

    def _forward(
        self, words: Sequence[str], own: Verdict, turns: dict[int, bool], section: Section | None
    ) -> range:
        rules, start = self._rules, own.last + 1
        narrow = own.cue in ("denied", "uncertain", "ended")
        simple = own.first == own.last and words[own.first] in rules.simple_denials
        follows_a_word = own.first > 0 and words[own.first - 1].isalnum()
        # In a list of diagnoses, "no" after a noun negates one adjective: "no microcítico".
        if (
            simple
            and words[own.first] == rules.simple_denials[0]
            and follows_a_word
            and section in _LISTS
        ):
            joined = words[own.first - 1] in rules.conjunctions or own.first - 1 in turns
            if not joined:
                return range(start, min(start + 1, len(words)))
        if own.cue == "past" and own.first == own.last and len(words[own.first]) < 8:
            return range(start, min(start + 2, len(words)))
        depth = 0
        for place in range(start, len(words)):
            word = words[place]
            depth += (word == "(") - (word == ")")
            if (
                depth < 0
                or (place > start and place in turns and (turns[place] or narrow))
                or (simple and word in rules.conjunctions)
                or (word == ":" and place > start and narrow)
                or (word == "," and narrow and not self._list_goes_on(words, place, turns, simple))
            ):
                return range(start, place)
        return range(start, len(words))

    def _list_goes_on(
        self, words: Sequence[str], comma: int, turns: dict[int, bool], simple: bool
    ) -> bool:
        """ "Sin fiebre, tos ni disnea" denies all three, and "no fumador, hipertenso" one."""
        rules, length = self._rules, 0
        for place in range(comma + 1, len(words)):
            word = words[place]
            if word in rules.disjunctions or (word in rules.conjunctions and not simple):
                return True
            length = 0 if word == "," else length + 1
            if place in turns or word in rules.simple_denials or length > _LONGEST_ITEM:
                return False
        return not simple and words[0] not in rules.simple_denials

    def _backward(
        self, words: Sequence[str], own: Verdict, turns: dict[int, bool], cues: set[int]
    ) -> range:
        """Commas are crossed only in a list: "VHB, VHC y VIH negativos"."""
        end, listed = own.first, False
        # As in "Neumonía (descartada)" and "TEP: descartado".
        end -= end > 0 and not words[end - 1].isalnum()
        first = max(end - (_FURTHEST_BACK if own.cue == "denied" else _LONGEST_ITEM), 0)
        for place in range(end - 1, first - 1, -1):
            word = words[place]
            joins = word in self._rules.conjunctions
            listed |= joins
            stops = (
                word in (":", "(")
                or (word == "," and not listed)
                or (joins and own.cue != "denied")
            )
            if stops or place in turns or place in cues:
                return range(place + 1, end)
        return range(first, end)
