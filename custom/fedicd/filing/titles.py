"""What a code's title asserts, in words that can be looked for in a note or in another title."""

import functools
import re
from dataclasses import dataclass

from fedicd.corpus.language import WORD, fold
from fedicd.filing.vocabulary import Vocabulary
from fedicd.languages.filing import Side
from fedicd.text.spelling import FOLDED

_NONESSENTIAL = re.compile(r"\([^)]*\)|\[[^]]*\]|not elsewhere classified|secondary to")
_PIECE = re.compile(rf"{WORD.pattern}|,")
_NON = re.compile(r"non-(?<!\wnon-)")
_SAME_ROOT = 6

Need = frozenset[str]
"""Spellings, of which one must be said."""


@dataclass(frozen=True)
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

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset().union(*self.needs)

    @functools.cached_property
    def _roots(self) -> frozenset[str]:
        return frozenset(word[:_SAME_ROOT] for word in self.words)

    @functools.cached_property
    def _rooted_needs(self) -> list[tuple[Need, list[str]]]:
        return [(need, [word[:_SAME_ROOT] for word in need]) for need in self.needs]

    def beyond(self, other: "Title") -> list[Need]:
        """Its needs but for the other's words. "Diabetic" adds nothing to "diabetes"."""
        words, roots = other.words, other._roots
        return [need for need, own in self._rooted_needs if roots.isdisjoint(own)] or [
            need for need in self.needs if words.isdisjoint(need)
        ]

    def is_implied_by(self, other: "Title") -> bool:
        return self.side in (None, other.side) and not any(map(other.words.isdisjoint, self.needs))


@functools.lru_cache(maxsize=1 << 15)
def parse_title(text: str, vocabulary: Vocabulary) -> Title:
    rules = vocabulary.rules.titles
    names_a_cause = any(words in text for words in rules.cause)
    text = fold(_NONESSENTIAL.sub(" ", text))
    vague = FOLDED.of_all(rules.vague)
    is_vague = any(map(text.__contains__, vague))
    for words in vague:
        text = text.replace(words, " ")
    empty = vocabulary.empty_in_titles
    needs: list[tuple[set[str], bool]] = []
    lacks, side, part, previous = set(), None, "", ""
    for piece in _PIECE.findall(_NON.sub("non", text)):
        # A spelling keeps the ending of a short word, and "nodes" must be "node".
        forms = vocabulary.forms(piece.removesuffix("s") if len(piece) == 5 else piece)
        if piece in rules.with_ and part != "whether":
            part = "with"
        elif piece in rules.without:
            part = piece
        elif piece == ",":
            part = part if part == "with" else ""
        elif forms.side:
            side = forms.side if side in (None, forms.side) else "bilateral"
        elif forms.spelling and forms.spelling not in empty and piece not in rules.other:
            if part in rules.without:
                lacks.add(forms.spelling)
            elif needs and (previous in rules.or_ or (previous in rules.and_ and not part)):
                needs[-1][0].add(forms.spelling)
            else:
                needs.append(({forms.spelling}, part == "with"))
        previous = piece
    return Title(
        frozenset(frozenset(need) for need, _ in needs),
        frozenset(frozenset(need) for need, accompanies in needs if accompanies),
        frozenset(lacks),
        side,
        is_vague,
        any(word in rules.other for word in text.split()),
        names_a_cause,
    )
