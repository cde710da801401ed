"""A note cut into statements, each in its section."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedicd.corpus.language import WORD
from fedicd.filing.vocabulary import Phrases, Vocabulary, plain
from fedicd.languages.filing import Section

# As in "VIH (-)" and "VIH -".
_NEGATIVE = r"\(-+\)|(?<=[^\W\d][ :])-(?= *(?:[.,;)]|$))"
_TOKEN = re.compile(rf"{WORD.pattern}|{_NEGATIVE}|[.,](?!\d)|[;:!?()¿]")
_LINE = re.compile(r"[^\n\r\v\f\x85\u2028\u2029]+")
_ITEM = re.compile(r"\s*(?:[-*•·\u2013>#=]+|\d{1,2}(?:\.\d{1,2})*(?:[.)]-?|\s?-)(?=\s|[^\W\d]))\s*")
_ENDS = frozenset(".;!?")
_SHORTEST_WRAPPED, _WIDEST_PAGE, _FEWEST_WRAPS = 40, 120, 3
_LONGEST_HEADING, _LONGEST_ABBREVIATION, _FEWEST_CAPITALS = 7, 4, 6
# Bounds the work on a text that has no punctuation.
_LONGEST_STATEMENT = 150

Token = re.Match[str]


@dataclass(frozen=True, repr=False)
class Statement:
    """A sentence, or an item of a list."""

    tokens: Sequence[Token]
    section: Section | None
    heading: Sequence[Token]


class StatementFinder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        layout = vocabulary.language.layout
        tables = (layout.sections if layout else {}, vocabulary.rules.sections)
        kinds = {h: kind for own in tables for kind, hs in own.items() for h in hs}
        self._headings = Phrases(kinds.items())

    def find(self, text: str) -> Iterator[Statement]:
        section: Section | None = None
        heading: Sequence[Token] = ()
        for tokens, starts_line in self._sentences(text):
            length, kind = self._heading(tokens, starts_line)
            # "Alergias: no" is a statement, and "Cirugía: apendicectomía" is part of a history.
            inner = section == "history" and kind in ("procedures", "tests") and not starts_line
            if length and not inner:
                section, heading, tokens = kind, tokens[:length], tokens[length + 1 :]
            for start in range(0, len(tokens), _LONGEST_STATEMENT):
                yield Statement(tokens[start : start + _LONGEST_STATEMENT], section, heading)

    def _heading(self, tokens: Sequence[Token], starts_line: bool) -> tuple[int, Section | None]:
        """How many of the first tokens are one, and of which section."""
        marks = [token[0] for token in tokens[: _LONGEST_HEADING + 1]]
        colon = ":" in marks
        length = marks.index(":") if colon else len(tokens)
        written = [mark for mark in marks[:length] if mark[0].isalnum()]
        if not written or length > _LONGEST_HEADING:
            return 0, None
        end, kinds = self._headings.at(list(map(plain, written)), 0)
        capitals, whole = "".join(written).isupper(), end == len(written)
        short = len("".join(written[:end])) <= _LONGEST_ABBREVIATION and plain(written[0]) != "plan"
        if colon:
            fits = (whole and (starts_line or not short)) or (starts_line and not short)
        else:
            alone = starts_line and self._is_line(tokens)
            fits = (whole and not short and (alone or capitals)) or (
                alone and capitals and not short
            )
        if kinds and fits:
            return length, kinds[0]
        # With no colon it could be an item of a list that is in capitals.
        unknown = colon and starts_line and capitals and len("".join(written)) >= _FEWEST_CAPITALS
        return (length if unknown and length + 1 == len(tokens) else 0), None

    @staticmethod
    def _is_line(tokens: Sequence[Token]) -> bool:
        last = tokens[-1]
        return last.string[last.end() : last.end() + 8].lstrip(" \t*=_")[:1] in ("", "\n", "\r")

    def _sentences(self, text: str) -> Iterator[tuple[list[Token], bool]]:
        """Each without its last mark, and whether it starts a line."""
        lines = [line for line in _LINE.finditer(text) if line[0].strip()]
        current: list[Token] = []
        starts_line = True
        for line, wrapped in zip(lines, _wrapped(text, lines), strict=True):
            item = _ITEM.match(line[0])
            tokens = list(
                _TOKEN.finditer(text, line.start() + (item.end() if item else 0), line.end())
            )
            if current and (not wrapped or (tokens and self._heading(tokens, True)[0])):
                yield current, starts_line
                current = []
            starts_line = starts_line if current else True
            for place, token in enumerate(tokens):
                if token[0] not in _ENDS:
                    current.append(token)
                elif current and not self._abbreviates(
                    current[-1], token, tokens[place + 1 : place + 2]
                ):
                    yield current, starts_line
                    current, starts_line = [], False
        if current:
            yield current, starts_line

    def _abbreviates(self, word: Token, mark: Token, following: Sequence[Token]) -> bool:
        """As in "E. coli" and "tto. habitual"."""
        if mark[0] != "." or not following:
            return False
        after = following[0][0]
        heading = self._headings.at([plain(word[0]), plain(after)], 0)[0] == 2
        known = len(word[0]) == 1 or word[0].lower() in self._vocabulary.language.abbreviations
        goes_on = after[0].islower() and word[0].isalpha() and (known or _has_capitals(word.string))
        return heading or after in ",)" or goes_on


@functools.lru_cache(maxsize=1)
def _has_capitals(text: str) -> bool:
    """Whether most of its sentences start with one."""
    starts = re.findall(r"\.\s+([^\W\d])", text)
    return 2 * sum(map(str.isupper, starts)) > len(starts)


def _wrapped(text: str, lines: Sequence[Token]) -> list[bool]:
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
