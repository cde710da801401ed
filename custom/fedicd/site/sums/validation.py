"""A round's validation: the overall scores of its model, by which the best round is chosen."""

from fedicd.evaluation.scores import Scores, rounded
from fedicd.protocol.replies import Done, RoundScores
from fedicd.protocol.tasks import Contribute
from fedicd.site.stage_state import StageState
from fedicd.site.sums.sum import BlindSum, EmptySum, Protection, Totals


class ExactValidation(BlindSum):
    protection = Protection.EXACT

    def contribute(self, task: Contribute) -> Totals:
        return self.state.model.objective.validation_counts(task.round, self.state.pulse)

    def release(self, task: Contribute, totals: Totals) -> RoundScores:
        scores = self.state.model.objective.validation_scores(totals)
        return _kept(self.state, task.round, scores)


class NoisedValidation(BlindSum):
    protection = Protection.NOISED

    def contribute(self, task: Contribute) -> Totals:
        return self.state.model.objective.bounded_validation(task.round, self.state.pulse)

    def release(self, task: Contribute, totals: Totals) -> RoundScores:
        state = self.state
        patients = state.population.patients["validation"]
        scores = state.model.objective.noised_scores(totals, patients, state.validation_noise)
        return _kept(state, task.round, scores)


class SameModel(EmptySum):
    """For a round that is not scored, since under DP each validation costs budget."""

    def release(self, task: Contribute, totals: Totals) -> Done:
        return Done()


def _kept(state: StageState, number: int, scores: Scores) -> RoundScores:
    """So that the site can check the model and the threshold that it is given in the end."""
    assert state.model.digest is not None
    state.checkpoint.keep_validation(number, state.model.digest.hex(), rounded(scores))
    return RoundScores(scores=rounded(scores))
