"""The final scores of a coder, after which each site keeps the model and adds its own."""

import contextlib
import functools
from collections.abc import Generator, Sequence

import numpy as np

from fedicd.corpus.duplicates import text_key
from fedicd.corpus.notes import SplitName
from fedicd.evaluation import private
from fedicd.evaluation.counts import ScoredNote
from fedicd.evaluation.ranking import Decision
from fedicd.evaluation.scorecard import Scorecard
from fedicd.evaluation.scores import rounded
from fedicd.files import atomic_folder
from fedicd.job import Job
from fedicd.models.bundle import Bundle
from fedicd.models.encoders.store import new_result
from fedicd.models.prediction import scored_and_filed
from fedicd.models.signatures import signed_digest, write_signatures
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Done, FinalScores
from fedicd.protocol.signatures import BundleSignature
from fedicd.protocol.tasks import Contribute
from fedicd.site.admission import refusing
from fedicd.site.alone import Alone
from fedicd.site.differencing.history import History
from fedicd.site.floor import merge_rare_rows
from fedicd.site.own_result import add_own_model, keep_own_report
from fedicd.site.results import keep_site_model
from fedicd.site.stage_state import StageState
from fedicd.site.sums.final_sums import FinalSums
from fedicd.site.sums.sum import BlindSum, Protection, Totals


class ExactFinalScores(BlindSum):
    """One `final` sum, and then as many `codes` sums as `FinalSums` needs."""

    protection = Protection.EXACT
    _final: FinalSums
    _sums: Generator[Totals, Totals, Scorecard]
    _counts: Totals

    def contribute(self, task: Contribute) -> Totals:
        state = self.state
        if task.purpose == "final":
            per_code = state.settings.thresholds == "per_code" and not state.evaluates
            self._final = _scored_for(state, task, drafts=not per_code)
            if per_code:
                self._final.validation = _scored(state, "validation")
            if state.settings.compare_alone:
                self._final.alone = self._scored_alone
            with refusing("ledger"):
                history = History(state.site_state.ledger().lines())
            close = history.was_close(state.job.start.run, state.population.final_split)
            self._sums = self._final.sums(state, by_code=not close)
            self._counts = next(self._sums)
        return self._counts

    def release(self, task: Contribute, totals: Totals) -> Done | FinalScores:
        try:
            self._counts = self._sums.send(totals)
        except StopIteration as end:
            return self._release_card(end.value)
        return Done()

    def _release_card(self, card: Scorecard) -> FinalScores:
        state, final = self.state, self._final
        pooled = FinalScores(
            split=state.population.final_split,
            scores=card.scores(final.decision.threshold),
            rows=merge_rare_rows(card.rows(), state.population.floor),
            parts=[*card.parts(), *final.filing],
            duplicates=card.duplicates,
            thresholds=final.thresholds,
            classes=state.job.labels.classes,
        )
        return _signed_and_kept(state, pooled, final)

    @functools.cached_property
    def _scored_alone(self) -> list[ScoredNote]:
        """By a head that this site trains on its own notes, and then forgets.

        It has the agreed labels and floor. With the site's own, a job could list one rare code and
        tell from the scores which site has it.
        """
        state, start, coded = self.state, self.state.job.start, self.state.job.coded
        own = Job.with_tables_of(start, state.settings)
        trained = Alone(state.assembly, state.pulse).train_head(
            own, state.coding.model.labels, coded["train"], coded["validation"]
        )
        return trained.decided(coded[state.population.final_split], state.settings.labels)


class NoisedFinalScores(BlindSum):
    """With too few test patients it carries nothing, and the validation's scores stand."""

    protection = Protection.NOISED
    _final: FinalSums

    def contribute(self, task: Contribute) -> Totals:
        self._final = final = _scored_for(self.state, task, drafts=False)
        if self.state.population.final_split != "test":
            return np.zeros(1, np.int64)
        decided = [note.decided(final.decision) for note in final.scored]
        return private.coding_sums(decided, [final.decision.threshold])

    def release(self, task: Contribute, totals: Totals) -> FinalScores:
        state, split, scores = self.state, self.state.population.final_split, task.scores or {}
        if split == "test":
            only, patients = [self._final.decision.threshold], state.population.patients[split]
            scores = rounded(private.coding_scores(totals, only, patients, state.validation_noise))
        pooled = FinalScores(split=split, scores=scores, rows=[], classes=state.job.labels.classes)
        return _signed_and_kept(state, pooled, self._final)


def _scored(state: StageState, split: SplitName) -> Sequence[ScoredNote]:
    return list(state.coding.score(state.job.coded[split], split, state.pulse))


def _scored_for(state: StageState, task: Contribute, *, drafts: bool) -> FinalSums:
    """If it `drafts`, each note's sheet is counted too, at the thresholds as they stand."""
    if state.evaluates and state.job.bundle:
        decision = state.job.bundle.decision
    else:
        decision = Decision.of({"threshold": 0} | (task.scores or {}), {})
    if not (0 < decision.threshold < 1 and 0 < decision.procedures < 1):
        raise Refused("bad_task", "the final model has no threshold")
    model, split = state.coding.model, state.population.final_split
    training = {text_key(note.text) for note in state.job.coded["train"]}
    if not drafts:
        return FinalSums(model, _scored(state, split), decision, training)
    scored, filed = scored_and_filed(model, decision, state.job.coded[split], state.pulse)
    return FinalSums(model, scored, decision, training, filed=filed)


def _signed_and_kept(state: StageState, pooled: FinalScores, final: FinalSums) -> FinalScores:
    bundle, signed = None, b""
    if not state.evaluates:
        bundle = final.model.to_bundle(final.decision, state.guarantee)
        signed = signed_digest(bundle.to_files())
        pooled = pooled.model_copy(update={"signatures": [state.verified.sign_bundle(signed)]})
    _keep_result(state, pooled, final, bundle, signed)
    return pooled


def _keep_result(
    state: StageState, pooled: FinalScores, final: FinalSums, bundle: Bundle | None, signed: bytes
) -> None:
    folder = new_result(state.site_state.folder, state.settings.name)
    with atomic_folder(folder, private=True) as draft:
        if bundle:
            job_id, kept_to = state.spending.job_id, state.words is not None
            keep_site_model(draft, state.job, job_id, bundle, pooled, shared_words=kept_to)
        report = keep_own_report(draft, state, final, pooled)

    def finish(signatures: Sequence[BundleSignature]) -> None:
        peers = [
            signature for signature in signatures if state.verified.is_peers(signature, signed)
        ]
        # Staff may have removed the result meanwhile.
        if folder.exists():
            with contextlib.suppress(OSError):
                write_signatures(folder / "model", [*peers, *pooled.signatures])
        if bundle and report:
            add_own_model(folder, state, bundle, report)

    state.unfinished = finish if bundle else None
