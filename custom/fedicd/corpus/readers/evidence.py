"""Evidence, checked against the words that it quotes."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Mention

MOVED = "evidence whose offsets were corrected to the words that it quotes"
MISQUOTED = "evidence whose offsets miss its words"

Spans = tuple[tuple[int, int], ...]

# What offsets may have counted for a character: with other line ends, in bytes or in UTF-16.
_WIDTHS: tuple[Callable[[str], int], ...] = (
    lambda character: character != "\r",
    lambda character: 1 + (character == "\n"),
    lambda character: len(character.encode(errors="replace")),
    lambda character: 1 + (character > "\uffff"),
)


def _plain(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def _readings(spans: Spans, quote: str, text: str) -> Iterator[Spans]:
    yield spans
    for width in _WIDTHS:
        counted = [0, *itertools.accumulate(map(width, text))]
        yield tuple(
            (bisect.bisect_left(counted, a), bisect.bisect_left(counted, b)) for a, b in spans
        )
    # Of two places that have the words, one may deny them.
    pattern = r"(?<!\w)" + r"\s+".join(map(re.escape, quote.split())) + r"(?!\w)"
    if len(found := [match.span() for match in re.finditer(pattern, text, re.I)]) == 1:
        yield (found[0],)


def at_its_words(
    mention: Mention, quote: str, text: str, findings: Findings, place: str
) -> tuple[Mention, ...]:
    """Empty if it cannot be placed."""
    if not (quoted := _plain(quote)):
        return (mention,)
    for spans in _readings(mention.spans, quote, text):
        if any(
            quoted == _plain("".join(text[a:b] for a, b in own)) for own in (spans, sorted(spans))
        ):
            if spans != mention.spans:
                findings.notice(MOVED, place)
            return (Mention(mention.code, spans),)
    findings.leave_out(MISQUOTED, place)
    return ()
