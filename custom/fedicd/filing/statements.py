"""A note cut into statements, each in its section."""

import functools
import itertools
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedicd.filing.vocabulary import Phrases, Vocabulary, plain
from fedicd.languages.filing import Section
from fedicd.text.tokens import Cutter

# As in "VIH (-)" and "VIH -".
_NEGATIVE = re.compile(r"\(-+\)|-(?<=[^\W\d][ :]-)(?= *(?:[.,;)]|$))")
_TOKENS = Cutter(";:!?()¿", unless_before_a_digit=".,")
_LINE = re.compile(r"[^\n\r\v\f\x85\u2028\u2029]+")
_ITEM = re.compile(r"\s*(?:[-*•·\u2013>#=]+|\d{1,2}(?:\.\d{1,2})*(?:[.)]-?|\s?-)(?=\s|[^\W\d]))\s*")
_ENDS = frozenset(".;!?")
_SHORTEST_WRAPPED, _WIDEST_PAGE, _FEWEST_WRAPS = 40, 120, 3
_LONGEST_HEADING, _LONGEST_ABBREVIATION, _FEWEST_CAPITALS = 7, 4, 6
# Bounds the work on a text that has no punctuation.
_LONGEST_STATEMENT = 150


@dataclass(slots=True, repr=False)
class Statement:
    """A sentence, or an item of a list."""

    tokens: list[str]
    starts: list[int]
    """Of each token in the text."""
    section: Section | None
    heading: list[str]
    """Plain."""


class StatementFinder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        layout = vocabulary.language.layout
        tables = (layout.sections if layout else {}, vocabulary.rules.sections)
        kinds = {h: kind for own in tables for kind, hs in own.items() for h in hs}
        self._headings = Phrases(kinds.items())

    def find(self, text: str) -> Iterator[Statement]:
        section: Section | None = None
        heading: list[str] = []
        for tokens, starts, starts_line in self._sentences(text):
            length, kind = self._heading(text, tokens, starts, starts_line)
            # "Alergias: no" is a statement, and "Cirugía: apendicectomía" is part of a history.
            inner = section == "history" and kind in ("procedures", "tests") and not starts_line
            first = 0
            if length and not inner:
                section, heading, first = kind, list(map(plain, tokens[:length])), length + 1
            for start in range(first, len(tokens), _LONGEST_STATEMENT):
                stop = start + _LONGEST_STATEMENT
                yield Statement(tokens[start:stop], starts[start:stop], section, heading)

    def _heading(
        self, text: str, tokens: Sequence[str], starts: Sequence[int], starts_line: bool
    ) -> tuple[int, Section | None]:
        """How many of the first tokens are one, and of which section."""
        colon = ":" in tokens[: _LONGEST_HEADING + 1]
        length = tokens.index(":") if colon else len(tokens)
        if length > _LONGEST_HEADING:
            return 0, None
        written = [token for token in tokens[:length] if token[0].isalnum()]
        if not written:
            return 0, None
        end, kinds = self._headings.at(list(map(plain, written)), 0)
        capitals, whole = "".join(written).isupper(), end == len(written)
        short = len("".join(written[:end])) <= _LONGEST_ABBREVIATION and plain(written[0]) != "plan"
        if colon:
            fits = (whole and (starts_line or not short)) or (starts_line and not short)
        else:
            alone = starts_line and _ends_a_line(text, starts[-1] + len(tokens[-1]))
            fits = (whole and not short and (alone or capitals)) or (
                alone and capitals and not short
            )
        if kinds and fits:
            return length, kinds[0]
        # With no colon it could be an item of a list that is in capitals.
        unknown = colon and starts_line and capitals and len("".join(written)) >= _FEWEST_CAPITALS
        return (length if unknown and length + 1 == len(tokens) else 0), None

    def _sentences(self, text: str) -> Iterator[tuple[list[str], list[int], bool]]:
        """The tokens of each without its last mark, their starts, and whether it starts a line."""
        lines = [line for line in _LINE.finditer(text) if line[0].strip()]
        current: list[str] = []
        at: list[int] = []
        starts_line = True
        by_line = zip(_tokens(text, lines), _wrapped(text, lines), strict=True)
        for (tokens, starts), wrapped in by_line:
            if current and (
                not wrapped or (tokens and self._heading(text, tokens, starts, True)[0])
            ):
                yield current, at, starts_line
                current, at = [], []
            starts_line = starts_line if current else True
            first = 0
            for end in itertools.compress(itertools.count(), map(_ENDS.__contains__, tokens)):
                current += tokens[first:end]
                at += starts[first:end]
                first = end + 1
                if current and not (
                    tokens[end] == "."
                    and first < len(tokens)
                    and self._abbreviates(text, current[-1], tokens[first])
                ):
                    yield current, at, starts_line
                    current, at, starts_line = [], [], False
            current += tokens[first:]
            at += starts[first:]
        if current:
            yield current, at, starts_line

    def _abbreviates(self, text: str, word: str, after: str) -> bool:
        """Of the words around a full stop, as in "E. coli" and "tto. habitual"."""
        if after in ",)" or self._headings.at([plain(word), plain(after)], 0)[0] == 2:
            return True
        if not (after[0].islower() and word.isalpha()):
            return False
        known = len(word) == 1 or word.lower() in self._vocabulary.language.abbreviations
        return known or _has_capitals(text)


def _tokens(text: str, lines: Sequence[re.Match[str]]) -> Iterator[tuple[list[str], list[int]]]:
    """Of each line, and where each starts. An item's number or bullet is none."""
    every, spans = _TOKENS.cut(text)
    at = spans[:, 0].tolist()
    for line in lines:
        item = _ITEM.match(line[0])
        start, end = line.start() + (item.end() if item else 0), line.end()
        own = slice(bisect_left(at, start), bisect_left(at, end))
        tokens, starts = every[own], at[own]
        for sign in _NEGATIVE.finditer(text, start, end) if "-" in line[0] else ():
            own = slice(bisect_left(starts, sign.start()), bisect_left(starts, sign.end()))
            tokens[own], starts[own] = [sign[0]], [sign.start()]
        yield tokens, starts


def _ends_a_line(text: str, end: int) -> bool:
    return text[end : end + 8].lstrip(" \t*=_")[:1] in ("", "\n", "\r")


@functools.lru_cache(maxsize=1)
def _has_capitals(text: str) -> bool:
    """Whether most of its sentences start with one."""
    starts = re.findall(r"\.\s+([^\W\d])", text)
    return 2 * sum(map(str.isupper, starts)) > len(starts)


def _wrapped(text: str, lines: Sequence[re.Match[str]]) -> list[bool]:
    """Whether each line goes on from the one before."""
    width = max((len(line[0].rstrip()) for line in lines), default=0)
    lower, full = [False], [False]
    for before, line in itertools.pairwise(lines):
        ended, starts = before[0].rstrip(), line[0].lstrip()
        could = (
            len(ended) > _SHORTEST_WRAPPED
            and ended[-1] not in ".:"
            and text.count("\n", before.end(), line.start()) <= 1
            and not _ITEM.match(starts)
        )
        lower.append(could and starts[0].islower())
        full.append(could and len(ended) + len(starts.split()[0]) >= width - 1)
    # One full line may be just the longest item of a list.
    is_wrapped = width <= _WIDEST_PAGE and sum(full) >= _FEWEST_WRAPS
    return [a or (b and is_wrapped) for a, b in zip(lower, full, strict=True)][: len(lines)]
