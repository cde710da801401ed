"""A site's steps in pretraining the encoder."""

import math

import numpy as np

from fedicd.corpus.notes import SplitName
from fedicd.evaluation.counts import UNIT
from fedicd.files import atomic_folder
from fedicd.models.encoders.store import new_result
from fedicd.models.training.pretraining import Pretraining
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Accepted, Reply
from fedicd.protocol.tasks import Contribute
from fedicd.site.admission import refusing
from fedicd.site.results import report_own_losses
from fedicd.site.steps import BlindStep, Steps, Totals, empty_sum

_LARGEST_TOKEN_LOSS = 100


class PretrainingSteps(Steps):
    _objective: Pretraining

    def _load(self) -> None:
        assert self._job.encoder_files is not None
        self._objective = Pretraining(self.settings, self._job.encoder_files, self.hardware)
        self._own_losses: dict[int, float] = {}

    def _splits_used(self) -> list[SplitName]:
        return ["train", "validation"]

    def _after_census(self) -> None:
        self.hands_over = self.settings.preflight
        if not self.settings.preflight:
            self._set_up()

    def _prepare(self) -> None:
        total = sum(self._job.sizes.notes[split] for split in self._splits_used())
        folder = self._site_state.cache_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with refusing("data"):
            self._objective.read(self._job.stream(), total, folder, self._pulse)
        # Under DP that must not show, and the steps are then noise alone.
        if not len(self._objective.lengths()) and not self.settings.dp.epsilon:
            raise Refused("no_notes")

    def _validation(self, task: Contribute) -> BlindStep:
        loss, tokens = self._objective.validate(self._pulse)
        # Failing on NaN would let a crafted model ask one site whether it holds some word.
        bounded = min(loss if math.isfinite(loss) else math.inf, _LARGEST_TOKEN_LOSS * tokens)
        self._own_losses[task.round] = round(bounded / max(tokens, 1), 4)

        def conclude(totals: Totals) -> Reply:
            loss = int(totals[0]) / UNIT / max(int(totals[1]), 1)
            return self._release_scores(task.round, {"loss": loss})

        return BlindStep(np.array([round(bounded * UNIT), tokens]), conclude)

    def _final(self, task: Contribute) -> BlindStep:
        def conclude() -> Reply:
            with atomic_folder(
                new_result(self._site_state.folder, self.settings.name), private=True
            ) as draft:
                kept = self._objective.save(draft / "encoder", self._guarantee).digest
                report_own_losses(draft, self._job, self._own_losses, task.round, kept)
            self.hands_over = True
            return Accepted(encoder_digest=kept)

        return empty_sum(conclude)
