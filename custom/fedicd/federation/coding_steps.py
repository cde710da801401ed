"""A site's steps in training or evaluating a coding head."""

import contextlib
import json
from collections import Counter
from pathlib import Path

import numpy as np

from fedicd.corpus.notes import SplitName
from fedicd.digest import digest
from fedicd.evaluation.counts import GridCounts, ScoredNote, count_codes, count_grid
from fedicd.evaluation.scores import (
    best_threshold,
    code_rows,
    final_scores,
    overall_scores,
    rounded,
)
from fedicd.federation.admission import refusing
from fedicd.federation.job import counts_phrases
from fedicd.federation.label_walk import LabelWalk
from fedicd.federation.memory import Record
from fedicd.federation.results import keep_site_model, report_own_scores
from fedicd.federation.snapshot import Arrays
from fedicd.federation.steps import BlindStep, Steps, Totals
from fedicd.federation.tasks import Contribute
from fedicd.files import atomic_folder
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.codes import from_number, to_number
from fedicd.icd.labels import LabelSet
from fedicd.learning.coding import Coding
from fedicd.learning.encoder import Encoder
from fedicd.learning.model import Model
from fedicd.learning.store import new_result
from fedicd.privacy.floor import merge_rare_rows
from fedicd.privacy.replies import Done, FinalScores, LabelList, PhraseCounts, Reply
from fedicd.privacy.rules import Refused
from fedicd.privacy.wire import cut
from fedicd.secagg import sparse


class CodingSteps(Steps):
    _objective: Coding

    def _load(self) -> None:
        job = self._job
        self._evaluating = self.settings.stage == "evaluate"
        self._train = job.coded["train"]
        self._blind_steps |= {
            "labels": self._labels,
            "phrase_sizes": self._phrase_sizes,
            "phrases": self._phrases,
            "codes": self._codes,
        }
        if job.checkpoint and self.settings.preflight:
            chunk_tokens = self.settings.chunk_tokens
            Encoder(job.checkpoint, chunk_tokens=chunk_tokens, hardware=self.hardware).load()
        if job.bundle and self._evaluating:
            with refusing("model"):
                model = Model.from_bundle(
                    job.bundle, job.checkpoint, self.hardware, self._home.cache()
                )
            self._objective = Coding(model)

    def _splits_used(self) -> list[SplitName]:
        final = self._population.final_split
        return [final] if self._evaluating else ["train", "validation", final]

    def _after_census(self) -> None:
        if self._evaluating:
            self._allowed = set() if self.settings.preflight else {("final", 0)}
            return
        self._begin_labels()
        self._allowed = {("labels", 0)}

    def _begin_labels(self) -> None:
        self._walk = LabelWalk(
            self._train,
            self.settings.labels,
            self._job.start.label_list,
            self._population.floor,
            self._population.notes["train"],
        )

    def _labels(self, task: Contribute) -> BlindStep:
        def conclude(totals: Totals) -> Reply:
            self._walk.advance(totals)
            if not self._walk.finished:
                self._allowed = {("labels", task.round + 1)}
                return Done()
            labels = self._walk.label_set()
            mention = self.settings.head == "mention"
            if not (labels.codes if mention else labels.patients):
                raise Refused("empty_label_set")
            return self._take_labels(labels)

        return BlindStep(self._walk.counts(), conclude)

    def _take_labels(self, labels: LabelSet) -> LabelList:
        if not self.settings.preflight:
            self._build_model(labels)
            if counts_phrases(self.settings, labels):
                self._allowed = {("phrase_sizes", 0)}
            else:
                self._set_up(labels)
        return LabelList(labels=labels)

    def _restore(self, record: Record) -> Arrays | None:
        assert record.labels is not None
        phrases = self._memory.phrases() if counts_phrases(self.settings, record.labels) else None
        self._build_model(record.labels)
        if phrases:
            # A training note is scored without its own patient's part of the table.
            self._objective.count_phrases(self._train)
            self._objective.use_phrases(phrases["keys"], phrases["counts"])
        return phrases

    def _build_model(self, labels: LabelSet) -> None:
        catalogue = Catalogue.of(self.settings.labels.system, self._job.start.titles)
        checkpoint, cache = self._job.checkpoint, self._home.cache()
        model = Model(self.settings, labels, catalogue, checkpoint, self.hardware, cache)
        self._objective = Coding(model)
        self._agreed = digest(self._job.terms, json.dumps([vars(labels), vars(catalogue)]))

    def _phrase_sizes(self, _: Contribute) -> BlindStep:
        self._own_phrases = self._objective.count_phrases(self._train)

        def conclude(totals: Totals) -> Reply:
            self._capacity = int(totals[0])
            self._allowed = {("phrases", 0)}
            return Done()

        return BlindStep(np.array([len(self._own_phrases.keys)]), conclude)

    def _phrases(self, _: Contribute) -> BlindStep:
        def conclude(totals: Totals) -> Reply:
            keys, counts = sparse.unpack(totals)
            self._objective.use_phrases(keys, counts)
            self._set_up(self._objective.model.labels, {"keys": keys, "counts": counts})
            return PhraseCounts(arrays=cut(np.column_stack([keys, counts.astype(np.uint64)])))

        own = self._own_phrases
        return BlindStep(sparse.pack(own.keys, own.counts, self._capacity), conclude)

    def _prepare(self) -> None:
        self._objective.read(self._train, self._pulse)
        with refusing("model"):
            self._objective.start(self._job.bundle)

    def _validation(self, task: Contribute) -> BlindStep:
        scored = self._objective.score(self._job.coded["validation"], "validation", self._pulse)

        def conclude(totals: Totals) -> Reply:
            grid = GridCounts(totals)
            return self._release_scores(task.round, overall_scores(grid, best_threshold(grid)))

        return BlindStep(count_grid(scored, self._objective.model.labels.codes).vector, conclude)

    def _take_threshold(self, task: Contribute) -> None:
        if self._evaluating and self._job.bundle:
            self._threshold = self._job.bundle.threshold
        elif task.scores and 0 < task.scores.get("threshold", 0) < 1:
            self._threshold = task.scores["threshold"]
        else:
            raise Refused("bad_task", "the final model has no threshold")

    def _final(self, task: Contribute) -> BlindStep:
        self._take_threshold(task)
        split = self._population.final_split
        self._scored_last = scored = self._scored(split)
        grid = count_grid(scored, self._objective.model.labels.codes)
        self._own_codes = count_codes(scored, self._threshold)

        def conclude(totals: Totals) -> Reply:
            self._grid, self._capacity = GridCounts(totals[:-1]), int(totals[-1])
            self._allowed = {("codes", 0)}
            return Done()

        return BlindStep(np.append(grid.vector, len(self._own_codes)), conclude)

    def _scored(self, split: SplitName) -> list[ScoredNote]:
        return list(self._objective.score(self._job.coded[split], split, self._pulse))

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
            self._keep_result(release, self._scored_last)
            return release

        keys = np.array([4 * to_number(code) + kind for code, kind in self._own_codes], np.uint64)
        counts = np.array(list(self._own_codes.values()), np.int64)
        return BlindStep(sparse.pack(keys, counts, self._capacity), conclude)

    def _keep_result(self, pooled: FinalScores, scored: list[ScoredNote]) -> None:
        with atomic_folder(
            new_result(self._home.folder, self.settings.name), private=True
        ) as draft:
            if not self._evaluating:
                bundle = self._objective.model.to_bundle(self._threshold, self._guarantee)
                keep_site_model(draft, self._job, bundle, pooled)
            # The report rests on exact counts, so whether it fails must not show in the reply.
            try:
                self._report(draft, pooled, scored)
            except Exception as error:
                with contextlib.suppress(OSError):
                    self._home.log("The site's own report could not be written.", error)

    def _report(self, folder: Path, pooled: FinalScores, scored: list[ScoredNote]) -> None:
        model = self._objective.model
        grid = count_grid(scored, model.labels.codes)
        rows = code_rows(count_codes(scored, self._threshold))
        own = FinalScores(
            split=pooled.split,
            scores=rounded(final_scores(grid, rows, self._threshold)),
            rows=[row for row in rows if row.patients],
        )
        report_own_scores(folder, self._job, model.catalogue, own, pooled, self.masking_seconds)
