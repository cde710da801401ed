"""The words for codes, and where a note has all the words of one close together.

The head scores what this consortium's coders would assign, which may be nothing for a code that
they never met. A sheet must also have what a report plainly states.
"""

import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import Literal, NamedTuple

from fedicd.corpus.language import WORD
from fedicd.filing.report import Report
from fedicd.filing.vocabulary import has_any, plain, vocabulary
from fedicd.icd.tabular import builtin_terms, tabular_digest
from fedicd.languages.rules import ENGLISH, builtin_wordings
from fedicd.public_cache import cached_on_disk
from fedicd.text.memo import Memo

Source = Literal["filing", "drug", "synonym", "wording", "title", "english", "model"]
WORDED: tuple[Source, ...] = ("filing", "synonym", "wording")
"""The sources that word a code as a clinician would."""


class Term(NamedTuple):
    code: str
    source: Source
    alone: str
    """If it is one word, that word: an abbreviation as written, and else without its ending."""
    is_list: bool
    """Whether it has a conjunction."""
    spellings: tuple[str, ...]


# Between two that cover the same words. A word is worth 1.
_TRUST: dict[Source, float] = {
    "filing": 0.4,
    "drug": 0.4,
    "synonym": 0.45,
    "wording": 0.2,
    "title": 0.1,
    "english": -0.1,
}
_SYNONYM, _GAP, _IN_ORDER, _MOST_GAPS = 0.85, 0.25, 0.1, 3
# Less than any one word, so that "DM2, ERC" is two things.
_ACROSS_A_LIST = 0.5
_LONGEST_TERM = 8
# Or a job's titles could exhaust a site only if its notes have some chosen word.
_MOST_WITH_A_WORD = 500
_ENDING = re.compile("[aeo]?s?$")
_WITHOUT = re.compile(r",? (?:without|not) .*")


class Mention(NamedTuple):
    code: str
    places: tuple[int, ...]
    """Of its words in the report, in order. Empty if the model gave none."""
    quality: float
    source: Source


def _bare(word: str) -> str:
    """Spellings are loose enough for "pulmón" to be "pulmonía"."""
    return _ENDING.sub("", plain(word))


def _alone(text: str) -> str:
    if not text.isalnum():
        return ""
    return text if text.isupper() else _bare(text)


Texts = Mapping[str, Sequence[str]]


def _spelt(language: str, source: Source, texts: Texts) -> list[Term]:
    own, terms = vocabulary(language), []
    short, conjunctions = own.language.abbreviations, frozenset(own.rules.conjunctions)
    for code, wordings in texts.items():
        for text in wordings if len(code) > 1 else ():
            variants = [text]
            if not short.keys().isdisjoint(WORD.findall(text)):
                variants.append(WORD.sub(lambda word: short.get(word[0], word[0]), text))
            for variant in variants:
                is_list = not conjunctions.isdisjoint(variant.split())
                if 0 < len(spellings := own.spellings(variant)) <= _LONGEST_TERM:
                    terms.append(Term(code, source, _alone(variant), is_list, spellings))
    return list(dict.fromkeys(terms))


def _packed(terms: Sequence[Term]) -> bytes:
    """A line for each word, with the terms whose rarest it is, each after its next rarest."""
    uses = Counter(word for term in terms for word in term.spellings)
    by_rarest_word: dict[str, list[tuple[str, Term]]] = defaultdict(list)
    for term in terms:
        words = sorted(term.spellings, key=uses.__getitem__)[:2]
        by_rarest_word[words[0]].append((words[-1], term))
    lines = [list(by_rarest_word), *(own[:_MOST_WITH_A_WORD] for own in by_rarest_word.values())]
    return "\n".join(map(json.dumps, lines)).encode()


class TermIndex:
    """It unpacks a word's terms when a note first has that word. Most are never needed."""

    def __init__(self, packed: bytes) -> None:
        words, *lines = packed.split(b"\n")
        self._lines = dict(zip(json.loads(words), lines, strict=True))
        self._by_rarest_word = Memo(self._unpacked)

    def _unpacked(self, word: str) -> tuple[list[str], list[Term]]:
        seconds, rows = zip(*json.loads(self._lines[word]), strict=True)
        return [*seconds], [Term._make([*row[:-1], tuple(row[-1])]) for row in rows]

    def mentions(self, report: Report) -> Iterator[Mention]:
        if not self._lines:
            return
        by_word = [word.forms.meanings for word in report.words]
        for words in (said.words for said in report.statements):
            meant = dict.fromkeys(chain.from_iterable(by_word[words.start : words.stop]))
            is_meant, places = meant.__contains__, Memo(functools.partial(_having, by_word, words))
            for meaning in filter(self._lines.__contains__, meant):
                seconds, terms = self._by_rarest_word[meaning]
                for term in compress(terms, map(is_meant, seconds)):
                    if all(map(is_meant, term.spellings)):
                        for anchor in places[meaning]:
                            if mention := _near(report, term, places, anchor):
                                yield mention


def _having(meanings: Sequence[tuple[str, ...]], words: range, meaning: str) -> list[int]:
    return [place for place in words if meaning in meanings[place]]


def index_of(language: str, texts: Mapping[Source, Texts]) -> TermIndex:
    return TermIndex(_pack(json.dumps([language, texts]).encode()))


@cached_on_disk
def _pack(given: bytes) -> bytes:
    language, texts = json.loads(given)
    return _packed([term for source in texts for term in _spelt(language, source, texts[source])])


def _near(
    report: Report, term: Term, places: Mapping[str, list[int]], anchor: int
) -> Mention | None:
    code, source, alone, is_list, spellings = term
    chosen, quality = {}, _TRUST[source]
    for spelling in spellings:
        own = places[spelling]
        place = own[0] if len(own) == 1 else min(own, key=lambda other: abs(other - anchor + 0.1))
        word = chosen[place] = report.words[place]
        if spelling == word.forms.spelling:
            quality += max(len(word.forms.expansion), 1)
        elif spelling in word.forms.expansion:
            # "ERC" is an "enfermedad renal", and is not the "renal" of "hipertensión renal".
            if word.forms.expansion[0] not in spellings:
                return None
            quality += 1
        elif len(spellings) == 1 or source == "drug" or word.forms.expansion:
            return None
        else:
            quality += _SYNONYM
        abbreviated = spelling != word.forms.spelling and not alone.isupper()
        if alone and not abbreviated and alone not in (word.written, _bare(word.written)):
            return None
    if len(spellings) == 1 and plain(word.written) in report.vocabulary.never_alone:
        return None
    order = tuple(sorted(chosen))
    words = [chosen[place] for place in order]
    gaps, commas = order[-1] - order[0] + 1 - len(order), words[-1].clause - words[0].clause
    if gaps > _MOST_GAPS or commas > 1:
        return None
    # "Neumonía sin derrame" is not "neumonía con derrame", and "sin" itself is never denied.
    negates = any(word.written.lower() in report.vocabulary.rules.simple_denials for word in words)
    mixed = len({word.cue == "denied" for word in words}) > 1
    sizes = sum(max(len(word.forms.expansion), 1) + bool(word.forms.expansion) for word in words)
    if mixed != negates or len(spellings) > sizes:
        return None
    quality += _IN_ORDER * (len(order) > 1 and order == tuple(chosen)) - _GAP * gaps
    between = report.said(anchor).tokens[words[0].token : words[-1].token]
    if gaps and words[-1].forms.side and has_any(between, report.vocabulary.rules.turns):
        return None
    apart = commas or (not is_list and has_any(between, report.vocabulary.rules.conjunctions))
    if apart and source == "english":
        return None
    return Mention(code, order, _ACROSS_A_LIST if apart else quality, source)


@functools.cache
def builtin_index(language: str) -> TermIndex:
    """Of ICD-10-CM."""
    return TermIndex(_pack_builtin(f"{language} {tabular_digest()}".encode()))


@cached_on_disk
def _pack_builtin(given: bytes) -> bytes:
    language, _ = given.decode().split()
    english = {
        code: [_WITHOUT.sub("", text) for text in own] for code, own in builtin_terms().items()
    }
    tables: dict[Source, str] = {"filing": "filing-terms", "drug": "drugs", "wording": "terms"}
    own = [_spelt(language, s, builtin_wordings(language, table)) for s, table in tables.items()]
    titles = _spelt(ENGLISH, "title" if language == ENGLISH else "english", english)
    # One word of another language is too often a false friend.
    titles = [term for term in titles if language == ENGLISH or len(term.spellings) > 1]
    return _packed([term for terms in (*own, titles) for term in terms])


def strongest(report: Report, mentions: Iterable[Mention]) -> list[Mention]:
    """Each word goes to one mention, but for the first of a list: "fractura de radio y cúbito"."""
    owners: dict[int, Mention] = {}
    kept = []
    for mention in sorted(mentions, key=lambda own: (-own.quality, len(own.code), own.code)):
        shared = [place for place in mention.places if place in owners]
        fresh = mention.places[len(shared) :]
        if shared:
            # A drug that combines two has a code for each.
            twin = owners[shared[0]]
            both = mention.source == twin.source == "drug" and mention.places == twin.places
            if not (both or _continues_a_list(report, shared, fresh, twin)):
                continue
        kept.append(mention)
        owners |= dict.fromkeys(fresh, mention)
    return sorted(kept, key=lambda own: own.places)


def _continues_a_list(
    report: Report, shared: Sequence[int], fresh: Sequence[int], other: Mention
) -> bool:
    if (
        not fresh
        or shared[-1] > fresh[0]
        or other.places[0] not in shared
        or other.places[-1] in shared
        or other.places[-1] > fresh[0]
    ):
        return False
    before = report.said(fresh[0]).tokens[
        report.words[fresh[0] - 1].token + 1 : report.words[fresh[0]].token
    ]
    rules = report.vocabulary.rules
    return any(token in (",", *rules.conjunctions, *rules.disjunctions) for token in before)
