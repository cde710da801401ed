"""A site's steps under differential privacy: all that it releases is public, or noised and charged.

Public are the job, its label list, and how many patients each split has.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SPLITS
from fedicd.dp.guarantee import Unit, guarantee_of
from fedicd.dp.renyi import ORDERS
from fedicd.evaluation import private
from fedicd.evaluation.counts import UNIT
from fedicd.evaluation.ranking import DECIDED
from fedicd.evaluation.scores import Scores, rounded
from fedicd.icd.codes import all_at_level
from fedicd.icd.labels import LabelSet
from fedicd.job import listed_labels
from fedicd.models.training.dp_sgd import PrivateGradients
from fedicd.models.training.loop import train_round
from fedicd.models.training.noise import SecretRandom
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Done, FinalScores, Reply
from fedicd.protocol.tasks import Contribute
from fedicd.site.coding_steps import CodingSteps
from fedicd.site.pretraining_steps import PretrainingSteps
from fedicd.site.steps import BlindStep, Steps, Totals, empty_sum


class PrivateSteps(Steps):
    def _census(self, task: Contribute) -> BlindStep:
        patients = super()._census(task)
        counts = patients.counts
        # A sum cannot find the largest ε, so each site states its costs in a row of its own.
        sites = sorted(self.sites)
        costs = np.zeros((len(sites), 3 + len(SPLITS) * len(ORDERS)))
        curves = np.concatenate([self._spending.curves[split] for split in SPLITS])
        validation = self._spending.plan[0].get("validation")
        noise = validation.mechanism.noise if validation else 0
        by_note = self._job.unit == "note"
        costs[sites.index(self._name)] = [self._policy.dp.delta, by_note, noise, *curves]

        def conclude(totals: Totals) -> Reply:
            census = patients.conclude(totals[: len(counts)])
            pooled = totals[len(counts) :].view(np.float64).reshape(costs.shape)
            unit: Unit = "note" if pooled[:, 1].any() else "patient"
            self._validation_noise = math.hypot(*pooled[:, 2])
            self._guarantee = guarantee_of(
                self._job.start.run,
                pooled[:, 3:].reshape(-1, len(ORDERS)),
                float(pooled[:, 0].max()),
                unit,
                self._job.ancestors(),
            )
            if self._regrouped:
                self._guarantee = self._guarantee.joined(self._regrouped.privacy)
            return census.model_copy(update={"privacy": self._guarantee})

        return BlindStep(np.append(counts, costs.view(np.int64)), conclude)

    def _train_round(self, number: int) -> None:
        use = self._spending.plan[0]["train"]
        self._owed = "train", f"update {number}"
        gradients = PrivateGradients(
            self._objective, use.mechanism, self.settings.dp.clip, len(use.subjects)
        )
        train_round(self._objective, self.settings, number, self._pulse, gradients)

    def _noised(self, sums: Totals, split: SplitName, task: Contribute) -> Totals:
        """Each site adds all the noise that its own patients need, and relies on no other's."""
        use = self._spending.plan[0].get(split)
        if use is None:
            return np.zeros_like(sums)
        self._owed = split, f"{task.purpose} {task.round}"
        noise = SecretRandom().normal(len(sums)).numpy() * use.mechanism.noise * UNIT
        return sums + noise.round().astype(np.int64)

    def _validation(self, task: Contribute) -> BlindStep:
        if task.round in self.settings.evaluated_rounds:
            return self._noised_validation(task)

        def conclude() -> Reply:
            self._after_validation(task.round)
            return Done()

        return empty_sum(conclude)

    def _noised_validation(self, task: Contribute) -> BlindStep:
        raise NotImplementedError


class PrivateCodingSteps(PrivateSteps, CodingSteps):
    def _begin_labels(self) -> None:
        """There is nothing to count: the label set is the job's list, or the whole catalogue."""

    def _labels(self, _: Contribute) -> BlindStep:
        def conclude() -> Reply:
            listed = listed_labels(self.settings, self._job.start.label_list)
            level = self.settings.labels.level
            codes = sorted(all_at_level(listed or (), level))
            if not codes and (listed is not None or self.settings.head != "mention"):
                raise Refused("empty_label_set")
            floor = self._population.floor
            labels = LabelSet(level, codes, {}, floor, closed=bool(codes), private=True)
            return self._take_labels(labels)

        return empty_sum(conclude)

    def _scores(self, totals: Totals, thresholds: Sequence[float], split: SplitName) -> Scores:
        patients = self._population.patients[split]
        return rounded(private.coding_scores(totals, thresholds, patients, self._validation_noise))

    def _noised_validation(self, task: Contribute) -> BlindStep:
        thresholds = [DECIDED] if self._objective.model.single else private.COARSE_THRESHOLDS

        def conclude(totals: Totals) -> Reply:
            scores = self._scores(totals, thresholds, "validation")
            return self._release_scores(task.round, scores)

        sums = private.coding_sums(self._scored("validation"), thresholds)
        return BlindStep(self._noised(sums, "validation", task), conclude)

    def _final(self, task: Contribute) -> BlindStep:
        closing, split = self._begin_closing(task), self._population.final_split

        def release(scores: Scores) -> Reply:
            final = FinalScores(
                split=split, scores=scores, rows=[], classes=self._job.labels.classes
            )
            self._keep_result(final, closing)
            return final

        if split == "validation":
            return empty_sum(lambda: release(task.scores or {}))
        only = [closing.decision.threshold]
        scored = [note.decided(closing.decision) for note in closing.scored]
        sums = self._noised(private.coding_sums(scored, only), split, task)
        return BlindStep(sums, lambda totals: release(self._scores(totals, only, split)))


class PrivatePretrainingSteps(PrivateSteps, PretrainingSteps):
    def _noised_validation(self, task: Contribute) -> BlindStep:
        def conclude(totals: Totals) -> Reply:
            loss = private.token_loss(totals, self._population.patients["validation"])
            return self._release_scores(task.round, {"loss": loss})

        losses = self._objective.validate_patients(self._pulse)
        sums = private.token_loss_sums(losses)
        self._own_losses[task.round] = round(private.token_loss(sums, max(len(losses), 1)), 4)
        return BlindStep(self._noised(sums, "validation", task), conclude)
