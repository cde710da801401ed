"""The notes on which one head trains and is validated."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note, SplitName, in_parts
from fedicd.evaluation.counts import About, ScoredNote
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import Lessons
from fedicd.models.pulse import Pulse
from fedicd.models.scorer import Scorer
from fedicd.models.shelf import Shelf
from fedicd.models.training.loop import Counts
from fedicd.models.workers import on_cores
from fedicd.settings import Settings

_PATIENTS_IN_A_PART = 12


@dataclass(frozen=True, repr=False)
class Taught:
    example: Example
    targets: NDArray[np.bool_]


class Course:
    def __init__(self, scorer: Scorer, shelf: Shelf) -> None:
        self.scorer = scorer
        self._shelf = scorer.own_head.shelf = shelf
        scorer.own_head.cores = scorer.hardware.cores
        self.lessons: Lessons | None = None
        self._held: list[Taught] = []
        self._validated: dict[str, tuple[Example, About]] = {}

    def read(self, notes: Sequence[Note], pulse: Pulse) -> list[tuple[Note, Taught]]:
        """Those that the common loop is to train on."""
        self.lessons = self.scorer.own_head.lessons(notes) if notes else None
        notes = self.lessons.notes if self.lessons else notes
        if notes and not self.scorer.head.reads_words:
            # What it keeps of a note in place of the states can depend on the titles.
            self.scorer.head.embed_titles(self.scorer.catalogue)
        self.scorer.own_head.expect(notes, pulse)
        examples = self._taught(notes, pulse)
        self._held = self._taught(self.lessons.held_notes if self.lessons else [], pulse)
        return list(zip(notes, examples, strict=True))

    def _taught(self, notes: Sequence[Note], pulse: Pulse) -> list[Taught]:
        head, taught = self.scorer.head, list[Taught]()

        def work(note: Note) -> Taught:
            example = head.training_example(note)
            return Taught(example, head.targets(example, self.scorer.gold(note)))

        for own in on_cores(work, notes, self._reading_cores):
            pulse("reading notes", len(taught), len(notes))
            taught.append(Taught(self._shelf.keep(own.example), own.targets))
            self._encode(taught[-1].example, again=True)
        return taught

    @property
    def _reading_cores(self) -> int:
        return self.scorer.hardware.cores if self.scorer.head.reads_apart else 1

    @torch.no_grad()
    def _encode(self, example: Example, *, again: bool) -> None:
        """Once for the whole job if it is read `again`, and here, where every thread can help."""
        head, encoder = self.scorer.head, self.scorer.encoder
        if encoder is None or encoder.tuned:
            return
        if not head.reads_words:
            # Such a head keeps what it needs from its first look at a note.
            head([example])
        elif again:
            encoder.keep(example.text)

    def lessons_given(
        self, settings: Settings, number: int, pulse: Pulse
    ) -> AbstractContextManager[None]:
        if not self.lessons:
            return nullcontext()
        examples = [(note.example, note.targets) for note in self._held]
        return self.lessons.given(examples, settings, number, pulse)

    def score(self, notes: Sequence[Note], split: SplitName, pulse: Pulse) -> Iterator[ScoredNote]:
        if split == "validation":
            self._keep_examples(notes, pulse)
        for done, scored in enumerate(self.scorer.score(notes, self._example)):
            pulse(f"scoring {split} notes", done, len(notes))
            yield scored

    def counted(
        self, notes: Sequence[Note], count: Callable[[Iterable[ScoredNote]], Counts], pulse: Pulse
    ) -> Counts:
        """Of validation notes. The counts of different patients must add up."""
        if (cores := self.scorer.cores) == 1:
            return count(self.score(notes, "validation", pulse))
        self._keep_examples(notes, pulse)
        parts, total = in_parts(notes, _PATIENTS_IN_A_PART), count([])
        counted = on_cores(lambda own: count(self.scorer.score(own, self._example)), parts, cores)
        for done, counts in enumerate(counted):
            pulse("scoring validation notes", done * len(notes) // len(parts), len(notes))
            total = total + counts
        return total

    def _keep_examples(self, notes: Sequence[Note], pulse: Pulse) -> None:
        new, head = [note for note in notes if note.id not in self._validated], self.scorer.head
        read = on_cores(
            lambda own: (head.example(own.text), About.of(own)), new, self._reading_cores
        )
        for done, (note, (example, about)) in enumerate(zip(new, read, strict=True)):
            pulse("scoring validation notes", done, len(new))
            self._encode(example, again=True)
            self._validated[note.id] = self._shelf.keep(example), about

    def _example(self, note: Note) -> tuple[Example, About]:
        if note.id in self._validated:
            return self._validated[note.id]
        example = self.scorer.head.example(note.text)
        self._encode(example, again=False)
        return example, About.of(note)
