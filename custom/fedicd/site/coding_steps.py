"""A site's steps in training or evaluating a coding head."""

import contextlib
import functools
import json
from pathlib import Path

import numpy as np

from fedicd.corpus.duplicates import text_key
from fedicd.corpus.notes import SplitName
from fedicd.digest import digest
from fedicd.evaluation.counts import ScoredNote
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import Scorecard
from fedicd.evaluation.validation import validation_counts, validation_scores
from fedicd.files import atomic_folder
from fedicd.icd.labels import LabelSet
from fedicd.job import Job, agrees_on_labels, catalogue_for, counts_phrases, listed_labels
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.store import new_result
from fedicd.models.model import Model
from fedicd.models.training.coding import Coding
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Done, FinalScores, LabelList, PhraseCounts, Reply
from fedicd.protocol.tasks import Contribute
from fedicd.protocol.wire import cut
from fedicd.secagg import sparse
from fedicd.site.admission import refusing
from fedicd.site.alone import Alone
from fedicd.site.checkpoint import Record
from fedicd.site.floor import merge_rare_rows
from fedicd.site.results import keep_site_model, report_own_scores
from fedicd.site.steps import BlindStep, Steps, Totals
from fedicd.site.sums.final import FinalSums
from fedicd.site.sums.labels import LabelWalk, can_learn
from fedicd.snapshot import Arrays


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
        if job.encoder_files and self.settings.preflight:
            chunk_tokens = self.settings.chunk_tokens
            Encoder(job.encoder_files, chunk_tokens=chunk_tokens, hardware=self.hardware).load()
        if job.bundle and self._evaluating:
            with refusing("model"):
                model = Model.from_bundle(
                    job.bundle,
                    job.encoder_files,
                    self.hardware,
                    self._site_state.cache(),
                    derive=True,
                )
            self._objective = Coding(model)

    def _splits_used(self) -> list[SplitName]:
        final = self._population.final_split
        return [final] if self._evaluating else ["train", "validation", final]

    def _after_census(self) -> None:
        if self._evaluating:
            self._allowed = set() if self.settings.preflight else {("final", 0)}
        elif agrees_on_labels(self.settings):
            self._begin_labels()
            self._allowed = {("labels", 0)}

    def _begin_labels(self) -> None:
        self._walk = LabelWalk(
            self._train,
            self.settings.labels,
            listed_labels(self.settings, self._job.start.label_list),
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
            if not can_learn(self.settings, labels):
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
        catalogue = catalogue_for(self.settings, self._job.start)
        encoder_files, cache = self._job.encoder_files, self._site_state.cache()
        model = Model(self.settings, labels, catalogue, encoder_files, self.hardware, cache)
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
        terms = self._objective.model.labels.codes, self.settings.selection

        def conclude(totals: Totals) -> Reply:
            return self._release_scores(task.round, validation_scores(totals, *terms))

        return BlindStep(validation_counts(self._scored("validation"), *terms), conclude)

    def _scored(self, split: SplitName) -> list[ScoredNote]:
        return list(self._objective.score(self._job.coded[split], split, self._pulse))

    def _begin_closing(self, task: Contribute) -> FinalSums:
        if self._evaluating and self._job.bundle:
            decision = self._job.bundle.decision
        elif task.scores and 0 < task.scores.get("threshold", 0) < 1:
            decision = Decision(task.scores["threshold"])
        else:
            raise Refused("bad_task", "the final model has no threshold")
        per_code = self.settings.thresholds == "per_code" and not self._evaluating
        return FinalSums(
            self._objective.model,
            self._scored(self._population.final_split),
            decision,
            {text_key(note.text) for note in self._train},
            self._population.floor,
            self._policy,
            self._size >= self._population.floor,
            self._scored("validation") if per_code else None,
            self._scored_alone if self.settings.compare_alone else None,
        )

    @functools.cached_property
    def _scored_alone(self) -> list[ScoredNote]:
        """By a head that this site trains on its own notes, and then forgets.

        It has the agreed labels and floor. With the site's own, a job could list one rare code and
        tell from the scores which site has it.
        """
        job, start = self._job, self._job.start
        alone = Alone(job.encoder_files, self.hardware, self._site_state.cache(), self._pulse)
        own = Job(self.settings, start.label_list, start.titles, synonyms=start.synonyms)
        labels = self._objective.model.labels
        trained = alone.train_head(own, labels, self._train, job.coded["validation"])
        return trained.decided(job.coded[self._population.final_split], self.settings.labels.level)

    def _final(self, task: Contribute) -> BlindStep:
        closing = self._begin_closing(task)
        sums = closing.sums([note for notes in self._job.coded.values() for note in notes])

        def step(counts: Totals, number: int) -> BlindStep:
            def conclude(totals: Totals) -> Reply:
                try:
                    self._next_closing_step = step(sums.send(totals), number + 1)
                except StopIteration as end:
                    return self._release_final(end.value, closing)
                self._allowed = {("codes", number)}
                return Done()

            return BlindStep(counts, conclude)

        return step(next(sums), 0)

    def _codes(self, _: Contribute) -> BlindStep:
        return self._next_closing_step

    def _release_final(self, card: Scorecard, closing: FinalSums) -> FinalScores:
        release = FinalScores(
            split=self._population.final_split,
            scores=card.scores(closing.decision.threshold),
            rows=merge_rare_rows(card.rows(), closing.floor),
            parts=card.parts(),
            duplicates=card.duplicates,
            thresholds=closing.thresholds,
            classes=self._job.labels.classes,
        )
        self._keep_result(release, closing)
        return release

    def _keep_result(self, pooled: FinalScores, closing: FinalSums) -> None:
        with atomic_folder(
            new_result(self._site_state.folder, self.settings.name), private=True
        ) as draft:
            if not self._evaluating:
                bundle = closing.model.to_bundle(closing.decision, self._guarantee)
                keep_site_model(draft, self._job, bundle, pooled)
            # The report rests on exact counts, so whether it fails must not show in the reply.
            try:
                self._report(draft, pooled, closing)
            except Exception as error:
                with contextlib.suppress(OSError):
                    self._site_state.log("The site's own report could not be written.", error)

    def _report(self, folder: Path, pooled: FinalScores, closing: FinalSums) -> None:
        card = closing.own_card()
        own = FinalScores(
            split=pooled.split,
            scores=card.scores(closing.decision.threshold),
            rows=[row for row in card.rows() if row.patients],
            parts=card.parts(),
            duplicates=card.duplicates,
            classes=pooled.classes,
        )
        catalogue = closing.model.catalogue
        report_own_scores(folder, self._job, catalogue, own, pooled, self.masking_seconds)
