"""The server's round loop, which all stages share. Each step ends in a checkpoint."""

import time
from collections.abc import Callable
from typing import TypeVar

from fedicd.evaluation.scores import Scores, collapse_warning
from fedicd.evaluation.validation import merit
from fedicd.protocol.replies import Done, RoundScores
from fedicd.protocol.tasks import Contribute, Step
from fedicd.protocol.wire import cut
from fedicd.server.aggregator import Aggregator, Offset, SiteRefusal
from fedicd.server.checkpoint import Best, JobCheckpoint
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
        self._checkpoint = checkpoint
        self._stage = checkpoint.progress.stage
        self._roster = roster
        self._aggregator = aggregator
        self._watch = watch

    def begin(self, phrases: Arrays | None = None) -> None:
        """Once the sites are set up."""
        self._stage.step = (
            Step(purpose="validation", round=0)
            if self._settings.pretrains
            else Step(purpose="update", round=1)
        )
        self._save(phrases=phrases)

    def run(self, conclude: Callable[[Contribute], None]) -> Offset:
        """From wherever the checkpoint is. `conclude` gets the task that ends the stage.

        Returns the best round's model.
        """
        stage, started = self._stage, None
        assert stage.step is not None
        number = stage.step.model_round
        offset = self._checkpoint.model(number) if number else None
        while (step := stage.step).purpose != "final":
            self._watch.status.round = step.round
            if step.purpose == "update":
                started = time.monotonic()
                offset = self._update(step.round, offset)
                continue
            self._validate(step.round, offset)
            if started:
                self._watch.status.round_seconds = time.monotonic() - started
            number = step.round
        if step.round != number:
            del offset
            offset = self._checkpoint.model(step.round)
        assert offset is not None
        if not stage.concluded:
            self._conclude(offset, conclude)
        return offset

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
        self._checkpoint.progress.metrics["warnings"].append(warning)
        self._watch.announce(warning)
        return None

    def _update(self, number: int, before: Offset | None) -> Offset:
        task, value_range = Contribute(purpose="update", round=number), self._settings.value_range
        with self._watch.phase("aggregation"):
            after = self._step(
                before, lambda _: self._aggregator.add_average(task, value_range, before)
            )
        offset = before if after is None else after
        assert offset is not None
        self._stage.carriers = [] if after is None else list(self._aggregator.sites)
        entry = {
            "round": number,
            "stage": self._settings.stage,
            "sites": len(self._aggregator.sites),
        }
        absent = sorted(
            set(self._checkpoint.progress.metrics["sites"]) - set(self._aggregator.sites)
        )
        self._history().append(
            entry | {"validation": None} | ({"absent": absent} if absent else {})
        )
        self._stage.step = Step(purpose="validation", round=number)
        self._save(model=offset)
        return offset

    def _validate(self, number: int, offset: Offset | None) -> None:
        """Sends the round's model to the sites, whether or not they are to score it."""
        stage, settings = self._stage, self._settings

        def validate(sent: bool) -> Scores | None:
            arrays = [] if sent or offset is None else cut(offset)
            task = Contribute(purpose="validation", round=number, arrays=arrays)
            if number in settings.evaluated_rounds:
                return self._aggregator.blind(task, RoundScores).scores
            self._aggregator.blind(task, Done)
            return None

        with self._watch.phase("validation"):
            scores = self._step(offset, validate)
        if number == 0:
            self._history().append(
                {"round": 0, "stage": settings.stage, "sites": len(stage.roster)}
            )
        self._history()[-1]["validation"] = scores
        by = settings.selection
        if (
            number
            and scores
            and (not stage.best or merit(scores, by) >= merit(stage.best.scores, by))
        ):
            stage.best = Best(round=number, scores=scores)
        if number < settings.rounds:
            stage.step = Step(purpose="update", round=number + 1)
        else:
            stage.best = stage.best or Best(round=number, scores={})
            stage.step = Step(purpose="final", round=stage.best.round)
            self._checkpoint.progress.metrics["best_round"] = stage.best.round
        self._save()
        self._tell(number, scores)

    def _conclude(self, offset: Offset, conclude: Callable[[Contribute], None]) -> None:
        best = self._stage.best
        assert best is not None

        def final(sent: bool) -> None:
            # The sites still hold the last round's model.
            arrays = [] if sent or best.round == self._settings.rounds else cut(offset)
            conclude(
                Contribute(purpose="final", round=best.round, scores=best.scores, arrays=arrays)
            )

        # Sites score a coder at the threshold of its validation.
        if best.scores or self._settings.pretrains:
            with self._watch.phase("final"):
                self._step(offset, final)
        self._stage.concluded = True
        self._save()

    def _history(self) -> list[dict[str, object]]:
        return self._checkpoint.progress.metrics["rounds"]

    def _save(self, *, model: Offset | None = None, phrases: Arrays | None = None) -> None:
        with self._watch.phase("checkpoint"):
            self._checkpoint.save(model=model, phrases=phrases)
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
