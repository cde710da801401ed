"""A site in one stage of a job: it holds the server to the schedule, and each sum to its kind.

A server can change the order only by a `Regroup`, which every site of the roster then signs, and
which gains it nothing that another job would not.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fedicd.corpus.notes import SplitName
from fedicd.digest import digest
from fedicd.evaluation.counts import UNIT
from fedicd.models.memory import is_out_of_memory
from fedicd.models.pulse import Pulse
from fedicd.models.training.assembly import Assembly
from fedicd.models.training.noise import SecretRandom
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Done, Reply, Signed
from fedicd.protocol.schedule import Row, Schedule, Turn
from fedicd.protocol.tasks import Contribute, Regroup, Step
from fedicd.protocol.wire import WIRE_VERSION
from fedicd.secagg.contribution import Counts
from fedicd.secagg.fixed_point import Tensors
from fedicd.secagg.identity import Identity, Trust
from fedicd.secagg.masks import available_cores
from fedicd.secagg.messages import Words
from fedicd.site.admission import refusing
from fedicd.site.budget.spending import Spending
from fedicd.site.checkpoint import Record
from fedicd.site.device import site_hardware
from fedicd.site.policy import Policy
from fedicd.site.room import require_room
from fedicd.site.stage_state import StageState
from fedicd.site.state_folder import SiteState
from fedicd.site.sums.sum import BlindSum, OpenSum, Protection, Totals
from fedicd.site.sums.tables import sums_for
from fedicd.site.used_notes import keep_first_stage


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


class Stage:
    def __init__(
        self,
        identity: Identity,
        trust: Trust,
        spending: Spending,
        site_state: SiteState,
        policy: Policy,
        pulse: Pulse,
        assembly: type[Assembly],
    ) -> None:
        job = spending.job
        # For both stages of a pipeline now, and not after days of the first.
        kinds, *_ = [sums_for(stage) for stage in job.stages]
        self.settings = job.settings
        self._schedule = schedule = Schedule(job.settings)
        self._turn = Turn(schedule, resumed=job.start.step is not None)
        self._settled = b""
        """Once the opening is over, the digest of the floor, the final split and the statistics."""
        self._chain = digest(*job.start.sites)
        """The digest of every roster since the sites last came together."""
        self._charged_unbounded = False
        self._owed: tuple[SplitName, str] | None = None
        """The split and step of a noised vector that is not yet on the ledger. Charging no sooner
        than the upload makes a round free that another site's fault ends in training."""
        with _within_memory(), refusing("not_configured"):
            self.hardware = site_hardware(site_state)
            self.threads = site_state.config().threads or available_cores()
            models = assembly(job.encoder_files, self.hardware, site_state.cache())
        require_room(job, on_cpu=self.hardware.device.type == "cpu")
        self.state = state = StageState(
            identity, trust, spending, site_state, policy, schedule, models, pulse
        )
        self._sums = {name: kind(state) for name, kind in kinds.items()}
        with _running_the_model():
            state.load()

    @property
    def hands_over(self) -> bool:
        """Whether the stage has ended in a way that lets another start."""
        return self.settings.pretrains and self._turn.finished

    @property
    def is_finished(self) -> bool:
        return self._turn.finished

    def context(self, *work: bytes | str) -> bytes:
        agreed = self.state.job.terms, self.state.labels_digest, self._settled
        return digest("fedicd context", WIRE_VERSION, *agreed, self._chain, *work)

    def basis(self, step: Contribute | Step) -> bytes:
        """What the step's work rests on."""
        model = self.state.model
        lineage = model.lineage if step.purpose == "update" else ""
        return digest(step.purpose, str(step.round), model.digest or b"", lineage)

    def take_turn(self, task: Contribute) -> Row:
        return self._turn.take(task.purpose, task.round)

    def contribute(self, row: Row, task: Contribute) -> tuple[bytes, Totals | Tensors]:
        """The work's basis, and its result: counts or, for an update alone, tensors."""
        own = self._sums[row.sum]
        with _running_the_model():
            if row.takes_model:
                self._take_model(task)
            basis = self.basis(task)
            noise = self._account_for(row, own.protection)
            if isinstance(own, OpenSum):
                if own.protection is Protection.NOISED and noise is None:
                    raise Refused("job_budget", f"{row.purpose} is not in the plan")
                return basis, own.contribute(task)
            counts = own.contribute(task)
        return basis, _noised(counts, noise) if own.protection is Protection.NOISED else counts

    def carrier(self, row: Row) -> type[Counts]:
        own = self._sums[row.sum]
        assert isinstance(own, BlindSum)
        return own.carrier

    def _account_for(self, row: Row, protection: Protection) -> float | None:
        """The noise of a noised sum, or None if this site may put no patient into it."""
        state = self.state
        if protection is Protection.EXACT and not self._charged_unbounded:
            state.spending.charge_unbounded()
            self._charged_unbounded = True
        # Where the sites have too few test patients, none is scored or charged.
        if protection is not Protection.NOISED or row.split not in state.splits:
            return None
        if (use := state.spending.plan[0].get(row.split)) is None:
            return None
        self._owed = row.split, f"{row.purpose} {row.round}"
        return use.mechanism.noise

    def before_release(self) -> None:
        """Called before anything that depends on the last work's result leaves the site."""
        if self._owed:
            self.state.spending.charge(*self._owed)
        self._owed = None

    def revealed(self, row: Row, roster: bytes) -> None:
        # The roster's fresh keys tie every later sum to this run. Otherwise a server could run one
        # job twice, with two models, and take a roster's sites from both runs.
        self._chain = digest(self._chain, roster)
        if row.releases is None:
            self.state.model.update_revealed(row.round)

    def add_round(self, row: Row, total: Sequence[Words]) -> Signed:
        """`total` is the sites' verified average."""
        state = self.state
        with _within_memory():
            model = state.model.add_round(row.round, total)
        signature = state.verified.sign_round(row.round, model, state.guarantee)
        self._turn.complete(row)
        return Signed(signature=signature)

    def release(self, row: Row, task: Contribute, totals: Totals) -> Reply:
        own = self._sums[row.sum]
        assert isinstance(own, BlindSum)
        # The model is built, and in the end saved, when a sum is concluded.
        with _within_memory():
            reply = own.release(task, totals)
        if type(reply) is not row.releases and not (row.repeats and type(reply) is Done):
            raise Refused("unapproved_release", f"{row.purpose} may not release {reply.kind}")
        if not self._settled and self._schedule.ends_opening(row, reply):
            self._settle()
        self._turn.complete(row, reply)
        return reply

    def regroup(self, task: Regroup, held: bytes | None) -> bool:
        """Whether the unrevealed vector whose basis is `held` is what the step needs."""
        state, step = self.state, task.step
        self._turn.halt()
        row = self._schedule.resuming_at(step.purpose, step.round)
        # Only a start that names its step has checked the notes against those of the record.
        if not self._settled and state.job.start.step is None:
            raise Refused("out_of_order", "the stage has not reached its rounds")
        with _running_the_model():
            if not self._settled:
                self._recall()
            state.model.regroup(task)
        keeps = held == self.basis(step)
        # A held vector has the old plan's noise, so it is charged before that plan goes.
        if keeps:
            self.before_release()
        self._owed, self._charged_unbounded = None, False
        state.spending.replan(step, held=keeps)
        state.sites, state.regrouped = frozenset(task.sites), task.model_copy(update={"arrays": []})
        self._chain = digest(state.regrouped.digest(), self.basis(step), state.model.lineage)
        self._turn.regroup(row)
        return keeps

    def _settle(self) -> None:
        """The sites have agreed on all that the rounds need."""
        state = self.state
        floor, split = state.population.floor, state.population.final_split
        keep_first_stage(state.job, state.site_state)
        record = Record(
            floor=floor, final_split=split, labels=state.labels, opening=self._chain.hex()
        )
        state.checkpoint.begin(record, state.job.notes, state.statistics, state.words)
        self._bind(record)

    def _recall(self) -> None:
        record = self.state.checkpoint.recall()
        if record.floor < self.state.policy.min_support:
            raise Refused("no_checkpoint", "the policy's min_support was raised since")
        self.state.restore(record)
        self._bind(record)

    def _bind(self, record: Record) -> None:
        agreed = record.model_dump_json(include={"floor", "final_split"})
        tables = sorted(self.state.statistics.items())
        arrays = (array.data for _, table in tables for _, array in sorted(table.items()))
        self._settled = digest(agreed, *arrays)

    def _take_model(self, task: Contribute) -> None:
        state = self.state
        state.model.take(task, state.guarantee)
        if task.purpose != "final":
            return
        state.checkpoint.forget_moments()
        # Where sites may be absent, this one may have missed that round, or its last attempt.
        # Under DP an encoder's only validation may be lost, and its final sum carries nothing.
        unscored = self.settings.pretrains and self.settings.private
        if not (state.policy.allow_absent_sites or unscored):
            known = state.checkpoint.record.validated.get(task.round)
            offered = state.model.digest, task.scores
            if not known or (bytes.fromhex(known.model), known.scores) != offered:
                raise Refused("bad_task", "the final model is not the one validated in its round")


def _noised(counts: Totals, deviation: float | None) -> Totals:
    """Each site adds all the noise that its own patients need, and relies on no other's."""
    if deviation is None:
        return np.zeros_like(counts)
    noise = SecretRandom().normal(len(counts)).numpy() * deviation * UNIT
    return counts + noise.round().astype(np.int64)
