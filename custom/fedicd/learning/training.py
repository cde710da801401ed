"""One round of local training, and scoring with the result."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.learning.head import Example, Head
from fedicd.secagg.fixed_point import unflatten
from fedicd.settings import Settings

# Called between units of work with what is being done, and how far it is. It raises to stop.
Pulse = Callable[[str, int, int], None]


@dataclass(frozen=True, repr=False)
class Labelled:
    example: Example
    targets: NDArray[np.bool_]


class Weights:
    """A head's parameters, as an offset from where they start.

    Every site derives the same start from the settings, so the server needs only the offset:
    one flat vector, the sum of the averaged updates.
    """

    def __init__(self, head: Head) -> None:
        self._parameters = dict(head.named_parameters())
        self._start = self.snapshot()
        self.size = sum(array.size for array in self._start.values())

    def snapshot(self) -> dict[str, NDArray[np.float32]]:
        return {name: p.detach().cpu().numpy().copy() for name, p in self._parameters.items()}

    @torch.no_grad()
    def move_to(self, offset: NDArray[np.float32] | None) -> None:
        shapes = {name: array.shape for name, array in self._start.items()}
        offsets = unflatten(np.zeros(self.size, np.float32) if offset is None else offset, shapes)
        for name, parameter in self._parameters.items():
            parameter.copy_(torch.tensor(self._start[name] + offsets[name]))


@contextmanager
def _one_thread() -> Iterator[None]:
    """A head's tensors are too small to gain from threads, and their number changes rounding."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def train_round(
    head: Head,
    notes: Sequence[Labelled],
    settings: Settings,
    round_number: int,
    pulse: Pulse,
) -> None:
    """The optimiser starts afresh each round, and the learning rate falls across the whole job."""
    random = np.random.RandomState([settings.seed, round_number])
    steps = settings.local_epochs * math.ceil(len(notes) / settings.batch_size)
    steps = min(steps, settings.local_steps or steps)
    groups = head.parameter_groups(settings.learning_rate or head.default_learning_rate)
    peaks = [group["lr"] for group in groups]
    optimiser = torch.optim.AdamW(groups, fused=True)
    batches = itertools.islice(_batches(notes, settings.batch_size, random), steps)
    with _one_thread():
        for step, batch in enumerate(batches):
            pulse("training", step, steps)
            remaining = 1 - (round_number - 1 + step / steps) / settings.rounds
            for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                group["lr"] = peak * remaining
            logits = torch.cat(head([note.example for note in batch], random))
            targets = head.tensor(np.concatenate([note.targets for note in batch]))
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                logits, targets, reduction="sum"
            )
            optimiser.zero_grad()
            (loss / settings.batch_size).backward()
            optimiser.step()


def _batches(
    notes: Sequence[Labelled], size: int, random: np.random.RandomState
) -> Iterator[list[Labelled]]:
    while True:
        order = random.permutation(len(notes))
        for start in range(0, len(notes), size):
            yield [notes[index] for index in order[start : start + size]]


@torch.no_grad()
def logits_of(head: Head, example: Example) -> NDArray[np.float32]:
    """One note at a time, so that a note's scores do not depend on the notes beside it."""
    with _one_thread():
        logits = head([example])[0]
    # Failing here would let a crafted model ask one site whether some note holds some word.
    return logits.nan_to_num(nan=-1e4).cpu().numpy()
