"""The notes on which one head trains and is validated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note, SplitName
from fedicd.evaluation.counts import About, ScoredNote
from fedicd.models.hardware import one_thread
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import Lessons
from fedicd.models.scorer import Scorer
from fedicd.models.shelf import Shelf
from fedicd.models.training.loop import Pulse
from fedicd.settings import Settings


@dataclass(frozen=True, repr=False)
class Taught:
    example: Example
    targets: NDArray[np.bool_]


class Course:
    def __init__(self, scorer: Scorer, shelf: Shelf) -> None:
        self.scorer = scorer
        self._shelf = scorer.own_head.shelf = shelf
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
        examples = self._taught(notes, pulse)
        self._held = self._taught(self.lessons.held_notes if self.lessons else [], pulse)
        return list(zip(notes, examples, strict=True))

    def _taught(self, notes: Sequence[Note], pulse: Pulse) -> list[Taught]:
        head, taught = self.scorer.head, []
        for done, note in enumerate(notes):
            pulse("reading notes", done, len(notes))
            example = self._shelf.keep(head.training_example(note))
            taught.append(Taught(example, head.targets(example, self.scorer.gold(note))))
            self._encode(example, again=True)
        return taught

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

    def give_lessons(self, settings: Settings, number: int, pulse: Pulse) -> None:
        if self.lessons:
            examples = [(note.example, note.targets) for note in self._held]
            with one_thread(self.scorer.light):
                self.lessons.give(examples, settings, number, pulse)

    def score(self, notes: Sequence[Note], split: SplitName, pulse: Pulse) -> Iterator[ScoredNote]:
        def read(note: Note) -> tuple[Example, About]:
            if note.id in self._validated:
                return self._validated[note.id]
            example, about = self.scorer.head.example(note.text), About.of(note)
            self._encode(example, again=split == "validation")
            if split == "validation":
                self._validated[note.id] = self._shelf.keep(example), about
            return example, about

        for done, scored in enumerate(self.scorer.score(notes, read)):
            pulse(f"scoring {split} notes", done, len(notes))
            yield scored
