"""A site's round of training for the learned channel.

The pair weights learn from most patients. The fusion learns from the others, on whom the weights
score as they will on a new patient.
"""

import contextlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.digest import digest
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import Head, Lessons
from fedicd.models.heads.mention.descent import Descent, Lesson, draw_towards, keep_within
from fedicd.models.heads.mention.fusion import Judged, fit_fusion, stiffness_for
from fedicd.models.heads.mention.learned import LearnedChannel
from fedicd.models.heads.mention.matcher import Matcher
from fedicd.models.heads.mention.pair_weights import Bag, Floats
from fedicd.models.heads.mention.runs import Places, find
from fedicd.models.heads.mention.site_phrases import Counted, SitePhrases
from fedicd.models.pulse import Pulse
from fedicd.models.workers import on_cores
from fedicd.settings import Settings

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 300
# The fusion trusts the ranker too far on patients that it trained on, but a small site needs all.
_FEWEST_SPARED = 50
# The ranker has nothing of its own for any code, so more notes teach it little.
_ENOUGH_FOR_THE_RANKER = 1200
# An encoder's queries are each a code's own, so they get as many notes as the default cache holds
# the states of, for the shared model and the site's own, beside a large site's validation notes.
_MOST_LETTERS_ENCODED = 50_000_000
MOST_IN_A_ROUND = 30_000
_RATE, _RATE_NOTES, _FASTEST = 0.4, 4000, 0.7
_SVM_C = 10.0
# Well within the secure sum's default range.
_FURTHEST_MOVE = np.float32(4)
_STIFFER_WHEN_ADAPTING = 30
_SECONDS_BETWEEN_PULSES = 0.1

Progress = tuple[int, int]
"""How many notes are done, and of how many."""


class PairLessons(Lessons):
    def __init__(
        self,
        head: Head,
        channel: LearnedChannel,
        labels: LabelSet,
        counted: tuple[SitePhrases, Matcher],
        notes: Sequence[Note],
        *,
        samples: bool,
    ) -> None:
        """`counted` are the site's own phrases, and what has the pooled table."""
        self._head, self._channel = head, channel
        site, self._matcher = counted
        table = self._matcher.phrases
        by_patient = defaultdict(list)
        for note in notes:
            by_patient[note.subject].append(note)
        # By hash, so that a patient keeps their part from job to job, and in the site's own model.
        patients = sorted(by_patient, key=digest)
        held = min(int(_HELD_OUT_SHARE * len(patients)), _MOST_HELD_OUT)
        self.held_notes = [note for patient in patients[:held] for note in by_patient[patient]]
        spared = held if held >= _FEWEST_SPARED else 0
        ordered = [note for patient in patients[spared:] for note in by_patient[patient]]
        letters = max(sum(len(note.text) for note in notes), 1)
        fitting = 0 if samples else _MOST_LETTERS_ENCODED * len(notes) // letters
        self.most_notes = max(_ENOUGH_FOR_THE_RANKER, fitting)
        self.notes = ordered[: self.most_notes]

        pairs, rows = channel.index, {code: row for row, code in enumerate(labels.supported)}

        def held_out(patient: str) -> list[tuple[Bag, Places]]:
            own = site.own_share(patient).phrases
            gone = own.keys[(own.counts > 0) & (own.counts >= table.lookup(own.keys))]
            without, _ = find(gone, pairs.keys)
            return [(pairs.bag(n.short, n.repeats), without) for n in site.notes_of(patient)]

        def lesson(note: Counted) -> Lesson:
            codes = np.array([rows[code] for code in note.codes], np.intp)
            return Lesson(pairs.bag(note.short, note.repeats), codes)

        self._held = [n for own in on_cores(held_out, patients[:held], head.cores) for n in own]
        holders = Counter(
            code for p in patients[held:] for code in {c for n in site.notes_of(p) for c in n.codes}
        )
        # The floor is each site's own. If one patient here had a code, the weights that rose would
        # list that patient's words.
        may_rise = np.array([holders[code] >= labels.floor for code in labels.supported], bool)
        may_move = site.trainable.lookup(pairs.phrases) > 0
        learning = [note for patient in patients[held:] for note in site.notes_of(patient)]
        lessons = map(head.shelf.keep, on_cores(lesson, learning, head.cores))
        self._descent = Descent(pairs, lessons, may_move, may_rise)
        self._share = min(1.0, holders.total() / max(sum(labels.patients.values()), 1))
        self._anchors = np.zeros(len(pairs.keys), np.float32), np.zeros_like(self._fusion)
        self._stiffness = stiffness_for(max(held, 1))
        self._adapts = False

    @property
    def _fusion(self) -> Floats:
        return self._channel.arrays()[2]

    def stay_near(self) -> None:
        self._anchors = self._channel.arrays()[0].copy(), self._fusion.copy()
        self._share, self._stiffness = 1.0, _STIFFER_WHEN_ADAPTING * self._stiffness
        self._adapts = True

    @contextlib.contextmanager
    def given(
        self,
        examples: Sequence[tuple[Example, NDArray[np.bool_]]],
        settings: Settings,
        number: int,
        pulse: Pulse,
    ) -> Iterator[None]:
        trained = self._channel.arrays()
        before = [array.copy() for array in trained]
        # Nothing trains on the fusion, and an own model is scored only when it is finished.
        fuses = self._held and (number == settings.rounds or not self._adapts)
        steps, logits = self._descend(settings, number), list[Floats]()
        with _meanwhile(steps) if self._head.cores > 1 else contextlib.nullcontext(steps) as rest:
            yield
            for example, _ in examples if fuses else ():
                pulse("training the weights' fusion", len(logits), len(examples))
                logits.append(self._head.logits(example))
            for done, total in rest:
                pulse("training phrase weights", done, total)
        if fuses:
            self._fuse(examples, logits)
        for array, start in zip(trained, before, strict=True):
            keep_within(array, start, _FURTHEST_MOVE)

    def _descend(self, settings: Settings, number: int) -> Iterator[Progress]:
        if not (size := self._descent.size):
            return
        weights, bias, _ = self._channel.arrays()
        random = np.random.RandomState([settings.seed, number, 2])
        most = settings.local_steps * settings.batch_size if settings.local_steps else np.inf
        asked = min(settings.local_epochs * size, most)
        seen = int(min(asked, MOST_IN_A_ROUND))
        order = np.concatenate([random.permutation(size) for _ in range(0, seen, size)])[:seen]
        # Many notes get there in small steps, and their average over sites is then less noisy.
        # A round that is cut short takes longer steps, to get as far.
        rate = min(_FASTEST, _RATE * (_RATE_NOTES / size) ** 0.5 * asked / seen)
        rate *= 1 - (number - 1) / settings.rounds
        for done in self._descent.steps(order, rate, weights, bias):
            yield done, seen
        # This site's part of the SVM's penalty.
        decay = 1 - np.exp(-rate * self._share * seen / size / (2 * _SVM_C))
        draw_towards(weights, self._anchors[0], np.float32(decay))

    def _fuse(
        self, examples: Sequence[tuple[Example, NDArray[np.bool_]]], ranked: Sequence[Floats]
    ) -> None:
        weights, bias, _ = self._channel.arrays()
        judged: list[Judged] = []
        for (example, targets), logits, (bag, without) in zip(
            examples, ranked, self._held, strict=True
        ):
            kept, weights[without] = weights[without], 0
            scores = self._channel.index.scores(bag, weights, bias)
            weights[without] = kept
            judged.append((*self._matcher.fusion_inputs(example, logits, scores), targets))
        # A ranker that has diverged is refused by the sum, with a message that says so.
        if all(np.isfinite(logits).all() for _, logits, _ in judged):
            cores = self._head.cores
            self._fusion[:] = fit_fusion(judged, self._anchors[1], self._stiffness, cores)


@contextlib.contextmanager
def _meanwhile(steps: Iterator[Progress]) -> Iterator[Iterator[Progress]]:
    """Takes them on another thread, until the caller leaves. What it gives waits for their end."""
    stopped, latest = threading.Event(), (0, 0)

    def take_all() -> None:
        nonlocal latest
        for latest in steps:  # noqa: B007
            if stopped.is_set():
                return

    def follow() -> Iterator[Progress]:
        while wait([running], _SECONDS_BETWEEN_PULSES).not_done:
            yield latest
        running.result()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(take_all)
        try:
            yield follow()
        finally:
            stopped.set()
