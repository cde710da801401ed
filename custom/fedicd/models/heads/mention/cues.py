"""Which words are negated, in doubt, about a relative or about the past.

No code is dropped for it. The ranker learns what the hospitals' coders do with such words.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.language import fold
from fedicd.languages.rules import CUE_KINDS, Cues, Language

_FORWARD, _BACKWARD = 24, 5
_ENDS = frozenset(".;:!?\n")
# "Sin fiebre, tos ni disnea" negates all three, and "no fumador, hipertenso" only the first.
_PAST_A_COMMA = 0.5


class CueFinder:
    def __init__(self, language: Language) -> None:
        entries = [(turn, 0, 0) for turn in language.turns]
        for column, kind in enumerate(CUE_KINDS):
            cues = language.cues.get(kind, Cues())
            entries += [(cue, column, 1) for cue in cues.before]
            entries += [(cue, column, -1) for cue in cues.after]
        self._by_first_word = defaultdict(list)
        for text, column, direction in sorted(entries, key=lambda entry: -len(entry[0])):
            if words := fold(text).split():
                self._by_first_word[words[0]].append((words, column, direction))

    def _cues(self, tokens: list[str]) -> Iterator[tuple[int, int, int, int]]:
        """The start, end, column and direction of each. The first counts, and then the longest."""
        end = 0
        for start, token in enumerate(tokens):
            for words, column, direction in self._by_first_word.get(token, ()):
                if start >= end and tokens[start : start + len(words)] == words:
                    end = start + len(words)
                    yield start, end, column, direction

    def reach(self, tokens: Sequence[str]) -> NDArray[np.float32]:
        """For each folded word or mark, and each kind of cue."""
        reach = np.zeros((len(tokens), len(CUE_KINDS)), np.float32)
        cues = list(self._cues(list(tokens)))
        turns = {start for start, _, _, direction in cues if not direction}
        for start, end, column, direction in cues:
            forward, backward = (
                range(end, end + _FORWARD),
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
                reach[place, column] = max(reach[place, column], weight)
        return reach
