"""What a code's title asserts, in words that can be looked for in a note or in another title."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, compress

from fedicd.corpus.language import WORD, fold
from fedicd.filing.vocabulary import Vocabulary
from fedicd.languages.filing import Side
from fedicd.text.memo import Memo

_NONESSENTIAL = re.compile(r"\([^)]*\)|\[[^]]*\]|not elsewhere classified|secondary to")
_PIECE = re.compile(rf"{WORD.pattern}|,")
_NON = re.compile(r"non-(?<!\wnon-)")
_SAME_ROOT = 6
_NOTHING = frozenset[str]()

Need = frozenset[str]
"""Spellings, of which one must be said."""


# Not frozen, which would make it five times as slow to build.
@dataclass(slots=True)
class Title:
    needs: frozenset[Need]
    accompaniments: frozenset[Need]
    """Those of them that follow "with"."""
    lacks: frozenset[str]
    """What follows "without"."""
    side: Side | None
    is_vague: bool
    is_other: bool
    names_a_cause: bool
    words: frozenset[str]
    """Of all its needs."""

    def beyond(self, other: "Title") -> list[Need]:
        """Its needs but for the other's words. "Diabetic" adds nothing to "diabetes"."""
        words = other.words
        added, known = list(filter(words.isdisjoint, self.needs)), _roots_of(words)
        return [need for need in added if known.isdisjoint(_roots_of(need))] or added

    def is_implied_by(self, other: "Title") -> bool:
        return self.side in (None, other.side) and not any(map(other.words.isdisjoint, self.needs))


def same_roots(words: Iterable[str], title: Title) -> frozenset[str]:
    """Those that add nothing to the title."""
    own = _roots_of(title.words)
    return frozenset([word for word in words if word[:_SAME_ROOT] in own])


def _roots(words: frozenset[str]) -> frozenset[str]:
    return frozenset([word[:_SAME_ROOT] for word in words])


_roots_of = Memo(_roots, 1 << 15).__getitem__


class _Parser:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._rules = vocabulary, vocabulary.rules.titles
        self._vague = list(map(fold, self._rules.vague))
        self._other = frozenset(self._rules.other)
        # Titles differ, but what stands between their spaces recurs.
        self._pieces = Memo(self._find_pieces, 1 << 15)

    def _find_pieces(self, part: str) -> list[tuple[str, Side | None, Need | None]]:
        return [(own, *self._meaning(own)) for own in _PIECE.findall(_NON.sub("non", part))]

    def _meaning(self, piece: str) -> tuple[Side | None, Need | None]:
        # A spelling keeps the ending of a short word, and "nodes" must be "node".
        forms = self._vocabulary.forms(piece.removesuffix("s") if len(piece) == 5 else piece)
        is_empty = forms.spelling in self._vocabulary.empty_in_titles or piece in self._other
        return forms.side, frozenset([forms.spelling]) if forms.spelling and not is_empty else None

    def parse(self, text: str) -> Title:
        rules = self._rules
        with_, without, or_, and_ = rules.with_, rules.without, rules.or_, rules.and_
        names_a_cause = any(map(text.__contains__, rules.cause))
        text = fold(_NONESSENTIAL.sub(" ", text))
        is_vague = any(map(text.__contains__, self._vague))
        for words in self._vague if is_vague else ():
            text = text.replace(words, " ")
        parts = text.split()
        needs: list[Need] = []
        accompany: list[bool] = []
        lacks, side, part, previous = _NOTHING, None, "", ""
        for piece, named, need in chain.from_iterable(map(self._pieces.__getitem__, parts)):
            if piece in with_ and part != "whether":
                part = "with"
            elif piece in without:
                part = piece
            elif piece == ",":
                part = part if part == "with" else ""
            elif named:
                side = named if side in (None, named) else "bilateral"
            elif need:
                if part in without:
                    lacks |= need
                elif needs and (previous in or_ or (previous in and_ and not part)):
                    needs[-1] |= need
                else:
                    needs.append(need)
                    accompany.append(part == "with")
            previous = piece
        return Title(
            frozenset(needs),
            frozenset(compress(needs, accompany)),
            lacks,
            side,
            is_vague,
            not self._other.isdisjoint(parts),
            names_a_cause,
            _NOTHING.union(*needs),
        )


_parser = functools.cache(_Parser)


@functools.lru_cache(maxsize=1 << 15)
def parse_title(text: str, vocabulary: Vocabulary) -> Title:
    return _parser(vocabulary).parse(text)
