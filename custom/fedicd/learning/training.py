"""One round of local training: the same loop for every objective, on every device."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.learning.hardware import DeviceMemoryError, Hardware, one_thread
from fedicd.learning.transformer import Transformer
from fedicd.learning.weights import Parameters
from fedicd.settings import Settings

# Called between units of work with what is being done, and how far it is. It raises to stop.
Pulse = Callable[[str, int, int], None]

_WARM_UP = 0.06
_LARGEST_GRADIENT = 1.0
_BATCHES_SORTED_TOGETHER = 50

T = TypeVar("T")


class Objective(ABC):
    """What a stage trains, and on what. Its batches support `len` and slicing."""

    hardware: Hardware
    transformer: Transformer | None
    """The encoder, if it trains."""
    light: bool
    micro_batch: int
    """How many items go through the device at once. It shrinks for good when memory runs out."""

    @abstractmethod
    def parameters(self) -> Parameters: ...

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def lengths(self) -> NDArray[np.integer]:
        """One for each training item. Items of like length are batched together."""

    @abstractmethod
    def collate(self, items: NDArray[np.intp], random: np.random.RandomState) -> tuple[Any, float]:
        """A batch, and what its summed loss is divided by. It runs ahead, on another thread."""

    @abstractmethod
    def summed_loss(self, batch: Any, random: np.random.RandomState) -> torch.Tensor: ...

    def in_parts(
        self,
        batch: Any,
        work: Callable[[Any], torch.Tensor],
        restart: Callable[[], None] = lambda: None,
    ) -> torch.Tensor:
        """The sum of `work` over micro-batches, begun again smaller if memory runs out."""
        while True:
            restart()
            size = min(self.micro_batch, len(batch))
            try:
                return torch.stack(
                    [work(batch[n : n + size]) for n in range(0, len(batch), size)]
                ).sum()
            except torch.OutOfMemoryError:
                if size == 1:
                    raise DeviceMemoryError from None
                self.micro_batch = size // 2


def steps_in_round(items: int, settings: Settings) -> int:
    steps = settings.local_epochs * math.ceil(items / settings.batch_size)
    return min(steps, settings.local_steps or steps)


def rate_factor(progress: float, step_share: float, warm_up: float) -> float:
    """Rises over the first `warm_up` of the job, and falls to zero at its end."""
    falling = (1 - progress) / (1 - warm_up)
    return min(1.0, falling, (progress + step_share) / warm_up if warm_up else 1.0)


def train_round(objective: Objective, settings: Settings, number: int, pulse: Pulse) -> None:
    """The optimiser starts afresh each round, and the schedule runs across the whole job."""
    ordering, dropout = (np.random.RandomState([settings.seed, number, n]) for n in range(2))
    steps = steps_in_round(len(objective.lengths()), settings)
    optimiser = torch.optim.AdamW(objective.parameter_groups(), fused=True)
    peaks = [group["lr"] for group in optimiser.param_groups]
    parameters = list(objective.parameters().values())
    shared = [p.detach().clone() for p in parameters] if settings.fedprox_mu else []
    scaler, transformer = objective.hardware.scaler(), objective.transformer
    chosen = itertools.islice(_batches(objective.lengths(), settings.batch_size, ordering), steps)
    batches = _ahead(objective.collate(items, ordering) for items in chosen)

    def backward(divisor: float, part: Any) -> torch.Tensor:
        loss = objective.summed_loss(part, dropout) / divisor
        scaler.scale(loss).backward()
        return loss.detach()

    if transformer:
        transformer.network.train()
    try:
        with one_thread(objective.light), objective.hardware.seeded(dropout.randint(2**31)):
            for step, (batch, divisor) in enumerate(batches):
                pulse("training", step, steps)
                progress, step_share = (
                    (number - 1 + step / steps) / settings.rounds,
                    1 / steps / settings.rounds,
                )
                factor = rate_factor(progress, step_share, _WARM_UP if transformer else 0)
                for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                    group["lr"] = peak * factor
                objective.in_parts(batch, partial(backward, max(divisor, 1)), optimiser.zero_grad)
                scaler.unscale_(optimiser)
                for parameter, start in zip(parameters, shared, strict=False):
                    if parameter.grad is not None:
                        parameter.grad.add_(parameter.detach() - start, alpha=settings.fedprox_mu)
                if transformer:
                    torch.nn.utils.clip_grad_norm_(
                        transformer.trainable().values(), _LARGEST_GRADIENT, foreach=True
                    )
                scaler.step(optimiser)
                scaler.update()
    finally:
        optimiser.zero_grad()
        if transformer:
            transformer.network.eval()


def _batches(
    lengths: NDArray[np.integer], size: int, random: np.random.RandomState
) -> Iterator[NDArray[np.intp]]:
    pool_size = size * _BATCHES_SORTED_TOGETHER
    while True:
        order = random.permutation(len(lengths))
        for start in range(0, len(order), pool_size):
            pool = order[start : start + pool_size]
            pool = pool[np.argsort(lengths[pool], kind="stable")]
            for first in random.permutation(np.arange(0, len(pool), size)):
                yield pool[first : first + size]


def _ahead(items: Iterable[T]) -> Iterator[T]:
    """Makes the next item while the caller works on this one."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, source, None)
            yield item
