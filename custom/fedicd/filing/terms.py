"""The words for codes, and where a note has all the words of one close together.

The head scores what this consortium's coders would assign, which may be nothing for a code that
they never met. A sheet must also have what a report plainly states.
"""

import functools
import json
import operator
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from fedicd.corpus.language import WORD
from fedicd.filing.report import Report
from fedicd.filing.term_table import LONGEST_TERM, TermTable, packed
from fedicd.filing.vocabulary import plain, vocabulary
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
_SYNONYM, _GAP, _IN_ORDER = 0.85, 0.25, 0.1
# Less than any one word, so that "DM2, ERC" is two things.
_ACROSS_A_LIST = 0.5
_WITHOUT = re.compile(r",? (?:without|not) .*")


class Mention(NamedTuple):
    code: str
    places: tuple[int, ...]
    """Of its words in the report, in order. Empty if the model gave none."""
    quality: float
    source: Source


def _bare(token: str) -> str:
    """Spellings are loose enough for "pulmón" to be "pulmonía"."""
    token = token.removesuffix("s")
    return token[:-1] if token.endswith(("a", "e", "o")) else token


def _alone(text: str) -> str:
    if not text.isalnum():
        return ""
    return text if text.isupper() else _bare(plain(text))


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
                if 0 < len(spellings := own.spellings(variant)) <= LONGEST_TERM:
                    terms.append(Term(code, source, _alone(variant), is_list, spellings))
    return list(dict.fromkeys(terms))


def _packed(terms: Sequence[Term]) -> bytes:
    return packed([term.spellings for term in terms], terms)


class TermIndex:
    """It unpacks a term when a note first has its words. Most are never needed."""

    def __init__(self, content: bytes) -> None:
        self._table = TermTable(content)
        self._terms = Memo(self._unpacked, 1 << 15)

    def _unpacked(self, number: int) -> Term:
        code, source, alone, is_list, spellings = self._table.fields(number)
        return Term(sys.intern(code), source, alone, is_list, tuple(spellings))

    def mentions(self, report: Report) -> list[Mention]:
        found = []
        for number, places in self._table.find(report):
            term = self._terms[number]
            size = len(term.spellings)
            if size == 1:
                found.append(_of_one_word(report, term, places[0]))
            else:
                found.append(_of_several_words(report, term, places[:size]))
        return list(filter(None, found))


def index_of(language: str, texts: Mapping[Source, Texts]) -> TermIndex:
    return TermIndex(_pack(json.dumps([language, texts]).encode()))


@cached_on_disk
def _pack(given: bytes) -> bytes:
    language, texts = json.loads(given)
    return _packed([term for source in texts for term in _spelt(language, source, texts[source])])


def _of_several_words(report: Report, term: Term, chosen: list[int]) -> Mention | None:
    """`chosen` has the place of each."""
    code, source, alone, is_list, spellings = term
    order = sorted(set(chosen))
    first, last = order[0], order[-1]
    gaps = last - first + 1 - len(order)
    quality, vocabulary = _TRUST[source], report.vocabulary
    for spelling, place in zip(spellings, chosen, strict=True):
        forms = report.forms[place]
        if spelling == forms.spelling:
            quality += len(forms.expansion) or 1
        elif not forms.expansion and source != "drug":
            quality += _SYNONYM
        elif spelling in forms.expansion and forms.expansion[0] in spellings:
            quality += 1
        else:
            return None
        if alone and not _is_written(alone, spelling, report, place):
            return None
    negates, denied, sizes = False, 0, 0
    for place in order:
        forms = report.forms[place]
        negates |= forms.denies
        denied += report.cues[place] == "denied"
        sizes += len(forms.expansion) + 1
    # "Neumonía sin derrame" is not "neumonía con derrame", and "sin" itself is never denied.
    if (0 < denied < len(order)) != negates or len(spellings) > sizes:
        return None
    in_order = len(order) > 1 and chosen[0] == first and order == list(dict.fromkeys(chosen))
    quality += _IN_ORDER * in_order - _GAP * gaps
    between = report.tokens(first, last)
    commas = between.count(",") + between.count(":")
    if commas > 1 or (gaps and report.forms[last].side and vocabulary.has_a_turn(between)):
        return None
    apart = commas or (not is_list and vocabulary.has_a_conjunction(between))
    if apart and source == "english":
        return None
    return Mention(code, tuple(order), _ACROSS_A_LIST if apart else quality, source)


def _of_one_word(report: Report, term: Term, place: int) -> Mention | None:
    """A synonym is not enough for it."""
    code, source, alone, _, (spelling,) = term
    forms = report.forms[place]
    if spelling == forms.spelling:
        worth = len(forms.expansion) or 1
    # "ERC" is an "enfermedad renal", and is not the "renal" of "hipertensión renal".
    elif forms.expansion and spelling == forms.expansion[0]:
        worth = 1
    else:
        return None
    if (
        forms.denies
        or forms.token in report.vocabulary.never_alone
        or (alone and not _is_written(alone, spelling, report, place))
    ):
        return None
    return Mention(code, (place,), _TRUST[source] + worth, source)


def _is_written(alone: str, spelling: str, report: Report, place: int) -> bool:
    """As the term's one word is, unless the note abbreviates that."""
    forms = report.forms[place]
    if spelling != forms.spelling and not alone.isupper():
        return True
    return alone == forms.written or alone == _bare(forms.token)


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
    kept, taken = [], owners.keys()
    for mention in sorted(mentions, key=lambda own: (-own.quality, len(own.code), own.code)):
        fresh = mention.places
        if not taken.isdisjoint(fresh):
            shared = [place for place in fresh if place in owners]
            fresh, twin = fresh[len(shared) :], owners[shared[0]]
            # A drug that combines two has a code for each.
            both = mention.source == twin.source == "drug" and mention.places == twin.places
            if not (both or (fresh and _continues_a_list(report, shared, fresh, twin))):
                continue
        kept.append(mention)
        for place in fresh:
            owners[place] = mention
    return sorted(kept, key=operator.attrgetter("places"))


def _continues_a_list(
    report: Report, shared: Sequence[int], fresh: Sequence[int], other: Mention
) -> bool:
    if (
        shared[-1] > fresh[0]
        or other.places[0] not in shared
        or other.places[-1] in shared
        or other.places[-1] > fresh[0]
    ):
        return False
    before = report.between(fresh[0] - 1)
    rules = report.vocabulary.rules
    return any(token in (",", *rules.conjunctions, *rules.disjunctions) for token in before)
