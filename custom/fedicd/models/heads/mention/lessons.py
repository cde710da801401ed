"""A site's round of training for the learned channel.

The pair weights learn from most patients, by gradient descent on the squared hinge loss of an SVM.
The fusion learns from the others, on whom the weights score as they will on a new patient.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.compiled import compiled
from fedicd.corpus.notes import Note
from fedicd.digest import digest
from fedicd.icd.labels import LabelSet
from fedicd.lanes import LANES
from fedicd.models.heads.example import Example
from fedicd.models.heads.head import Head, Lessons
from fedicd.models.heads.mention.fusion import fit_fusion, stiffness_for
from fedicd.models.heads.mention.learned import LearnedChannel
from fedicd.models.heads.mention.matcher import Matcher
from fedicd.models.heads.mention.pair_weights import Bag, Floats
from fedicd.models.heads.mention.runs import Places, find
from fedicd.models.heads.mention.site_phrases import SitePhrases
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
_RATE, _RATE_NOTES, _FASTEST, _BIAS_RATE = 0.4, 4000, 0.7, 0.02
_SVM_C = 10.0
# Well within the secure sum's default range.
_FURTHEST_MOVE = 4.0
_STIFFER_WHEN_ADAPTING = 30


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
        self._held: list[tuple[Bag, Places]] = []
        for patient in patients[:held]:
            own = site.own_share(patient).phrases
            gone = own.keys[(own.counts > 0) & (own.counts >= table.lookup(own.keys))]
            without, _ = find(gone, pairs.keys)
            self._held += [(pairs.bag(n.short, n.repeats), without) for n in site.notes_of(patient)]
        learning = [note for patient in patients[held:] for note in site.notes_of(patient)]
        self._bags = [head.shelf.keep(pairs.bag(note.short, note.repeats)) for note in learning]
        self._codes = [[rows[code] for code in note.codes] for note in learning]
        holders = Counter(
            code for p in patients[held:] for code in {c for n in site.notes_of(p) for c in n.codes}
        )
        # The floor is each site's own. If one patient here had a code, the weights that rose would
        # list that patient's words.
        self._may_rise = np.array(
            [holders[code] >= labels.floor for code in labels.supported], bool
        )
        self._may_move = site.trainable.lookup(pairs.phrases) > 0
        self._share = min(1.0, holders.total() / max(sum(labels.patients.values()), 1))
        self._anchors = np.zeros(len(pairs.keys), np.float32), np.zeros_like(self._fusion)
        self._stiffness = stiffness_for(max(held, 1))

    @property
    def _fusion(self) -> Floats:
        return self._channel.arrays()[2]

    def stay_near(self) -> None:
        self._anchors = self._channel.arrays()[0].copy(), self._fusion.copy()
        self._share, self._stiffness = 1.0, _STIFFER_WHEN_ADAPTING * self._stiffness

    def give(
        self,
        examples: Sequence[tuple[Example, NDArray[np.bool_]]],
        settings: Settings,
        number: int,
        pulse: Callable[[str, int, int], None],
    ) -> None:
        trained = self._channel.arrays()
        before = [array.copy() for array in trained]
        if self._bags:
            self._descend(settings, number, pulse)
        if self._held:
            self._fuse(examples, pulse)
        for array, start in zip(trained, before, strict=True):
            array.clip(start - _FURTHEST_MOVE, start + _FURTHEST_MOVE, out=array)

    def _descend(
        self, settings: Settings, number: int, pulse: Callable[[str, int, int], None]
    ) -> None:
        pairs, size = self._channel.index, len(self._bags)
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
        for start in range(0, seen, LANES):
            pulse("training phrase weights", start, seen)
            notes = order[start : start + LANES].tolist()
            batch = pairs.batch([self._bags[note] for note in notes])
            errors = pairs.batch_scores(batch, weights, bias)
            has_code = np.zeros(errors.shape, bool)
            for lane, note in enumerate(notes):
                has_code[self._codes[note], lane] = True
            _hinge(errors, has_code, len(notes), rate, self._may_rise, bias)
            pairs.step(batch, weights, errors, self._may_move)
        # This site's part of the SVM's penalty.
        decay = 1 - np.exp(-rate * self._share * seen / size / (2 * _SVM_C))
        weights -= np.float32(decay) * (weights - self._anchors[0])

    @torch.no_grad()
    def _fuse(
        self,
        examples: Sequence[tuple[Example, NDArray[np.bool_]]],
        pulse: Callable[[str, int, int], None],
    ) -> None:
        weights, bias, _ = self._channel.arrays()
        rows: list[tuple[Floats, Floats, NDArray[np.bool_]]] = []
        for (example, targets), (bag, without) in zip(examples, self._held, strict=True):
            pulse("weighing phrase weights", len(rows), len(self._held))
            logits = self._head([example])[0].cpu().numpy()
            kept, weights[without] = weights[without], 0
            scores = self._channel.index.scores(bag, weights, bias)
            weights[without] = kept
            rows.append((*self._matcher.fusion_inputs(example, logits, scores), targets))
        found, logits, targets = map(np.concatenate, zip(*rows, strict=True))
        # A ranker that has diverged is refused by the sum, with a message that says so.
        if np.isfinite(logits).all():
            self._fusion[:] = fit_fusion(found, logits, targets, self._anchors[1], self._stiffness)


@compiled
def _hinge(
    scores: Floats,
    has_code: NDArray[np.bool_],
    notes: int,
    rate: float,
    may_rise: NDArray[np.bool_],
    bias: Floats,
) -> None:
    """Turns the scores of the first `notes` lanes into steps, and moves each code's bias."""
    for code in range(len(bias)):
        moved = 0.0
        for lane in range(notes):
            sign = 1.0 if has_code[code, lane] else -1.0
            shortfall = 1 - sign * scores[code, lane]
            # A crafted model's sum may be no number on just the notes that hold some word.
            error = rate * sign * (min(shortfall, 2.0) if shortfall > 0 else 0.0)
            scores[code, lane] = error if sign < 0 or may_rise[code] else 0.0
            moved += error
        scores[code, notes:] = 0
        bias[code] += _BIAS_RATE * moved
