"""The words for codes, and where a note has all the words of one close together.

The head scores what this consortium's coders would assign, which may be nothing for a code that
they never met. A sheet must also have what a report plainly states.
"""

import functools
import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    """A line for each word, with the terms whose rarest it is, numbered, by their next rarest."""
    uses = Counter(word for term in terms for word in term.spellings)
    lines: dict[str, dict[str, list[tuple[object, ...]]]] = defaultdict(lambda: defaultdict(list))
    held = Counter[str]()
    for term in terms:
        words = sorted(term.spellings, key=uses.__getitem__)[:2]
        held[words[0]] += 1
        if held[words[0]] <= _MOST_WITH_A_WORD:
            lines[words[0]][words[-1]].append((held[words[0]], *term))
    return "\n".join(map(json.dumps, [list(lines), *lines.values()])).encode()


_Row = tuple[int, str, Source, str, bool, Sequence[str]]
"""A term's number, and then its fields."""


class TermIndex:
    """It unpacks a word's terms when a note first has that word. Most are never needed."""

    def __init__(self, packed: bytes) -> None:
        words, *lines = packed.split(b"\n")
        self._lines = dict(zip(json.loads(words), lines, strict=True))
        self._by_rarest_word = Memo(self._unpacked)

    def _unpacked(self, word: str) -> tuple[frozenset[str], dict[str, list[_Row]]]:
        by_second = json.loads(self._lines[word].decode())
        return frozenset(by_second), by_second

    def mentions(self, report: Report) -> Iterator[Mention]:
        if not self._lines:
            return
        forms, by_rarest_word = report.forms, self._by_rarest_word
        for said in report.statements:
            places: dict[str, list[int]] = {}
            for place in said.words:
                for meaning in forms[place].meanings:
                    if meaning in places:
                        places[meaning].append(place)
                    else:
                        places[meaning] = [place]
            meant = set(places)
            for meaning in filter(self._lines.__contains__, places):
                seconds, by_second = by_rarest_word[meaning]
                if seconds.isdisjoint(meant):
                    continue
                rows = []
                for second in seconds & meant:
                    for row in by_second[second]:
                        if meant.issuperset(row[-1]):
                            rows.append(row)
                rows.sort()
                for row in rows:
                    for anchor in places[meaning]:
                        if mention := _near(report, row, places, anchor):
                            yield mention


def index_of(language: str, texts: Mapping[Source, Texts]) -> TermIndex:
    return TermIndex(_pack(json.dumps([language, texts]).encode()))


@cached_on_disk
def _pack(given: bytes) -> bytes:
    language, texts = json.loads(given)
    return _packed([term for source in texts for term in _spelt(language, source, texts[source])])


def _near(
    report: Report, row: _Row, places: Mapping[str, list[int]], anchor: int
) -> Mention | None:
    _, code, source, alone, is_list, spellings = row
    if len(spellings) == 1:
        return _of_one_word(report, code, source, alone, spellings[0], anchor)
    chosen = []
    for spelling in spellings:
        own = places[spelling]
        chosen.append(own[0] if len(own) == 1 else _nearest(own, anchor))
    order = sorted(set(chosen))
    first, last = order[0], order[-1]
    gaps = last - first + 1 - len(order)
    if gaps > _MOST_GAPS:
        return None
    quality, rules = _TRUST[source], report.vocabulary.rules
    for spelling, place in zip(spellings, chosen, strict=True):
        forms = report.forms[place]
        if spelling == forms.spelling:
            quality += len(forms.expansion) or 1
            if alone and not _is_written(alone, report.written[place]):
                return None
            continue
        if spelling in forms.expansion and forms.expansion[0] in spellings:
            quality += 1
        elif source == "drug" or forms.expansion:
            return None
        else:
            quality += _SYNONYM
        if alone.isupper() and not _is_written(alone, report.written[place]):
            return None
    between = report.tokens(first, last)
    commas = between.count(",") + between.count(":")
    negates, denied, sizes = False, 0, 0
    for place in order:
        negates |= report.written[place].lower() in rules.simple_denials
        denied += report.cues[place] == "denied"
        sizes += len(report.forms[place].expansion) + 1
    # "Neumonía sin derrame" is not "neumonía con derrame", and "sin" itself is never denied.
    if commas > 1 or (0 < denied < len(order)) != negates or len(spellings) > sizes:
        return None
    quality += _IN_ORDER * (len(order) > 1 and order == list(dict.fromkeys(chosen))) - _GAP * gaps
    if gaps and report.forms[last].side and has_any(between, rules.turns):
        return None
    apart = commas or (not is_list and has_any(between, rules.conjunctions))
    if apart and source == "english":
        return None
    return Mention(code, tuple(order), _ACROSS_A_LIST if apart else quality, source)


def _of_one_word(
    report: Report, code: str, source: Source, alone: str, spelling: str, place: int
) -> Mention | None:
    """A synonym is not enough for it."""
    forms, written, own = report.forms[place], report.written[place], report.vocabulary
    if spelling == forms.spelling:
        worth, is_compared = len(forms.expansion) or 1, bool(alone)
    # "ERC" is an "enfermedad renal", and is not the "renal" of "hipertensión renal".
    elif forms.expansion and spelling == forms.expansion[0]:
        worth, is_compared = 1, alone.isupper()
    else:
        return None
    if (
        (is_compared and not _is_written(alone, written))
        or plain(written) in own.never_alone
        or written.lower() in own.rules.simple_denials
    ):
        return None
    return Mention(code, (place,), _TRUST[source] + worth, source)


def _is_written(alone: str, written: str) -> bool:
    return alone == written or alone == _bare(written)


def _nearest(places: Sequence[int], anchor: int) -> int:
    """Of two as near, the earlier."""
    later = bisect_left(places, anchor)
    if later == len(places) or (later and anchor - places[later - 1] <= places[later] - anchor):
        return places[later - 1]
    return places[later]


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
        fresh = mention.places
        if not owners.keys().isdisjoint(fresh):
            shared = [place for place in fresh if place in owners]
            fresh = fresh[len(shared) :]
            # A drug that combines two has a code for each.
            twin = owners[shared[0]]
            both = mention.source == twin.source == "drug" and mention.places == twin.places
            if not (both or _continues_a_list(report, shared, fresh, twin)):
                continue
        kept.append(mention)
        for place in fresh:
            owners[place] = mention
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
    before = report.between(fresh[0] - 1)
    rules = report.vocabulary.rules
    return any(token in (",", *rules.conjunctions, *rules.disjunctions) for token in before)
