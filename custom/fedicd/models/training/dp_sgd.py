"""DP-SGD's gradient: a Poisson sample of patients, each clipped as a whole, and noise.

Opacus's hooks clip rows of a batch. A patient is many rows, notes and chunks, and the heads are
not layers that it knows, so here each patient gets a backward pass of their own.
"""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from fedicd.dp.calibration import Mechanism
from fedicd.models.training.clipping import Gradients, clip_factors, squared_norm
from fedicd.models.training.loop import Items, Objective
from fedicd.models.training.noise import SecretRandom

_PATIENTS_AT_ONCE = 32
# Fixed, because a scale that adapts to overflows would let one patient change the others' steps.
_FP16_SCALE = 2.0**8


def clipped_sum(
    objective: Objective, patients: Sequence[Items], seeds: Sequence[int], clip: float
) -> Gradients:
    """Each patient has a seed, so that no one's dropout or masks depend on who else was drawn."""
    total = {name: torch.zeros_like(p) for name, p in objective.parameters().items()}
    if objective.clips_at_once:
        for first in range(0, len(patients), _PATIENTS_AT_ONCE):
            group = patients[first : first + _PATIENTS_AT_ONCE]
            for name, gradient in objective.clipped_sum(group, clip).items():
                total[name] += gradient
        return total
    parameters = objective.parameters()
    scale = _FP16_SCALE if objective.hardware.precision == "fp16" else 1.0

    def forget() -> None:
        for parameter in parameters.values():
            parameter.grad = None

    def backward(weight: float, random: np.random.RandomState, part: Any) -> torch.Tensor:
        loss = objective.summed_loss(part, random) * weight
        loss.backward()
        return loss.detach()

    for items, seed in zip(patients, seeds, strict=True):
        random = np.random.RandomState(seed)
        batch, divisor = objective.collate_patient(items, random)
        with objective.hardware.seeded(seed) if objective.transformer else contextlib.nullcontext():
            objective.in_parts(batch, partial(backward, scale / max(divisor, 1), random), forget)
        own = {name: p.grad for name, p in parameters.items() if p.grad is not None}
        if factor := float(clip_factors(squared_norm(own.values()) / scale**2, clip)):
            for name, gradient in own.items():
                total[name].add_(gradient, alpha=factor / scale)
    forget()
    return total


class PrivateGradients:
    def __init__(
        self, objective: Objective, mechanism: Mechanism, clip: float, population: int
    ) -> None:
        """`population` is the public number of patients that `mechanism` was made for."""
        self._objective = objective
        self._mechanism = mechanism
        self._clip = clip
        self._expected_batch = mechanism.sample_rate * population
        self._patients = objective.patients()
        self._random = SecretRandom()
        self.steps = mechanism.steps

    def fill(self) -> None:
        """Every parameter gets noise, also when no patient was drawn or none touched it."""
        drawn = self._random.sample(len(self._patients), self._mechanism.sample_rate)
        patients, seeds = [self._patients[n] for n in drawn], self._random.seeds(len(drawn))
        total = clipped_sum(self._objective, patients, seeds, self._clip)
        for name, parameter in self._objective.parameters().items():
            self._random.add_noise(total[name], self._mechanism.noise * self._clip)
            parameter.grad = total[name].div_(self._expected_batch)
