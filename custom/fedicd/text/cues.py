"""Which words are negated, in doubt, about a relative or the past, or only a condition.

No code is dropped for it. The ranker learns what the hospitals' coders do with such words.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.corpus.language import fold
from fedicd.languages.rules import CUE_KINDS, Cues, Language
from fedicd.text.spelling import FOLDED

_FORWARD, _BACKWARD = 24, 5
# A list of what is denied can be long, and so can the question before an answer.
_FURTHER_FORWARD, _LONGEST_QUESTION = 80, 8
# A token's number is 0, or that of a mark, or else that of a word which some cue has.
_MARKS = ",:.;!?\n"
_COMMA, _COLON, _LAST_MARK = 1, 2, len(_MARKS)
# "Sin fiebre, tos ni disnea" negates all three, and "no fumador, hipertenso" only the first.
_PAST_A_COMMA = 0.5

Numbers = NDArray[np.int32]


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
        self._longest_denial = max(map(len, self._denials), default=0)

    def numbers_of(self, token: str) -> tuple[int, int]:
        """By which `qualified` and `conditional` know a word or a mark."""
        kinds, conditions = self._kinds.numbers, self._conditions.numbers
        return kinds.get(FOLDED[token], 0), conditions.get(token.lower(), 0)

    def qualified(self, tokens: Sequence[str], numbers: Numbers) -> NDArray[np.float32]:
        """For each word or mark, and each kind of cue."""
        numbers = numbers.copy()
        answered = list(self._answered(tokens, np.flatnonzero(numbers == _COLON).tolist()))
        for _, colon, end in answered:
            # In "Fiebre: no, tos: sí" the answer says nothing of what follows.
            numbers[colon:end] = _COLON
        reach = self._kinds.of(numbers)
        for start, colon, _ in answered:
            reach[start:colon, CUE_KINDS.index("negation")] = 1
        return reach

    def conditional(self, numbers: Numbers) -> NDArray[np.float32]:
        return self._conditions.of(numbers.copy())[:, 0]

    def _answered(self, tokens: Sequence[str], colons: list[int]) -> Iterator[tuple[int, int, int]]:
        """Where each denied question starts, its colon, and where its answer ends."""

        def mark_among(places: range) -> int:
            return next((n for n in places if not FOLDED[tokens[n]][:1].isalnum()), places.stop)

        for colon in colons:
            # The answer may stand on the next line.
            start = colon + 1 + ("\n" in tokens[colon + 1 : colon + 2])
            end = mark_among(range(start, min(start + self._longest_denial + 1, len(tokens))))
            if tuple(FOLDED.of_all(tokens[start:end])) in self._denials:
                before = mark_among(range(colon - 1, -1, -1))
                yield max(before + 1, colon - _LONGEST_QUESTION), colon, end


class _Entries(NamedTuple):
    """The cues and turns, by their first words, and then the longest first."""

    by_first_word: Numbers
    """Where those start that have each."""
    edges: Numbers
    """Where each one's `words` start."""
    words: Numbers
    columns: Numbers
    directions: Numbers
    """0 for a turn."""


class _Reach:
    def __init__(
        self, kinds: Sequence[Cues], turns: Sequence[str], spell: Callable[[str], str], forward: int
    ) -> None:
        self._columns, self._forward = len(kinds), forward
        entries = [(turn, 0, 0) for turn in turns]
        for column, cues in enumerate(kinds):
            entries += [(cue, column, 1) for cue in cues.before]
            entries += [(cue, column, -1) for cue in cues.after]
        self.numbers = numbers = {mark: number for number, mark in enumerate(_MARKS, 1)}
        rows = [
            ([numbers.setdefault(word, len(numbers) + 1) for word in words], column, direction)
            for text, column, direction in sorted(entries, key=lambda entry: -len(entry[0]))
            if (words := spell(text).split())
        ]
        rows.sort(key=lambda row: row[0][0])
        parts = (
            np.searchsorted([own[0] for own, _, _ in rows], range(len(numbers) + 2)),
            np.cumsum([0, *(len(own) for own, _, _ in rows)]),
            [word for own, _, _ in rows for word in own],
            [column for _, column, _ in rows],
            [direction for _, _, direction in rows],
        )
        self._entries = _Entries(*(np.array(part, np.int32) for part in parts))

    def of(self, tokens: Numbers) -> NDArray[np.float32]:
        return _reach(self._entries, tokens, self._columns, self._forward)


@compiled
def _found(entries: _Entries, tokens: Numbers) -> Numbers:
    """The entry that starts at each token, or -1. The first counts, and then the longest."""
    by_first_word, edges, words, _, _ = entries
    found, end = np.empty(len(tokens), np.int32), 0
    for start, token in enumerate(tokens):
        found[start] = -1
        for entry in range(by_first_word[token], by_first_word[token + 1]):
            size = edges[entry + 1] - edges[entry]
            fits = end <= start <= len(tokens) - size
            for word in range(size):
                fits = fits and tokens[start + word] == words[edges[entry] + word]
            if fits:
                found[start], end = entry, start + size
    return found


@compiled
def _reach(entries: _Entries, tokens: Numbers, kinds: int, forward: int) -> NDArray[np.float32]:
    _, edges, _, columns, directions = entries
    found, reach = _found(entries, tokens), np.zeros((len(tokens), kinds), np.float32)
    for start, entry in enumerate(found):
        if entry < 0 or directions[entry] == 0:
            continue
        ahead, end, weight = directions[entry] > 0, start + edges[entry + 1] - edges[entry], 1.0
        for step in range(min(forward, len(tokens) - end) if ahead else min(_BACKWARD, start)):
            place = end + step if ahead else start - 1 - step
            if found[place] >= 0 and directions[found[place]] == 0:
                break
            # A cue that ends a heading, as in "Antecedentes familiares:", reaches past it.
            heading = ahead and tokens[end] == _COLON and step <= 1
            if _COLON <= tokens[place] <= _LAST_MARK and not heading:
                break
            if tokens[place] == _COMMA:
                if not ahead:
                    break
                weight = _PAST_A_COMMA
            reach[place, columns[entry]] = max(reach[place, columns[entry]], weight)
    return reach
