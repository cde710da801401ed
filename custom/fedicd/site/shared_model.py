"""A site's copy of the shared model: where its weights are, and where Adam's moments came from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.models.training.loop import GradientSource, Objective, Pulse
from fedicd.models.training.weights import Weights
from fedicd.protocol.refusals import Refused
from fedicd.protocol.tasks import Contribute, Regroup
from fedicd.protocol.wire import join
from fedicd.secagg.fixed_point import Tensors
from fedicd.site.admission import Admitted, refusing
from fedicd.site.checkpoint import SiteCheckpoint

_NO_OFFSET = digest()


class SharedModel:
    objective: Objective

    def __init__(
        self, job: Admitted, checkpoint: SiteCheckpoint, scratch: Path, pulse: Pulse
    ) -> None:
        self._job = job
        self._checkpoint = checkpoint
        self._scratch = scratch
        self._pulse = pulse
        self._weights: Weights | None = None
        self.digest: bytes | None = _NO_OFFSET
        """Of the shared model that the weights are at. None once training has moved them."""
        self.lineage = ""
        """The digest of the models that Adam's moments came from."""
        self._moments_in_place = True

    def prepared(self) -> Weights:
        """The first time, it reads the notes and puts the weights where every site starts."""
        if self._weights is None:
            job, objective = self._job, self.objective
            total = job.sizes.notes["train"] + job.sizes.notes["validation"]
            objective.load(job.placed(), total, self._scratch, self._pulse)
            # Under DP that must not show, and the steps are then noise alone.
            if not len(objective.lengths()) and not job.settings.private:
                raise Refused("no_notes")
            with refusing("model"):
                objective.start(job.bundle)
            self._weights = Weights(objective.parameters())
        return self._weights

    def take(self, task: Contribute) -> None:
        """A model travels once a round, to be validated. The next round trains on from it."""
        self.prepared()
        if self.digest is None or (task.arrays and task.round):
            self._move_to(task.arrays)

    def regroup(self, task: Regroup) -> None:
        step, self._moments_in_place = task.step, False
        self._move_to(task.arrays if step.model_round else None)
        self.lineage = ""
        if task.moments and self.objective.transformer and step.purpose != "final":
            self.lineage = self._checkpoint.record.lineages.get(step.model_round, "")
            if not self.lineage:
                raise Refused("no_checkpoint", f"it lacks the moments of round {step.model_round}")

    def train(self, number: int, private: GradientSource | None) -> Tensors:
        """How far a round moves the weights from the shared model."""
        weights, objective = self.prepared(), self.objective
        assert self.digest is not None
        self._trained_from, self.digest = self.digest, None
        if objective.transformer and not self._moments_in_place:
            objective.use_moments(self._checkpoint.moments(number - 1) if self.lineage else {})
        objective.train(self._job.settings, number, self._pulse, private)
        return weights.movement()

    def update_revealed(self, number: int) -> None:
        if self.objective.transformer:
            self.lineage = digest(self.lineage, self._trained_from).hex()
            self._checkpoint.keep_moments(number, self.lineage, self.objective.moments())
        self.digest, self._moments_in_place = None, True

    def _move_to(self, arrays: Sequence[NDArray[Any]] | None) -> None:
        """None is where every site starts."""
        weights, self.digest = self.prepared(), None
        offset = np.zeros(weights.size, np.float32) if arrays is None else join(arrays, np.float32)
        if len(offset) != weights.size or not np.isfinite(offset).all():
            raise Refused("bad_task", "the model has the wrong size, or is not finite")
        weights.move_to(offset)
        self.digest = _NO_OFFSET if arrays is None else digest(offset.data)
