"""The server's round loop, which all stages share. Each step ends in a checkpoint."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from fedicd.evaluation.scores import Scores, collapse_warning
from fedicd.evaluation.validation import is_best
from fedicd.protocol.replies import RoundScores
from fedicd.protocol.schedule import Row, Schedule
from fedicd.protocol.signatures import RoundProof
from fedicd.protocol.tasks import Contribute, Step
from fedicd.protocol.wire import cut
from fedicd.reports.job_report import RoundEntry
from fedicd.server.aggregator import Aggregator, Average, Offset, SiteRefusal
from fedicd.server.checkpoint import Best, JobCheckpoint
from fedicd.server.releases import Releases
from fedicd.server.roster import Roster
from fedicd.server.watch import Watch
from fedicd.settings import Settings
from fedicd.snapshot import Arrays

T = TypeVar("T")

_SKIPPED = {
    "update": "Round {} changed nothing",
    "validation": "Round {} was not validated, so it has no scores and no threshold of its own",
    "final": "The model of round {} has no final scores",
}


class Rounds:
    def __init__(
        self,
        settings: Settings,
        checkpoint: JobCheckpoint,
        roster: Roster,
        aggregator: Aggregator,
        watch: Watch,
    ) -> None:
        self._settings = settings
        self._schedule = Schedule(settings)
        self._checkpoint = checkpoint
        self._stage, self._report = checkpoint.progress.stage, checkpoint.report
        self._roster = roster
        self._aggregator = aggregator
        self._watch = watch

    def begin(self, statistics: Mapping[str, Arrays]) -> None:
        """Once the sites are set up."""
        self._go_to(self._schedule.resumable[0])
        self._save(statistics=statistics)

    def run(self, releases: Releases) -> None:
        """From wherever the checkpoint is, to the end of the stage."""
        stage, started = self._stage, None
        assert stage.step is not None
        if stage.concluded:
            return
        number = stage.step.model_round
        offset = self._checkpoint.model(number) if number else None
        while (row := self._row()).purpose != "final":
            self._watch.status.round = row.round
            if row.purpose == "update":
                started = time.monotonic()
                offset = self._update(row, offset)
                continue
            self._validate(row, offset)
            if started:
                self._watch.status.round_seconds = time.monotonic() - started
            number = row.round
        if row.round != number:
            del offset
            offset = self._checkpoint.model(row.round)
        assert offset is not None
        self._conclude(row, offset, releases)

    def _row(self) -> Row:
        step = self._stage.step
        assert step is not None
        return self._schedule.resuming_at(step.purpose, step.round)

    def _go_to(self, row: Row | None) -> None:
        assert row is not None
        if row.purpose == "final":
            self._stage.best = best = self._stage.best or Best(round=row.rounds[-1], scores={})
            self._report.best_round, row = best.round, row.at(best.round)
        self._stage.step = Step.model_validate({"purpose": row.purpose, "round": row.round})

    def _step(self, model: Offset | None, work: Callable[[bool], T]) -> T | None:
        """None if a lost sum took the ε for this step. The model so far is paid for, and is kept.

        No site may skip a step alone: the sum would then be the others', or one other's.
        """
        step, settings = self._stage.step, self._settings
        assert step is not None
        try:
            return self._roster.step(model, work)
        except SiteRefusal as refusal:
            final = step.purpose == "final"
            # Earlier than that, a budget that another job has only reserved is worth the wait.
            spent = (
                {"job_budget", "budget"}
                if final or step.round == settings.rounds
                else {"job_budget"}
            )
            needed = model is None or (final and settings.pretrains)
            if needed or not set(refusal.rules.values()) <= spent:
                raise
        warning = (
            f"{_SKIPPED[step.purpose].format(step.round)}: a sum was lost, and no ε was left to "
            "repeat it. `dp.spare_epsilon` sets some aside."
        )
        self._report.warn(warning)
        self._watch.announce(warning)
        return None

    def _update(self, row: Row, before: Offset | None) -> Offset:
        task, aggregator = Contribute(purpose=row.purpose, round=row.round), self._aggregator
        stage, roster, value_range = self._stage, self._roster, self._settings.value_range

        def average(_: bool) -> Average:
            return aggregator.add_average(task, value_range, before, roster.fewest_signers)

        with self._watch.phase("aggregation"):
            after = self._step(before, average)
        offset = after.offset if after else before
        assert offset is not None
        if after:
            stage.proofs[row.round] = RoundProof(
                round=row.round, privacy=stage.guarantee, signatures=after.signatures
            )
        elif row.round - 1 in stage.proofs:
            stage.proofs[row.round] = stage.proofs[row.round - 1]
        stage.carriers = list(aggregator.sites) if after else []
        self._add_entry(row.round, len(aggregator.sites))
        if absent := sorted(set(self._report.sites) - set(aggregator.sites)):
            self._report.rounds[-1].absent = absent
        self._go_to(self._schedule.after(row))
        self._save(model=offset)
        if after and after.fault:
            roster.recover(after.fault)
        return offset

    def _validate(self, row: Row, offset: Offset | None) -> None:
        """The sites show that they hold one model, whether or not they are to score it."""
        stage, number = self._stage, row.round

        def validate(_regrouped: bool) -> Scores | None:
            task = Contribute(purpose=row.purpose, round=number)
            ((_, reply),) = self._aggregator.walk([row], task)
            return reply.scores if isinstance(reply, RoundScores) else None

        with self._watch.phase("validation"):
            scores = self._step(offset, validate)
        if number == 0:
            self._add_entry(0, len(stage.roster))
        self._report.rounds[-1].validation = scores
        best = stage.best.scores if stage.best else None
        if number and scores and is_best(scores, best, self._settings.selection):
            stage.best = Best(round=number, scores=scores)
        self._go_to(self._schedule.after(row))
        self._save()
        self._tell(number, scores)

    def _conclude(self, row: Row, offset: Offset, releases: Releases) -> None:
        best, rows = self._stage.best, [row, *self._schedule.rows[row.place + 1 :]]
        assert best is not None

        def final(sent: bool) -> None:
            # The sites still hold the last round's model.
            arrays = [] if sent or best.round == self._settings.rounds else cut(offset)
            proof = self._stage.proofs.get(row.round) if arrays else None
            task = Contribute(
                purpose=row.purpose, round=row.round, scores=best.scores, arrays=arrays, proof=proof
            )
            for released in self._aggregator.walk(rows, task):
                releases.take(*released)

        # Sites score a coder at the threshold of its validation.
        if best.scores or self._settings.pretrains:
            with self._watch.phase("final"):
                self._step(offset, final)
        self._stage.concluded = True
        self._save()

    def _add_entry(self, number: int, sites: int) -> None:
        entry = RoundEntry(round=number, stage=self._settings.stage, sites=sites, validation=None)
        self._report.rounds.append(entry)

    def _save(
        self, *, model: Offset | None = None, statistics: Mapping[str, Arrays] | None = None
    ) -> None:
        with self._watch.phase("checkpoint"):
            self._checkpoint.save(model=model, statistics=statistics)
        self._watch.status.epsilon = self._stage.guarantee.epsilon

    def _tell(self, number: int, scores: Scores | None) -> None:
        pretrains = self._settings.pretrains
        line = (
            f"{'Pretraining round' if pretrains else 'Round'} {number} of {self._settings.rounds}"
        )
        if scores:
            line += f": validation loss {scores['loss']:.4f}"
            self._watch.status.scores = scores
        if scores and not pretrains:
            line += f", micro-F1 {scores['micro_f1']:.3f}, MAP {scores['map']:.3f}"
            if (by := self._settings.selection) not in ("micro_f1", "map", "loss"):
                line += f", {by} {scores[by]:.3f}"
            self._watch.status.collapsed = collapse_warning(scores) is not None
        self._watch.announce(line)
