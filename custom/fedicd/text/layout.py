"""How a note is laid out: its headings and sections, and sentences that are wrapped over lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.language import fold
from fedicd.languages.rules import SECTION_KINDS, Layout

NO_SECTION = -1

_LONGEST_HEADING = 5
# Shorter words in capitals are abbreviations, as in "HTA: no".
_FEWEST_CAPITALS = 6
# An editor wraps only a long line. A short one is an item of a list.
_SHORTEST_WRAPPED = 40

Token = re.Match[str]


@dataclass(frozen=True, repr=False)
class Sections:
    kinds: NDArray[np.int8]
    """For each token, its section's place in `SECTION_KINDS`."""
    is_heading: NDArray[np.bool_]
    """For each token, whether it is in a heading that the language's data lists."""
    others: list[tuple[int, int]]
    """The start and end of whatever else has a heading's shape. It may as well be a mention."""


def unwrapped(text: str, tokens: Sequence[Token]) -> list[Token]:
    """Without the line breaks inside sentences."""

    def is_wrap(place: int) -> bool:
        if tokens[place][0] != "\n" or not 0 < place < len(tokens) - 1:
            return False
        before, end, after = tokens[place - 1][0], tokens[place].start(), tokens[place + 1]
        return (
            (before == "," or before[0].isalnum())
            and after[0][0].islower()
            # Nothing, such as a dash, marks an item.
            and not text[end : after.start()].strip()
            and end - text.rfind("\n", 0, end) > _SHORTEST_WRAPPED
        )

    return [token for place, token in enumerate(tokens) if not is_wrap(place)]


class SectionFinder:
    def __init__(self, layout: Layout) -> None:
        self._kinds = {
            fold(heading): SECTION_KINDS.index(kind)
            for kind, headings in layout.sections.items()
            for heading in headings
        }

    def find(self, tokens: Sequence[str]) -> Sections:
        kinds, is_heading = np.full(len(tokens), NO_SECTION, np.int8), np.zeros(len(tokens), bool)
        others = []
        for start, end, starts_line in _heading_shaped(tokens):
            written = " ".join(word for word in tokens[start:end] if not word.isdigit())
            if (kind := self._kinds.get(fold(written))) is not None:
                kinds[start:], is_heading[start:end] = kind, True
                continue
            others.append((start, end))
            # With no colon it could be an item of a list that is in capitals.
            ends_section = starts_line and tokens[end] == ":" and written.isupper()
            if ends_section and len(written) >= _FEWEST_CAPITALS:
                kinds[start:] = NO_SECTION
        return Sections(kinds, is_heading, others)


def _heading_shaped(tokens: Sequence[str]) -> Iterator[tuple[int, int, bool]]:
    """A few words before a colon, alone on a line, or in capitals as a sentence of their own."""
    start = 0
    for end, token in enumerate(tokens):
        if token[0].isalnum():
            continue
        before = tokens[start - 1] if start else "\n"
        if 0 < end - start <= _LONGEST_HEADING and before in "\n.":
            alone = token == before == "\n"
            if token == ":" or alone or (token == "." and "".join(tokens[start:end]).isupper()):
                yield start, end, before == "\n"
        start = end + 1
