"""A site's work in a job: what it adds to each sum, and what it releases of each total.

The site keeps the order of the steps itself. A server cannot skip, repeat or add one.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import SplitName
from fedicd.digest import digest
from fedicd.evaluation.counts import GridCounts, count_codes, count_grid
from fedicd.evaluation.scores import (
    best_threshold,
    code_rows,
    final_scores,
    overall_scores,
    rounded,
)
from fedicd.federation.admission import Admitted, refusing
from fedicd.federation.census import Population, census_counts
from fedicd.federation.home import Home
from fedicd.federation.label_walk import LabelWalk
from fedicd.federation.results import keep_site_result
from fedicd.federation.tasks import Contribute, Purpose
from fedicd.icd.catalogue import Catalogue, builtin_terms
from fedicd.icd.codes import from_number, to_number
from fedicd.learning.local import Learner, limit_threads
from fedicd.learning.training import Pulse
from fedicd.privacy.floor import merge_rare_rows
from fedicd.privacy.policy import Policy
from fedicd.privacy.replies import Done, FinalScores, LabelList, PhraseCounts, Reply, RoundScores
from fedicd.privacy.rules import Refused
from fedicd.privacy.wire import cut, join
from fedicd.secagg import sparse
from fedicd.secagg.fixed_point import Tensors

Totals = NDArray[np.int64]


@dataclass(frozen=True, repr=False)
class BlindStep:
    counts: Totals
    conclude: Callable[[Totals], Reply]


class Steps:
    def __init__(self, job: Admitted, home: Home, policy: Policy, pulse: Pulse) -> None:
        self._job = job
        self._home = home
        self._policy = policy
        self._pulse = pulse
        self._train = job.splits["train"]
        self.settings = job.settings
        self.sites = frozenset(job.start.sites)
        self.terms = job.terms
        self.masking_seconds = 0.0
        self._allowed: set[tuple[Purpose, int]] = {("census", 0)}
        self._validated: dict[int, tuple[bytes, float]] = {}
        config = home.config()
        if config.threads:
            limit_threads(config.threads)
        with refusing("not_configured"):
            model_settings = job.bundle.settings if job.bundle else job.settings
            self._learner = Learner(model_settings, job.checkpoint, config.device, home.cache())
        if self._learner.encoder and job.settings.stage == "preflight":
            with refusing("encoder_unavailable"):
                self._learner.encoder.load()
        if job.bundle:
            with refusing("model"):
                self._learner.load(job.bundle)

    def begin(self, task: Contribute) -> BlindStep | Tensors:
        """Counts for a blind sum or, for an update alone, tensors whose sum the server opens."""
        if (task.purpose, task.round) not in self._allowed:
            raise Refused("out_of_order", f"{task.purpose} {task.round} is not the next step")
        self._allowed = set()
        work: dict[Purpose, Callable[[Contribute], BlindStep | Tensors]] = {
            "census": self._census,
            "labels": self._labels,
            "phrase_sizes": self._phrase_sizes,
            "phrases": self._phrases,
            "update": self._update,
            "validation": self._validation,
            "final": self._final,
            "codes": self._codes,
        }
        with refusing("encoder_unavailable"):
            return work[task.purpose](task)

    def _census(self, _: Contribute) -> BlindStep:
        def conclude(totals: Totals) -> Reply:
            self._population = population = Population.from_totals(totals)
            used: list[SplitName] = [population.final_split]
            used += [] if self._job.bundle else ["train", "validation"]
            if not all(population.reaches_floor(split) for split in used):
                raise Refused("min_support")
            shares = {
                split: len(self._job.splits[split]) / population.notes[split] for split in used
            }
            if max(shares.values()) > self._policy.max_share:
                raise Refused("max_share")
            self.share = shares.get("train", 0.0)
            if self._job.bundle:
                self._allowed = {("final", 0)} if self.settings.stage == "evaluate" else set()
            else:
                self._walk = LabelWalk(
                    self._train,
                    self.settings.labels,
                    self._job.start.label_list,
                    population.floor,
                    population.notes["train"],
                )
                self._allowed = {("labels", 0)}
            return population.release()

        return BlindStep(census_counts(self._job.splits, self._policy.min_support), conclude)

    def _labels(self, task: Contribute) -> BlindStep:
        def conclude(totals: Totals) -> Reply:
            self._walk.advance(totals)
            if not self._walk.finished:
                self._allowed = {("labels", task.round + 1)}
                return Done()
            self._label_set = labels = self._walk.label_set()
            mention = self.settings.head == "mention"
            if not (labels.codes if mention else labels.patients):
                raise Refused("empty_label_set")
            if self.settings.stage == "head":
                catalogue = Catalogue(builtin_terms(), self._job.start.titles)
                self._learner.begin(labels, catalogue)
                self.terms = digest(self.terms, json.dumps([vars(labels), vars(catalogue)]))
                self._allowed = {("phrase_sizes", 0) if mention else ("update", 1)}
            return LabelList(labels=labels)

        return BlindStep(self._walk.counts(), conclude)

    def _phrase_sizes(self, _: Contribute) -> BlindStep:
        self._own_phrases = self._learner.count_phrases(self._train)

        def conclude(totals: Totals) -> Reply:
            self._capacity = int(totals[0])
            self._allowed = {("phrases", 0)}
            return Done()

        return BlindStep(np.array([len(self._own_phrases.keys)]), conclude)

    def _phrases(self, _: Contribute) -> BlindStep:
        def conclude(totals: Totals) -> Reply:
            keys, counts = sparse.unpack(totals)
            self._learner.use_phrases(keys, counts)
            self._allowed = {("update", 1)}
            return PhraseCounts(arrays=cut(np.column_stack([keys, counts.astype(np.uint64)])))

        own = self._own_phrases
        return BlindStep(sparse.pack(own.keys, own.counts, self._capacity), conclude)

    def _offset(self, task: Contribute) -> NDArray[np.float32]:
        offset = join(task.arrays, np.float32)
        if len(offset) != self._learner.weights.size or not np.isfinite(offset).all():
            raise Refused("bad_task", "the model has the wrong size, or is not finite")
        return offset

    def _update(self, task: Contribute) -> Tensors:
        offset = self._offset(task) if task.round > 1 else None
        update = self._learner.train(self._train, offset, task.round, self._pulse)
        self._allowed = {("validation", task.round)}
        return update

    def _validation(self, task: Contribute) -> BlindStep:
        offset = self._offset(task)
        self._learner.move_to(offset)
        scored = self._learner.score(self._job.splits["validation"], "validation", self._pulse)

        def conclude(totals: Totals) -> Reply:
            threshold = best_threshold(GridCounts(totals))
            self._validated[task.round] = digest(offset.data), threshold
            if task.round < self.settings.rounds:
                self._allowed = {("update", task.round + 1)}
            else:
                self._allowed = {("final", number) for number in self._validated}
            return RoundScores(scores=rounded(overall_scores(GridCounts(totals), threshold)))

        return BlindStep(count_grid(scored, self._label_set.codes).vector, conclude)

    def _final(self, task: Contribute) -> BlindStep:
        if self._job.bundle:
            self._threshold = self._job.bundle.threshold
        else:
            offset = self._offset(task)
            validated, self._threshold = self._validated[task.round]
            if digest(offset.data) != validated:
                raise Refused("bad_task", "the final model is not the one validated in its round")
            self._learner.move_to(offset)
        split = self._population.final_split
        scored = list(self._learner.score(self._job.splits[split], split, self._pulse))
        self._own_grid = count_grid(scored, self._learner.model.labels.codes)
        self._own_codes = count_codes(scored, self._threshold)

        def conclude(totals: Totals) -> Reply:
            self._grid, self._capacity = GridCounts(totals[:-1]), int(totals[-1])
            self._allowed = {("codes", 0)}
            return Done()

        return BlindStep(np.append(self._own_grid.vector, len(self._own_codes)), conclude)

    def _codes(self, _: Contribute) -> BlindStep:
        def conclude(totals: Totals) -> Reply:
            keys, counts = (array.tolist() for array in sparse.unpack(totals))
            pooled = {
                (from_number(key // 4), key % 4): n for key, n in zip(keys, counts, strict=True)
            }
            rows = code_rows(Counter(pooled))
            release = FinalScores(
                split=self._population.final_split,
                scores=rounded(final_scores(self._grid, rows, self._threshold)),
                rows=merge_rare_rows(rows, self._population.floor),
            )
            self._keep_result(release)
            return release

        keys = np.array([4 * to_number(code) + kind for code, kind in self._own_codes], np.uint64)
        counts = np.array(list(self._own_codes.values()), np.int64)
        return BlindStep(sparse.pack(keys, counts, self._capacity), conclude)

    def _keep_result(self, pooled: FinalScores) -> None:
        rows = code_rows(self._own_codes)
        own = FinalScores(
            split=pooled.split,
            scores=rounded(final_scores(self._own_grid, rows, self._threshold)),
            rows=[row for row in rows if row.patients],
        )
        keep_site_result(
            self._home.new_result(self.settings.name),
            self._job,
            self._learner.model.to_bundle(self._threshold),
            own,
            pooled,
            self.masking_seconds,
        )
