"""A site's work in a stage: what it adds to each sum, and what it releases of each total.

The site keeps the order of the steps itself. A server can change it only by a `Regroup`, which
every site of the roster then signs, and which gains it nothing that another job would not.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SPLITS, SplitSizes
from fedicd.digest import digest
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.evaluation.scores import Scores, rounded
from fedicd.icd.labels import LabelSet
from fedicd.models.hardware import Hardware, is_out_of_memory, limit_threads
from fedicd.models.training.loop import Objective, Pulse, train_round
from fedicd.models.training.weights import Weights
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Census, Reply, RoundScores
from fedicd.protocol.tasks import Contribute, Purpose, Regroup, Step
from fedicd.protocol.wire import WIRE_VERSION, join
from fedicd.secagg.fixed_point import Tensors
from fedicd.secagg.masks import available_cores
from fedicd.site.admission import refusing, require_step
from fedicd.site.budget.spending import Spending
from fedicd.site.checkpoint import Memory, Record
from fedicd.site.policy import Policy
from fedicd.site.state_folder import SiteState
from fedicd.site.sums.census import Population, census_counts
from fedicd.site.used_notes import keep_first_stage
from fedicd.snapshot import Arrays

Totals = NDArray[np.int64]

_NO_OFFSET = digest()


@dataclass(frozen=True, repr=False)
class BlindStep:
    counts: Totals
    conclude: Callable[[Totals], Reply]


def empty_sum(conclude: Callable[[], Reply]) -> BlindStep:
    """It carries nothing. That it opens shows that every site was given the same task and model."""
    return BlindStep(np.zeros(1, np.int64), lambda _: conclude())


def site_hardware(site_state: SiteState) -> Hardware:
    config = site_state.config()
    if config.threads:
        limit_threads(config.threads)
    return Hardware.choose(config.device, config.precision, config.gradient_checkpointing)


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise Refused("device_memory", str(error)) from error
        raise


@contextmanager
def _running_the_model() -> Iterator[None]:
    with _within_memory(), refusing("encoder_unavailable"):
        yield


class Steps(ABC):
    """The census, and the round loop that all stages share."""

    _objective: Objective

    def __init__(
        self, name: str, spending: Spending, site_state: SiteState, policy: Policy, pulse: Pulse
    ) -> None:
        self._name = name
        self._spending = spending
        self._guarantee = UNBOUNDED
        self._job = job = spending.job
        self._site_state = site_state
        self._policy = policy
        self._pulse = pulse
        self.settings = job.settings
        self._trains = job.settings.stage != "evaluate"
        self._size = job.sizes.patients["train"] if self._trains else job.dataset_patients
        """The patients by which this site counts toward `min_sites`."""
        self.sites = frozenset(job.start.sites)
        self._agreed = job.terms
        """The digest of the job and, once they are opened, of its labels and phrases."""
        self._chain = digest(*job.start.sites)
        """The digest of every roster since the sites last came together."""
        self.masking_seconds = 0.0
        self.hands_over = False
        """Whether the stage has ended in a way that lets another start."""
        self._allowed: set[tuple[Purpose, int]] = set() if job.start.step else {("census", 0)}
        self._memory = Memory(site_state.checkpoints, job.terms)
        self._is_set_up = False
        self._regrouped: Regroup | None = None
        self._model: bytes | None = _NO_OFFSET
        """The digest of the shared model that the weights are at, unless training moved them."""
        self._lineage = ""
        """The digest of the models that Adam's moments came from."""
        self._moments_in_place = True
        self._owed: tuple[SplitName, str] | None = None
        """The split and step of a noised vector that is not yet on the ledger. Charging no sooner
        than the upload makes a round free that another site's fault ends in training."""
        self._weights: Weights | None = None
        self._blind_steps: dict[Purpose, Callable[[Contribute], BlindStep]] = {
            "census": self._census,
            "validation": self._validation,
            "final": self._final,
        }
        with _within_memory(), refusing("not_configured"):
            self.hardware = site_hardware(site_state)
            self.threads = site_state.config().threads or available_cores()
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

    def context(self, *work: bytes | str) -> bytes:
        return digest("fedicd context", WIRE_VERSION, self._agreed, self._chain, *work)

    def take_turn(self, task: Contribute) -> None:
        if (task.purpose, task.round) not in self._allowed:
            raise Refused("out_of_order", f"{task.purpose} {task.round} is not the next step")
        self._allowed = set()

    def begin(self, task: Contribute) -> tuple[bytes, BlindStep | Tensors]:
        """What the work rests on, and its result: counts or, for an update alone, tensors."""
        self.take_turn(task)
        with _running_the_model():
            if task.purpose in ("validation", "final") and self._trains:
                self._take_model(task)
            basis = self._basis(task)
            if task.purpose == "update":
                return basis, self._update(task.round)
            step = self._blind_steps[task.purpose](task)
        # The model is built, and in the end saved, when a sum is concluded.
        return basis, replace(step, conclude=_within_memory()(step.conclude))

    def _basis(self, step: Contribute | Step) -> bytes:
        lineage = self._lineage if step.purpose == "update" else ""
        return digest(step.purpose, str(step.round), self._model or b"", lineage)

    def before_release(self) -> None:
        """Called before anything that depends on the last work's result leaves the site."""
        if self._owed:
            self._spending.charge(*self._owed)
        self._owed = None

    def revealed(self, task: Contribute, roster: bytes) -> None:
        # The roster's fresh keys tie every later sum to this run. Otherwise a server could run one
        # job twice, with two models, and take a roster's sites from both runs.
        self._chain = digest(self._chain, roster)
        if task.purpose != "update":
            return
        if self._objective.transformer:
            self._lineage = digest(self._lineage, self._trained_from).hex()
            self._memory.keep_moments(task.round, self._lineage, self._objective.moments())
        self._model, self._moments_in_place = None, True
        self._allowed = {("validation", task.round)}

    def regroup(self, task: Regroup, held: bytes | None) -> bool:
        """Whether the unrevealed vector whose basis is `held` is what the step needs."""
        step = task.step
        self._allowed, self.hands_over, self._moments_in_place = set(), False, False
        require_step(step, self.settings)
        with _running_the_model():
            if not self._is_set_up:
                self._recall()
            self._move_to(task.arrays if step.model_round else None)
        self._lineage = ""
        if task.moments and self._objective.transformer and step.purpose != "final":
            self._lineage = self._memory.record.lineages.get(step.model_round, "")
            if not self._lineage:
                raise Refused("no_checkpoint", f"it lacks the moments of round {step.model_round}")
        keeps = held == self._basis(step)
        # A held vector has the old plan's noise, so it is charged before that plan goes.
        if keeps:
            self.before_release()
        self._owed = None
        self._spending.replan(step, held=keeps)
        self.sites, self._regrouped = frozenset(task.sites), task.model_copy(update={"arrays": []})
        self._chain = digest(self._regrouped.digest(), self._basis(step), self._lineage)
        self._allowed = {("census", 0)}
        return keeps

    def _set_up(self, labels: LabelSet | None = None, phrases: Arrays | None = None) -> None:
        """The sites have agreed on all that the rounds need."""
        floor, split = self._population.floor, self._population.final_split
        keep_first_stage(self._job, self._site_state)
        record = Record(floor=floor, final_split=split, labels=labels)
        self._memory.begin(record, self._job.notes, phrases)
        self._bind(self._memory.record, phrases)
        self._allowed = {("validation", 0) if self.settings.pretrains else ("update", 1)}

    def _recall(self) -> None:
        record = self._memory.recall()
        if record.floor < self._policy.min_support:
            raise Refused("no_checkpoint", "the policy's min_support was raised since")
        self._bind(record, self._restore(record))

    def _restore(self, record: Record) -> Arrays | None:
        """Build again what `_set_up` followed, and give the phrases that went with it."""
        return None

    def _bind(self, record: Record, phrases: Arrays | None) -> None:
        agreed = record.model_dump_json(include={"floor", "final_split"})
        table = (array.data for _, array in sorted((phrases or {}).items()))
        self._agreed, self._is_set_up = digest(self._agreed, agreed, *table), True

    @property
    def _counts_notes(self) -> bool:
        """How many patients a split has is public, and how many notes they have is not."""
        return not (self.settings.preflight or self.settings.dp.epsilon)

    def _census(self, _: Contribute) -> BlindStep:
        own = self._job.sizes
        if self._counts_notes:
            self._spending.charge_unbounded()
        else:
            own = SplitSizes(own.patients, own.patients)
        # A site that adds next to nothing hides nothing: two others could subtract each other's
        # counts. Under DP, what they would get of a held-out split has the other's full noise.
        floor, noised = self._policy.min_support, bool(self.settings.dp.epsilon)
        contributes = [self._size >= floor and (noised or own.patients[s] > 0) for s in SPLITS]
        counts = census_counts(own, floor, contributes)
        return BlindStep(counts, lambda totals: self._take_census(own, totals))

    def _take_census(self, own: SplitSizes, totals: Totals) -> Census:
        population = Population.from_totals(totals)
        if self._regrouped:
            # The strictest site may be the one that left.
            record = self._memory.record
            floor = max(population.floor, record.floor)
            population = replace(population, floor=floor, final_split=record.final_split)
        self._population = population
        self._job.require_patients(population.floor)
        if not all(population.reaches_floor(split) for split in self._splits_used()):
            raise Refused("min_support")
        shares = {s: own.notes[s] / population.notes[s] for s in self._splits_used()}
        if max(shares.values()) > self._policy.max_share:
            raise Refused("max_share")
        self._require_contributors(population)
        self.share = shares.get("train", 0.0)
        if not self._regrouped:
            self._after_census()
            return population.release(with_notes=self._counts_notes)
        self._allowed = {(self._regrouped.step.purpose, self._regrouped.step.round)}
        # Beside the first census, these counts would give away those of a site that left.
        return Census(notes={}, patients={})

    def _require_contributors(self, population: Population) -> None:
        for split in self._splits_used():
            if (sites := population.sites[split]) < self._policy.min_sites:
                raise Refused("min_sites", f"only {sites} sites contribute {split} patients")
        # The others have counted this site, and only it can know that they should not have.
        if self._policy.min_support <= self._size < population.floor:
            raise Refused("lower_floor", f"another site's `min_support` is {population.floor}")

    def _prepared(self) -> Weights:
        if self._weights is None:
            self._prepare()
            self._weights = Weights(self._objective.parameters())
        return self._weights

    def _move_to(self, arrays: Sequence[NDArray[Any]] | None) -> None:
        """None is where every site starts."""
        weights, self._model = self._prepared(), None
        offset = np.zeros(weights.size, np.float32) if arrays is None else join(arrays, np.float32)
        if len(offset) != weights.size or not np.isfinite(offset).all():
            raise Refused("bad_task", "the model has the wrong size, or is not finite")
        weights.move_to(offset)
        self._model = _NO_OFFSET if arrays is None else digest(offset.data)

    def _take_model(self, task: Contribute) -> None:
        """A model travels once a round, to be validated. The next round trains on from it."""
        self._prepared()
        if self._model is None or (task.arrays and task.round):
            self._move_to(task.arrays)
        if task.purpose != "final":
            return
        self._memory.forget_moments()
        # Where sites may be absent, this one may have missed that round, or its last attempt.
        # Under DP an encoder's only validation may be lost, and its final sum carries nothing.
        unscored = self.settings.pretrains and self.settings.dp.epsilon
        if not (self._policy.allow_absent_sites or unscored):
            known = self._memory.record.validated.get(task.round)
            if not known or (bytes.fromhex(known.model), known.scores) != (
                self._model,
                task.scores,
            ):
                raise Refused("bad_task", "the final model is not the one validated in its round")

    def _update(self, number: int) -> Tensors:
        weights = self._prepared()
        assert self._model is not None
        self._trained_from, self._model = self._model, None
        if self._objective.transformer and not self._moments_in_place:
            self._objective.use_moments(self._memory.moments(number - 1) if self._lineage else {})
        self._train_round(number)
        return weights.movement()

    def _train_round(self, number: int) -> None:
        train_round(self._objective, self.settings, number, self._pulse)

    def _release_scores(self, number: int, scores: Scores) -> RoundScores:
        assert self._model is not None
        self._memory.keep_validation(number, self._model.hex(), rounded(scores))
        self._after_validation(number)
        return RoundScores(scores=rounded(scores))

    def _after_validation(self, number: int) -> None:
        if number < self.settings.rounds:
            self._allowed = {("update", number + 1)}
        else:
            self._allowed = {("final", n) for n in self.settings.evaluated_rounds if n}
