"""From a head's logits to scored codes with their reasons, whatever works the logits out."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.evaluation.counts import About, ScoredNote
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import Scorecard, View
from fedicd.filing.drafter import Drafter
from fedicd.filing.principal import Standing
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.icd.numbering import Numbered, Numbers
from fedicd.icd.pcs import PROCEDURES
from fedicd.models.heads.example import Ancestor, Example, Span
from fedicd.settings import Settings
from fedicd.text.wordings import Wording, Wordings

_LARGEST_LOGIT, _LEAST_SHARE = 1e4, 1e-15


class Scoring(ABC):
    """Of the labels of one system."""

    codes: Sequence[str]

    def __init__(self, settings: Settings, labels: LabelSet, catalogue: Catalogue) -> None:
        self.settings = settings
        self.labels = labels
        self.catalogue = catalogue
        self.system = settings.labels.label_system
        self.wordings = Wordings()

    @property
    @abstractmethod
    def cores(self) -> int:
        """On how many it can score notes, in copies of this process."""

    @abstractmethod
    def example(self, text: str) -> Example: ...

    @abstractmethod
    def head_logits(self, example: Example) -> NDArray[np.float32]: ...

    @abstractmethod
    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]: ...

    def ancestors(self, example: Example, chosen: Sequence[int]) -> list[list[Ancestor]]:
        return [[] for _ in chosen]

    @functools.cached_property
    def _numbers(self) -> Numbers:
        """For each of `codes`, or 0 until it is a candidate."""
        return np.zeros(len(self.codes), np.int32)

    def _candidates(self, example: Example) -> Numbered:
        new = example.candidates[self._numbers.take(example.candidates) == 0]
        numbered = self.system.numbered(self.codes[position] for position in new.tolist())
        self._numbers[new] = numbered.numbers
        return Numbered(numbered.numbering, self._numbers.take(example.candidates))

    def gold(self, note: Note) -> frozenset[str]:
        return self.system.all_at_level(note.codes or (), self.labels.level)

    def logits(self, example: Example) -> NDArray[np.float32]:
        """One note at a time, so that a note's scores do not depend on the notes beside it."""
        # Failing here would let a crafted model ask one site whether some note holds some word.
        logits = np.nan_to_num(self.head_logits(example), nan=-_LARGEST_LOGIT)
        return _softmax_logits(logits) if self.system.single else logits

    def scored(self, example: Example) -> tuple[Numbered, NDArray[np.float32]]:
        """The head's candidates, then any other code that the note has a taught wording of."""
        candidates, logits = self._candidates(example), self.logits(example)
        if not (worded := self.wordings.of(example.text)):
            return candidates, logits
        codes = candidates.names()
        codes += sorted(worded.keys() - set(codes))
        logits = np.pad(logits, (0, len(codes) - len(logits)), constant_values=-np.inf)
        for code, (score, _) in worded.items():
            row = codes.index(code)
            logits[row] = max(logits[row], math.log(score / (1 - score)))
        return self.system.numbered(codes), logits

    def reasons(
        self, example: Example, chosen: Mapping[int, str]
    ) -> list[tuple[list[Span], list[Ancestor]]]:
        """The evidence and the ancestors of some codes, by their rows among those scored."""
        worded = self.wordings.of(example.text)
        own = [row for row, code in chosen.items() if code not in worded]
        by_head = zip(self.evidence(example, own), self.ancestors(example, own), strict=True)
        return [(worded[c][1], []) if c in worded else next(by_head) for c in chosen.values()]

    def score(
        self, notes: Iterable[Note], read: Callable[[Note], tuple[Example, About]] | None = None
    ) -> Iterator[ScoredNote]:
        for note in notes:
            example, about = read(note) if read else (self.example(note.text), About.of(note))
            yield self.judged(note, about, *self.scored(example))

    def judged(
        self, note: Note, about: About, codes: Numbered | Sequence[str], logits: NDArray[np.float32]
    ) -> ScoredNote:
        scored = ScoredNote.of(note.subject, self.gold(note), codes, logits, self.system)
        return replace(scored, about=about)

    def scorecard(
        self,
        scored: Iterable[ScoredNote],
        decision: Decision,
        training: Collection[bytes] = (),
        groups: Collection[View] | None = None,
    ) -> Scorecard:
        decided = [note.decided(decision) for note in scored]
        labels = self.labels
        return Scorecard.of(decided, labels.codes, self.system, labels.level, training, groups)


class WholeModel(Scoring):
    """It scores the job's own labels itself, and has all else that a sheet needs."""

    procedures: Scoring | None

    @functools.cached_property
    def drafter(self) -> Drafter:
        return Drafter(self.catalogue, self.settings.labels.system)

    @abstractmethod
    def weigh(self, standings: Sequence[Standing]) -> list[float]:
        """Each code's claim to be the principal diagnosis."""

    def teach(self, wordings: Sequence[Wording]) -> None:
        self.wordings = Wordings(own for own in wordings if not own.procedure)
        if self.procedures:
            self.procedures.wordings = Wordings(own for own in wordings if own.procedure)


def procedure_catalogue(settings: Settings, catalogue: Catalogue) -> Catalogue:
    words = PROCEDURES.catalogue(
        settings.labels.system,
        catalogue.procedure_titles,
        catalogue.procedure_wordings,
        catalogue.note_languages,
    )
    return replace(words, languages=catalogue.languages)


def _softmax_logits(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Whose sigmoids are the softmax, so that a class is ranked and scored as a code is."""
    bounded = logits.astype(np.float64).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    shares = np.exp(bounded - bounded.max(initial=-_LARGEST_LOGIT))
    shares = (shares / shares.sum()).clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
    return np.log(shares / (1 - shares)).astype(np.float32)
