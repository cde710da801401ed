"""One round of local training: the same loop for every objective, on every device."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note, SplitName
from fedicd.evaluation.scores import Scores
from fedicd.models.bundle import Bundle
from fedicd.models.encoders.transformer import Transformer
from fedicd.models.hardware import Hardware, one_thread
from fedicd.models.memory import DeviceMemoryError, is_out_of_memory
from fedicd.models.pulse import STEP, Pulse
from fedicd.models.shared_words import SharedWords
from fedicd.models.training.adamw import AdamW
from fedicd.models.training.clipping import Gradients
from fedicd.models.training.weights import Parameters
from fedicd.settings import Settings

Items = NDArray[np.intp]
Counts = NDArray[np.int64]
Placed = Iterable[tuple[SplitName, Note]]

_WARM_UP = 0.06
_LARGEST_GRADIENT = 1.0
_BATCHES_SORTED_TOGETHER = 50

T = TypeVar("T")


class Objective(ABC):
    """What a stage trains, and how it is validated. Its batches support `len` and slicing."""

    hardware: Hardware
    transformer: Transformer | None
    """The encoder, if it trains."""
    light: bool
    micro_batch: int
    """How many items go through the device at once. It shrinks for good when memory runs out."""
    optimiser: AdamW | None = None
    """Kept between rounds if the encoder trains: each fresh start of Adam jolts every weight."""
    clips_at_once = False
    """Whether `clipped_sum` can stand in for a backward pass for each patient."""

    @abstractmethod
    def words(self, text: str) -> set[str]:
        """Those that it would learn from, if they are shared."""

    @abstractmethod
    def keep_to(self, shared: SharedWords) -> None:
        """Before it counts or loads any note."""

    @abstractmethod
    def load(self, notes: Placed, total: int, scratch: Path, pulse: Pulse) -> None:
        """Takes in the `total` training and validation notes, and ignores any others."""

    def start(self, earlier: Bundle | None) -> None:  # noqa: B027
        """Puts the weights where every site starts."""

    def train(
        self,
        settings: Settings,
        number: int,
        pulse: Pulse,
        private: "GradientSource | None" = None,
    ) -> None:
        train_round(self, settings, number, pulse, private)

    @abstractmethod
    def validation_counts(self, number: int, pulse: Pulse) -> Counts:
        """Of that round's model. They add across sites."""

    @abstractmethod
    def validation_scores(self, totals: Counts) -> Scores: ...

    @abstractmethod
    def bounded_validation(self, number: int, pulse: Pulse) -> Counts:
        """For DP: a sum to which each patient adds a vector no longer than `UNIT`."""

    @abstractmethod
    def noised_scores(self, totals: Counts, patients: int, noise: float) -> Scores:
        """From bounded sums, to which noise of that deviation was added."""

    @abstractmethod
    def parameters(self) -> Parameters: ...

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def lengths(self) -> NDArray[np.integer]:
        """One for each training item. Items of like length are batched together."""

    @abstractmethod
    def patients(self) -> list[Items]:
        """The training items of each patient who has any."""

    @abstractmethod
    def collate(self, items: Items, random: np.random.RandomState) -> tuple[Any, float]:
        """A batch, and what its summed loss is divided by. It may run on another thread."""

    def collate_patient(self, items: Items, random: np.random.RandomState) -> tuple[Any, float]:
        """The divisor makes the loss a mean, and depends on nobody else."""
        return self.collate(items, random)

    def clipped_sum(self, patients: Sequence[Items], clip: float) -> Gradients:
        raise NotImplementedError

    @abstractmethod
    def summed_loss(self, batch: Any, random: np.random.RandomState) -> torch.Tensor: ...

    def new_optimiser(self) -> AdamW:
        return AdamW(self.parameter_groups())

    def moments(self) -> dict[str, NDArray[np.float32]]:
        state = self.optimiser.state if self.optimiser else {}
        return {
            f"{kind}/{name}": tensor.cpu().numpy()
            for name, parameter in self.parameters().items()
            for kind, tensor in state.get(parameter, {}).items()
        }

    def use_moments(self, moments: Mapping[str, NDArray[np.float32]]) -> None:
        """With none, Adam starts afresh."""
        self.optimiser, parameters = self.new_optimiser(), self.parameters()
        for key, array in moments.items():
            kind, _, name = key.partition("/")
            parameter = parameters[name]
            # CUDA's fused AdamW wants a moment laid out as its parameter is, and numpy gives an
            # empty array strides of its own.
            place = parameter.new_empty(()) if kind == "step" else torch.empty_like(parameter)
            self.optimiser.state[parameter][kind] = place.copy_(torch.from_numpy(array))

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
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    raise DeviceMemoryError from None
                self.micro_batch = size // 2


class GradientSource(Protocol):
    """Takes the place of shuffled batches and their plain gradients."""

    steps: int

    def fill(self) -> None: ...


def steps_in_round(items: int, settings: Settings) -> int:
    steps = settings.local_epochs * math.ceil(items / settings.batch_size)
    return min(steps, settings.local_steps or steps)


def rate_factor(progress: float, step_share: float, warm_up: float) -> float:
    """Rises over the first `warm_up` of the job, and falls to zero at its end."""
    falling = (1 - progress) / (1 - warm_up)
    return min(1.0, falling, (progress + step_share) / warm_up if warm_up else 1.0)


def train_round(
    objective: Objective,
    settings: Settings,
    number: int,
    pulse: Pulse,
    private: GradientSource | None = None,
) -> None:
    """The schedule runs across the whole job."""
    ordering, dropout = (np.random.RandomState([settings.seed, number, n]) for n in range(2))
    steps = private.steps if private else steps_in_round(len(objective.lengths()), settings)
    optimiser = objective.optimiser or objective.new_optimiser()
    peaks = [group["lr"] for group in objective.parameter_groups()]
    parameters = list(objective.parameters().values())
    shared = [p.detach().clone() for p in parameters] if settings.fedprox_mu else []
    scaler, transformer = objective.hardware.scaler(not private), objective.transformer
    chosen = itertools.islice(_batches(objective.lengths(), settings.batch_size, ordering), steps)
    collated = (objective.collate(items, ordering) for items in chosen)
    batches = collated if objective.light else _ahead(collated)

    def backward(divisor: float, part: Any) -> torch.Tensor:
        loss = objective.summed_loss(part, dropout) / divisor
        scaler.scale(loss).backward()
        return loss.detach()

    if transformer:
        objective.optimiser = optimiser
        transformer.network.train()
    try:
        with one_thread(objective.light), objective.hardware.seeded(dropout.randint(2**31)):
            for step in range(steps):
                pulse(STEP, step, steps)
                progress, step_share = (
                    (number - 1 + step / steps) / settings.rounds,
                    1 / steps / settings.rounds,
                )
                factor = rate_factor(progress, step_share, _WARM_UP if transformer else 0)
                for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                    group["lr"] = peak * factor
                if private:
                    private.fill()
                else:
                    batch, divisor = next(batches)
                    work = partial(backward, max(divisor, 1))
                    objective.in_parts(batch, work, optimiser.zero_grad)
                scaler.unscale_(optimiser)  # type: ignore[arg-type]
                for parameter, start in zip(parameters, shared, strict=False):
                    if parameter.grad is not None:
                        parameter.grad.add_(parameter.detach() - start, alpha=settings.fedprox_mu)
                if transformer:
                    torch.nn.utils.clip_grad_norm_(
                        transformer.trainable().values(), _LARGEST_GRADIENT, foreach=True
                    )
                scaler.step(optimiser)  # type: ignore[arg-type]
                scaler.update()
    finally:
        optimiser.zero_grad()
        if transformer:
            transformer.network.eval()


def _batches(
    lengths: NDArray[np.integer], size: int, random: np.random.RandomState
) -> Iterator[Items]:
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
