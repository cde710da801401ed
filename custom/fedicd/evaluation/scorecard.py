"""The final scores, from every side: by row and by text, by level, and by group of notes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from fedicd.corpus.notes import in_parts
from fedicd.evaluation.counts import CodeCounts, GridCounts, ScoredNote, count_codes, count_grid
from fedicd.evaluation.ranking import DECIDED
from fedicd.evaluation.scores import (
    CodeRow,
    Scores,
    code_rows,
    final_scores,
    overall_scores,
    rounded,
)
from fedicd.icd.label_system import LabelSystem

Kind = Literal[
    "per_row", "per_text", "alone", "levels", "services", "periods", "sites",
    "sheet", "principal", "procedures",
]  # fmt: skip
View = tuple[Kind, str]
"""A way to look at the notes. Only levels, services, periods and sites have names."""

PER_ROW: View = ("per_row", "")
PER_TEXT: View = ("per_text", "")
ALONE: View = ("alone", "")
GROUP_KINDS: tuple[Kind, ...] = ("services", "periods")
REST = "(other)"
_PATIENTS_AT_ONCE = 500


@dataclass(frozen=True)
class Part:
    """Overall scores only."""

    kind: Kind
    name: str
    notes: int
    patients: int
    scores: Scores


@dataclass(frozen=True)
class Duplicates:
    rows: int
    texts: int
    conflicting: int
    """Texts whose rows differ in their codes. The scores by text leave them out."""
    rows_in_training: int
    texts_in_training: int


@dataclass(frozen=True)
class Tally:
    """The counts of one view."""

    grid: GridCounts
    codes: CodeCounts
    by_code: bool = True
    """Whether codes were counted. Without that there are no means over codes."""

    @classmethod
    def of(cls, notes: Sequence[ScoredNote], label_set: Collection[str]) -> Self:
        return cls(count_grid(notes, label_set), count_codes(notes, DECIDED))

    def part(self, view: View) -> Part:
        scores = (
            final_scores(self.grid, code_rows(self.codes), DECIDED)
            if self.by_code
            else overall_scores(self.grid, DECIDED)
        )
        unfit = ["threshold", *(["loss"] if view[0] == "levels" else [])]
        kept = {name: score for name, score in scores.items() if name not in unfit}
        return Part(*view, self.grid["notes"], self.grid["patients"], rounded(kept))


def _at_level(notes: Sequence[ScoredNote], level: str, label_set: Collection[str]) -> Tally:
    """Some patients at a time, since a second ranking of each note would fill the memory."""
    total = Tally.of([], label_set)
    for some in in_parts(notes, _PATIENTS_AT_ONCE):
        part = Tally.of([note.at_level(level) for note in some], label_set)
        total = Tally(GridCounts(total.grid.vector + part.grid.vector), total.codes + part.codes)
    return total


def distinct_texts(
    notes: Sequence[ScoredNote], training: Collection[bytes]
) -> tuple[list[ScoredNote], Duplicates]:
    """The first note of each text whose notes agree."""
    groups: dict[bytes, list[ScoredNote]] = defaultdict(list)
    for note in notes:
        groups[note.about.text].append(note)
    agreeing = [same[0] for same in groups.values() if len({note.gold for note in same}) == 1]
    seen = [len(same) for text, same in groups.items() if text in training]
    counts = Duplicates(len(notes), len(groups), len(groups) - len(agreeing), sum(seen), len(seen))
    return agreeing, counts


def patients_by_text(notes: Sequence[ScoredNote]) -> tuple[int, int]:
    """Those with a note that the scores by text count, and those with one that they leave out."""
    distinct, _ = distinct_texts(notes, ())
    kept = set(map(id, distinct))
    left_out = {note.subject for note in notes if id(note) not in kept}
    return len({note.subject for note in distinct}), len(left_out)


def groups_in(notes: Iterable[ScoredNote]) -> Counter[View]:
    """The patients of each service and period."""
    holders = {(group, note.subject) for note in notes for group in note.about.groups()}
    return Counter(group for group, _ in holders)  # type: ignore[misc]


@dataclass
class Scorecard:
    """Additive across sites, as long as they use the same groups."""

    tallies: dict[View, Tally] = field(default_factory=dict)
    duplicates: Duplicates = field(default_factory=lambda: Duplicates(0, 0, 0, 0, 0))

    @classmethod
    def of(
        cls,
        notes: Sequence[ScoredNote],
        label_set: Collection[str],
        system: LabelSystem,
        level: str,
        training: Collection[bytes] = (),
        groups: Collection[View] | None = None,
    ) -> Self:
        """`notes` are decided. Without `groups`, all that occur count."""
        distinct, duplicates = distinct_texts(notes, training)
        tallies = dict.fromkeys([PER_ROW, PER_TEXT], Tally.of(notes, label_set))
        if len(distinct) < len(notes):
            tallies[PER_TEXT] = Tally.of(distinct, label_set)
        for above in system.levels_above(level):
            raised = system.all_at_level(label_set, above)
            tallies["levels", above] = _at_level(notes, above, raised)
        return cls(tallies, duplicates).with_groups(notes, label_set, groups)

    def with_groups(
        self,
        notes: Sequence[ScoredNote],
        label_set: Collection[str],
        groups: Collection[View] | None,
    ) -> Self:
        """A new card. This one is of the same notes, and has no groups."""
        members: dict[View, list[ScoredNote]] = {
            group: [] for group in sorted(groups_in(notes) if groups is None else groups)
        }
        for kind in sorted({kind for kind, _ in members}):
            members[kind, REST] = []
            for note in notes:
                group = (kind, dict(note.about.groups()).get(kind, REST))
                members[group if group in members else (kind, REST)].append(note)
        tallies = {group: Tally.of(own, label_set) for group, own in members.items()}
        return type(self)(self.tallies | tallies, self.duplicates)

    def scores(self, threshold: float) -> Scores:
        return self.tallies[PER_ROW].part(PER_ROW).scores | {"threshold": threshold}

    def rows(self) -> list[CodeRow]:
        return code_rows(self.tallies[PER_ROW].codes)

    def parts(self) -> list[Part]:
        others = ((view, tally) for view, tally in self.tallies.items() if view != PER_ROW)
        return [tally.part(view) for view, tally in others if tally.grid["notes"]]


def sections(parts: Iterable[Part], duplicates: Duplicates | None) -> Mapping[str, Any]:
    """As they stand in JSON."""
    found: dict[str, Any] = {"duplicates": asdict(duplicates)} if duplicates else {}
    for part in parts:
        entry = {"notes": part.notes, "patients": part.patients, **part.scores}
        if part.name:
            found.setdefault(part.kind, {})[part.name] = entry
        else:
            found[part.kind] = entry
    return found
