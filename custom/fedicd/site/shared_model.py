"""A site's copy of the shared model: where its weights are, and where Adam's moments came from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.dp.guarantee import Guarantee
from fedicd.models.pulse import Pulse
from fedicd.models.training.loop import GradientSource, Objective
from fedicd.models.training.weights import Offset, Weights
from fedicd.protocol.refusals import Refused
from fedicd.protocol.signatures import RoundProof
from fedicd.protocol.tasks import Contribute, Regroup
from fedicd.protocol.wire import join
from fedicd.secagg.fixed_point import Tensors, add_decoded
from fedicd.secagg.messages import Words
from fedicd.site.admission import Admitted, refusing
from fedicd.site.checkpoint import SiteCheckpoint
from fedicd.site.verified_models import VerifiedModels

_NO_OFFSET = digest()


class SharedModel:
    objective: Objective

    def __init__(
        self,
        job: Admitted,
        checkpoint: SiteCheckpoint,
        verified: VerifiedModels,
        scratch: Path,
        pulse: Pulse,
    ) -> None:
        self._job = job
        self._checkpoint = checkpoint
        self._verified = verified
        self._scratch = scratch
        self._pulse = pulse
        self._weights: Weights | None = None
        self._offset: Offset | None = None
        """The sum of the rounds so far. None is where every site starts."""
        self._round = 0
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

    def take(self, task: Contribute, privacy: Guarantee) -> None:
        """The site has added up each round's model itself. Only an earlier round's must travel."""
        self.prepared()
        if task.arrays or self.digest is None or task.round != self._round:
            self._receive(task.round, task.arrays, task.proof, privacy)

    def regroup(self, task: Regroup) -> None:
        step, self._moments_in_place = task.step, False
        self._receive(step.model_round, task.arrays, task.proof, task.privacy)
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

    def add_round(self, number: int, total: Sequence[Words]) -> bytes:
        """The digest of the round's model, from its verified total. The server adds it alike."""
        size = self.prepared().size
        offset = np.zeros(size, np.float32) if self._offset is None else self._offset
        add_decoded(offset, total, self._job.settings.value_range)
        return self._move_to(number, offset, digest(offset.data))

    def _receive(
        self,
        number: int,
        arrays: Sequence[NDArray[Any]],
        proof: RoundProof | None,
        privacy: Guarantee,
    ) -> None:
        size, self.digest = self.prepared().size, None
        offset = join(arrays, np.float32) if number else np.zeros(size, np.float32)
        if len(offset) != size or not np.isfinite(offset).all():
            raise Refused("bad_task", "the model has the wrong size, or is not finite")
        found = digest(offset.data) if number else _NO_OFFSET
        self._verified.require(number, found, proof, privacy)
        self._move_to(number, offset, found)

    def _move_to(self, number: int, offset: Offset, its_digest: bytes) -> bytes:
        self.prepared().move_to(offset)
        self._round, self._offset, self.digest = number, offset, its_digest
        return its_digest
