"""A site's work in a stage: what it adds to each sum, and what it releases of each total.

The site keeps the order of the steps itself. A server cannot skip, repeat or add one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SplitSizes
from fedicd.digest import digest
from fedicd.federation.admission import refusing
from fedicd.federation.census import Population, census_counts
from fedicd.federation.home import Home
from fedicd.federation.spending import Spending
from fedicd.federation.tasks import Contribute, Purpose
from fedicd.learning.hardware import OUT_OF_MEMORY, Hardware, limit_threads
from fedicd.learning.training import Objective, Pulse, train_round
from fedicd.learning.weights import Weights
from fedicd.privacy.guarantee import UNBOUNDED
from fedicd.privacy.policy import Policy
from fedicd.privacy.replies import Census, Reply
from fedicd.privacy.rules import Refused
from fedicd.privacy.wire import join
from fedicd.secagg.fixed_point import Tensors
from fedicd.secagg.masks import available_cores

Totals = NDArray[np.int64]


@dataclass(frozen=True, repr=False)
class BlindStep:
    counts: Totals
    conclude: Callable[[Totals], Reply]


def empty_sum(conclude: Callable[[], Reply]) -> BlindStep:
    """It carries nothing. That it opens shows that every site was given the same task and model."""
    return BlindStep(np.zeros(1, np.int64), lambda _: conclude())


def site_hardware(home: Home) -> Hardware:
    config = home.config()
    if config.threads:
        limit_threads(config.threads)
    return Hardware.choose(config.device, config.precision, config.gradient_checkpointing)


@contextmanager
def _running_the_model() -> Iterator[None]:
    try:
        with refusing("encoder_unavailable"):
            yield
    except OUT_OF_MEMORY as error:
        raise Refused("device_memory") from error


class Steps(ABC):
    """The census, and the round loop that all stages share."""

    _objective: Objective

    def __init__(
        self, name: str, spending: Spending, home: Home, policy: Policy, pulse: Pulse
    ) -> None:
        self._name = name
        self._spending = spending
        self._guarantee = UNBOUNDED
        self._job = job = spending.job
        self._home = home
        self._policy = policy
        self._pulse = pulse
        self.settings = job.settings
        self.sites = frozenset(job.start.sites)
        self.terms = job.terms
        self.masking_seconds = 0.0
        self.hands_over = False
        """Whether the stage has ended in a way that lets another start."""
        self._allowed: set[tuple[Purpose, int]] = {("census", 0)}
        self._validated: dict[int, bytes] = {}
        self._weights: Weights | None = None
        self._blind_steps: dict[Purpose, Callable[[Contribute], BlindStep]] = {
            "census": self._census,
            "validation": self._validation,
            "final": self._final,
        }
        with refusing("not_configured"):
            self._hardware = site_hardware(home)
            self.threads = home.config().threads or available_cores()
        with _running_the_model():
            self._load()

    @abstractmethod
    def _load(self) -> None:
        """Whatever must work for the site to accept the job."""

    @abstractmethod
    def _splits_used(self) -> list[SplitName]: ...

    @abstractmethod
    def _after_census(self) -> None: ...

    @abstractmethod
    def _prepare(self) -> None:
        """Read the training notes, and put the weights where every site starts."""

    @abstractmethod
    def _validation(self, task: Contribute) -> BlindStep: ...

    @abstractmethod
    def _final(self, task: Contribute) -> BlindStep: ...

    def begin(self, task: Contribute) -> BlindStep | Tensors:
        """Counts for a blind sum or, for an update alone, tensors whose sum the server opens."""
        if (task.purpose, task.round) not in self._allowed:
            raise Refused("out_of_order", f"{task.purpose} {task.round} is not the next step")
        self._allowed = set()
        with _running_the_model():
            if task.purpose == "update":
                return self._update(task.round)
            if task.purpose in ("validation", "final") and self.settings.stage != "evaluate":
                self._take_model(task)
            return self._blind_steps[task.purpose](task)

    def _census(self, _: Contribute) -> BlindStep:
        self._spending.charge_unbounded()
        own = self._job.sizes
        counts = census_counts(own, self._policy.min_support)
        return BlindStep(counts, lambda totals: self._take_census(own, totals))

    def _take_census(self, own: SplitSizes, totals: Totals) -> Census:
        self._population = population = Population.from_totals(totals)
        if not all(population.reaches_floor(split) for split in self._splits_used()):
            raise Refused("min_support")
        shares = {s: own.notes[s] / population.notes[s] for s in self._splits_used()}
        if max(shares.values()) > self._policy.max_share:
            raise Refused("max_share")
        self.share = shares.get("train", 0.0)
        self._after_census()
        return population.release()

    def _prepared(self) -> Weights:
        if self._weights is None:
            self._prepare()
            self._weights = Weights(self._objective.parameters())
        return self._weights

    def _take_model(self, task: Contribute) -> None:
        """A model travels once a round, to be validated. The next round trains on from it."""
        weights = self._prepared()
        if task.round == 0 or (task.purpose, task.round) == ("final", self.settings.rounds):
            return
        offset = join(task.arrays, np.float32)
        if len(offset) != weights.size or not np.isfinite(offset).all():
            raise Refused("bad_task", "the model has the wrong size, or is not finite")
        received = digest(offset.data)
        if self._validated.setdefault(task.round, received) != received:
            raise Refused("bad_task", "the final model is not the one validated in its round")
        weights.move_to(offset)

    def _update(self, number: int) -> Tensors:
        weights = self._prepared()
        self._train_round(number)
        self._allowed = {("validation", number)}
        return weights.movement()

    def _train_round(self, number: int) -> None:
        train_round(self._objective, self.settings, number, self._pulse)

    def _after_validation(self, number: int) -> None:
        if number < self.settings.rounds:
            self._allowed = {("update", number + 1)}
        else:
            self._allowed = {("final", n) for n in self.settings.evaluated_rounds if n}
