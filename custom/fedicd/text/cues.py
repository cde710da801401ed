"""Which words are negated, in doubt, about a relative or the past, or only a condition.

No code is dropped for it. The ranker learns what the hospitals' coders do with such words.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.language import fold
from fedicd.languages.rules import CUE_KINDS, Cues, Language
from fedicd.text.layout import places_of

_FORWARD, _BACKWARD = 24, 5
# A list of what is denied can be long, and so can the question before an answer.
_FURTHER_FORWARD, _LONGEST_QUESTION = 80, 8
_ENDS = frozenset(".;:!?\n")
# "Sin fiebre, tos ni disnea" negates all three, and "no fumador, hipertenso" only the first.
_PAST_A_COMMA = 0.5


class CueFinder:
    def __init__(self, language: Language) -> None:
        layout, turns = language.layout, language.turns
        kinds = [language.cues.get(kind, Cues()) for kind in CUE_KINDS]
        self._kinds = _Reach(kinds, turns, fold, _FURTHER_FORWARD if layout else _FORWARD)
        conditions = Cues(before=layout.conditions if layout else ())
        self._conditions = _Reach([conditions], turns, str.lower, _FORWARD)
        self._denials = (
            {tuple(fold(answer).split()) for answer in layout.denials} if layout else set()
        )

    def qualified(self, folded: Sequence[str]) -> NDArray[np.float32]:
        """For each word or mark, and each kind of cue."""
        answered = list(self._answered(folded))
        folded = list(folded)
        for _, colon, end in answered:
            # In "Fiebre: no, tos: sí" the answer says nothing of what follows.
            folded[colon:end] = ":" * (end - colon)
        reach = self._kinds.of(folded)
        for start, colon, _ in answered:
            reach[start:colon, CUE_KINDS.index("negation")] = 1
        return reach

    def conditional(self, lower: list[str]) -> NDArray[np.float32]:
        return self._conditions.of(lower)[:, 0]

    def _answered(self, tokens: Sequence[str]) -> Iterator[tuple[int, int, int]]:
        """Where each denied question starts, its colon, and where its answer ends."""

        def mark_among(places: range) -> int:
            return next((n for n in places if not tokens[n][:1].isalnum()), places.stop)

        for colon in places_of(":", tokens):
            # The answer may stand on the next line.
            start = colon + 1 + ("\n" in tokens[colon + 1 : colon + 2])
            end = mark_among(range(start, len(tokens)))
            if tuple(tokens[start:end]) in self._denials:
                before = mark_among(range(colon - 1, -1, -1))
                yield max(before + 1, colon - _LONGEST_QUESTION), colon, end


class _Reach:
    def __init__(
        self, kinds: Sequence[Cues], turns: Sequence[str], spell: Callable[[str], str], forward: int
    ) -> None:
        self._columns, self._forward = len(kinds), forward
        entries = [(turn, 0, 0) for turn in turns]
        for column, cues in enumerate(kinds):
            entries += [(cue, column, 1) for cue in cues.before]
            entries += [(cue, column, -1) for cue in cues.after]
        self._by_first_word = defaultdict(list)
        for text, column, direction in sorted(entries, key=lambda entry: -len(entry[0])):
            if words := spell(text).split():
                self._by_first_word[words[0]].append((words, column, direction))

    def _cues(self, tokens: list[str]) -> Iterator[tuple[int, int, int, int]]:
        """The start, end, column and direction of each. The first counts, and then the longest."""
        end = 0
        for start in compress(count(), map(self._by_first_word.__contains__, tokens)):
            for words, column, direction in self._by_first_word[tokens[start]]:
                if start >= end and tokens[start : start + len(words)] == words:
                    end = start + len(words)
                    yield start, end, column, direction

    def of(self, tokens: list[str]) -> NDArray[np.float32]:
        weights: dict[int, float] = {}
        cues = list(self._cues(tokens))
        turns = {start for start, _, _, direction in cues if not direction}
        for start, end, column, direction in cues:
            forward, backward = (
                range(end, end + self._forward),
                range(start - 1, start - 1 - _BACKWARD, -1),
            )
            weight = 1.0
            for place in {1: forward, 0: range(0), -1: backward}[direction]:
                if not 0 <= place < len(tokens) or place in turns:
                    break
                # A cue that ends a heading, as in "Antecedentes familiares:", reaches past it.
                heading = direction > 0 and tokens[end] == ":" and place <= end + 1
                if tokens[place] in _ENDS and not heading:
                    break
                if tokens[place] == ",":
                    if direction < 0:
                        break
                    weight = _PAST_A_COMMA
                if weight > weights.get(cell := place * self._columns + column, 0):
                    weights[cell] = weight
        reach = np.zeros((len(tokens), self._columns), np.float32)
        reach.put(list(weights), list(weights.values()))
        return reach
