"""Finding the wordings behind the codes that coders keep adding.

Counts move a model only slowly: a wording in five patients weighs little against a code's other
hundreds. So a wording that recurs where the model missed its code, and that seldom comes without
that code, is taught outright.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from fedicd.corpus.notes import Note
from fedicd.filing.sheet import Sheet
from fedicd.text.wordings import Wording, runs

# Patients in whom the model missed the code: with a coder's mark on the words, and without.
_FEWEST_MARKED, _FEWEST_UNMARKED = 2, 3
_LEAST_PRECISION = 0.8
# The model has weighed a wording that many of its own patients had.
_MOST_KNOWN_FOR_EACH = 2
# If more fit equally well, the notes are copies of each other, and nothing tells which one matters.
_MOST_TIED = 8

Pair = tuple[str, str]
"""A code, and some words."""


@dataclass(frozen=True, repr=False)
class Drafted:
    """A signed sheet, beside what the model drafts for its note."""

    note: Note
    sheet: Sheet

    @property
    def filed(self) -> set[str]:
        return {*(self.note.codes or ()), *(self.note.procedures or ())}

    @property
    def missed(self) -> set[str]:
        """Not those that the model found and a rule took off."""
        found = {own.code for own in self.sheet.entries} | {own.code for own in self.sheet.changes}
        return self.filed - found


@dataclass(frozen=True, repr=False)
class _Candidate:
    patients: set[str]
    """Those who have it, and in whom the model missed its code."""
    is_marked: bool
    known: int


def taught_wordings(
    drafts: Sequence[Drafted],
    known: Callable[[str], int | None],
    least_score: float,
) -> list[Wording]:
    """`known` says how many patients of the model had some words, or None if it kept no count."""
    marked, unmarked = _candidates(drafts)
    recurring = {pair: own for pair, own in unmarked.items() if len(own) >= _FEWEST_UNMARKED}
    recurring |= {pair: own for pair, own in marked.items() if len(own) >= _FEWEST_MARKED}
    having, right = _occurrences(drafts, recurring)
    by_code: dict[str, dict[str, _Candidate]] = defaultdict(dict)
    for (code, words), patients in recurring.items():
        if right[code, words] >= _LEAST_PRECISION * having[words]:
            count, is_marked = known(words), len(marked.get((code, words), ())) >= _FEWEST_MARKED
            if is_marked if count is None else count <= _MOST_KNOWN_FOR_EACH * right[code, words]:
                by_code[code][words] = _Candidate(patients, is_marked, count or 0)
    procedures = {code for own in drafts for code in own.note.procedures or ()}
    return [
        Wording(
            code=code,
            procedure=code in procedures,
            words=words,
            score=max(right[code, words] / (having[words] + 1), least_score),
        )
        for code in sorted(by_code)
        for words in _fewest(by_code[code])
    ]


def _candidates(
    drafts: Sequence[Drafted],
) -> tuple[dict[Pair, set[str]], dict[Pair, set[str]]]:
    """The patients in whom a coder marked the words for a missed code, and those who have them."""
    marked: dict[Pair, set[str]] = defaultdict(set)
    unmarked: dict[Pair, set[str]] = defaultdict(set)
    misses = {(code, own.note.subject) for own in drafts for code in own.missed}
    often = {code for code, n in Counter(code for code, _ in misses).items() if n >= _FEWEST_MARKED}
    for own in drafts:
        if not (missed := own.missed & often):
            continue
        found = [run for run in runs(own.note.text) if any(map(str.isalpha, run.words))]
        taken = {
            place
            for entry in own.sheet.entries
            if entry.code in own.filed
            for span in entry.evidence
            for place in range(span.start, span.end)
        }
        free = {run.words for run in found if taken.isdisjoint((run.start, run.end - 1))}
        for code in missed:
            spans = [span for m in own.note.evidence if m.code == code for span in m.spans]
            for start, end in spans:
                inside = [run for run in found if start <= run.start and run.end <= end]
                if whole := max(inside, key=lambda run: run.end - run.start, default=None):
                    marked[code, whole.words].add(own.note.subject)
                for run in inside:
                    unmarked[code, run.words].add(own.note.subject)
            for words in () if spans else free:
                unmarked[code, words].add(own.note.subject)
    return marked, unmarked


def _occurrences(
    drafts: Sequence[Drafted], pairs: Collection[Pair]
) -> tuple[Counter[str], Counter[Pair]]:
    """How many patients have the words, and how many of those have the code."""
    wanted = {words for _, words in pairs}
    having: set[tuple[str, str]] = set()
    right: set[tuple[Pair, str]] = set()
    for own in drafts if wanted else ():
        filed, subject = own.filed, own.note.subject
        for words in wanted.intersection(run.words for run in runs(own.note.text)):
            having.add((words, subject))
            right.update(((code, words), subject) for code in filed if (code, words) in pairs)
    return Counter(words for words, _ in having), Counter(pair for pair, _ in right)


def _fewest(candidates: dict[str, _Candidate]) -> Iterator[str]:
    """That explain the misses. Among equals the marked win, then the least known, the shortest."""
    explained: set[str] = set()
    while candidates:
        left = {words: len(own.patients - explained) for words, own in candidates.items()}
        if (most := max(left.values())) < _FEWEST_MARKED:
            return
        patients = candidates[min(words for words in left if left[words] == most)].patients
        merits = {
            w: (own.is_marked, -own.known)
            for w, own in candidates.items()
            if own.patients == patients
        }
        best = max(merits.values())
        tied = {words for words, merit in merits.items() if merit == best}
        shortest = [own for own in tied if not any(f" {o} " in f" {own} " for o in tied - {own})]
        yield from sorted(shortest) if len(shortest) <= _MOST_TIED else ()
        explained |= patients
        candidates = {words: own for words, own in candidates.items() if words not in merits}
