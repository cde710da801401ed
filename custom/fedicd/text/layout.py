"""How a note is laid out: its headings and sections, and sentences that are wrapped over lines."""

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


@dataclass(frozen=True, repr=False)
class Sections:
    kinds: NDArray[np.int8]
    """For each token, its section's place in `SECTION_KINDS`."""
    is_heading: NDArray[np.bool_]
    """For each token, whether it is in a heading that the language's data lists."""
    others: list[tuple[int, int]]
    """The start and end of whatever else has a heading's shape. It may as well be a mention."""


def _places_of(token: str, tokens: Sequence[str]) -> Iterator[int]:
    place = -1
    for _ in range(tokens.count(token)):
        yield (place := tokens.index(token, place + 1))


def wraps(text: str, tokens: Sequence[str], spans: NDArray[np.int32]) -> Iterator[int]:
    """The places of the line breaks inside sentences."""
    for place in _places_of("\n", tokens):
        if 0 < place < len(tokens) - 1 and tokens[place + 1][0].islower():
            before, (end, after) = tokens[place - 1], spans[place : place + 2, 0].tolist()
            if (
                (before == "," or before[0].isalnum())
                # Nothing, such as a dash, marks an item.
                and not text[end:after].strip()
                and end - text.rfind("\n", 0, end) > _SHORTEST_WRAPPED
            ):
                yield place


class SectionFinder:
    def __init__(self, layout: Layout) -> None:
        self._kinds = {
            fold(heading): SECTION_KINDS.index(kind)
            for kind, headings in layout.sections.items()
            for heading in headings
        }

    def find(self, tokens: Sequence[str], marks: Sequence[int]) -> Sections:
        """`marks` are the places of the tokens that are no words."""
        kinds, is_heading = np.full(len(tokens), NO_SECTION, np.int8), np.zeros(len(tokens), bool)
        others = []
        for start, end, starts_line in _heading_shaped(tokens, marks):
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


def _heading_shaped(tokens: Sequence[str], marks: Sequence[int]) -> Iterator[tuple[int, int, bool]]:
    """A few words before a colon, alone on a line, or in capitals as a sentence of their own."""
    start = 0
    for end in marks:
        token, before = tokens[end], tokens[start - 1] if start else "\n"
        if 0 < end - start <= _LONGEST_HEADING and before in "\n.":
            alone = token == before == "\n"
            if token == ":" or alone or (token == "." and "".join(tokens[start:end]).isupper()):
                yield start, end, before == "\n"
        start = end + 1
