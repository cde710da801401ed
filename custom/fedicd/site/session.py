"""A site in one job: it answers each task, or refuses it by naming a rule."""

import contextlib
import errno
import gc
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from cryptography import x509
from numpy.typing import NDArray

from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import (
    Accepted,
    Done,
    Masked,
    Offered,
    Refusal,
    Reply,
    SealedSeeds,
    Seed,
)
from fedicd.protocol.tasks import (
    TASKS,
    Contribute,
    NextPiece,
    Open,
    Parcel,
    Regroup,
    Reveal,
    Start,
    Task,
    Upload,
)
from fedicd.protocol.wire import WIRE_VERSION, Damaged, Packet, unpack
from fedicd.secagg.contribution import Counts, Update
from fedicd.secagg.identity import Identity, Trust
from fedicd.secagg.messages import ProtocolError
from fedicd.settings import Settings
from fedicd.site.admission import admit
from fedicd.site.budget.spending import Spending
from fedicd.site.gate import Gate
from fedicd.site.progress import Progress
from fedicd.site.state_folder import SiteState
from fedicd.site.used_notes import on_the_same_notes, require_first_stage_unchanged

if TYPE_CHECKING:
    from fedicd.site.steps import Steps, Totals

# These leave the site as it was, and the job goes on.
_HARMLESS = ("damaged", "repeated_task")


@dataclass(repr=False)
class _Work:
    """The result of one step's local work, on its way into a sum."""

    task: Contribute
    """Without its arrays."""
    asked: bytes
    """The digest of that task, in any attempt."""
    basis: bytes
    vector: Update | Counts
    conclude: "Callable[[Totals], Reply] | None" = None
    revealed: bool = False
    fault: ProtocolError | None = None
    """Why the true result cannot be uploaded."""


class Site:
    """Owns the protocol state, and tells its gate which reply that state produced."""

    def __init__(
        self, site_state: SiteState, identity: Identity, root: x509.Certificate, job: str
    ) -> None:
        self._site_state = site_state
        self._identity = identity
        self._policy = policy = site_state.policy()
        self._trust = Trust(
            root, site_state.peers().sites, policy.min_sites, policy.allow_absent_sites
        )
        self.gate = Gate(policy.min_support, site_state.audit, job, dp_required=policy.dp.required)
        self._job_id = job
        self._spending: Spending | None = None
        self._steps: Steps | None = None
        self._work: _Work | None = None
        self._held: _Work | None = None
        """Unrevealed, and set aside while a new roster counts itself."""
        self._parcels: list[list[NDArray[Any]]] = []
        self._serial = 0
        self._start_attempt = 0
        self._run: str | None = None
        self._step = "start"
        self._progress = Progress(site_state, job)

    def answer(
        self, packet: Mapping[str, Any], aborted: Callable[[], bool] = lambda: False
    ) -> Packet:
        """Never raises: an exception's text could hold a note, so it stays in the site's log."""
        serial = None
        reply: Reply
        try:
            task = _read(packet)
            serial = task.serial
            with self._progress.working(aborted):
                reply = self._handle(task)
        except Exception as error:
            rule = _rule_for(error)
            if self._spending and rule not in _HARMLESS:
                self._spending.release()
            with contextlib.suppress(OSError):
                unforeseen = error if rule == "site_error" else None
                self._site_state.log(f"{self._step}: refused by {rule}. {error}", unforeseen)
            reply = Refusal(rule=rule)
        return self.gate.expect(reply.model_copy(update={"serial": serial}), self._step)

    def _handle(self, task: Task) -> Reply:
        if task.serial is not None:
            if task.serial <= self._serial:
                raise Refused("repeated_task")
            self._serial = task.serial
        parcels, self._parcels = [*self._parcels[: task.parcels], task.arrays], []
        if len(parcels) <= task.parcels:
            raise Refused("out_of_order", "a parcel is missing")
        if isinstance(task, Parcel):
            self._parcels = parcels
            return Done()
        whole = [array for parcel in parcels for array in parcel]
        task = task.model_copy(update={"arrays": whole, "parcels": 0, "serial": None})
        if isinstance(task, Start):
            return self._start(task)
        steps, work = self._steps, self._work
        match task:
            case Regroup() if steps:
                return self._regroup(task, steps)
            case Contribute() if steps:
                return self._offer(task, steps)
            case Upload() if steps and work:
                steps.before_release()
                if work.fault:
                    raise work.fault
                with self._timed(steps):
                    return _upload(task, steps, work.vector)
            case NextPiece() if steps and work:
                with self._timed(steps):
                    return Masked(arrays=work.vector.next_piece())
            case Reveal() if steps and work:
                opening = work.vector.reveal(task.roster)
                work.revealed = True
                steps.revealed(work.task, task.roster)
                return (
                    Seed(seed=opening)
                    if isinstance(opening, bytes)
                    else SealedSeeds(sealed=opening)
                )
            case Open() if steps and work and isinstance(work.vector, Counts) and work.conclude:
                each = len(task.arrays) // max(len(task.sealed), 1)
                uploads = {
                    s: task.arrays[n * each : (n + 1) * each] for n, s in enumerate(task.sealed)
                }
                with self._timed(steps):
                    totals = work.vector.open(uploads, task.sealed)
                return work.conclude(totals)
        raise Refused("out_of_order", f"{task.kind} is not expected now")

    def _start(self, task: Start) -> Accepted:
        if self._steps:
            if not (self._steps.hands_over or task.attempt > self._start_attempt):
                raise Refused("out_of_order", "the job has started already")
            self._steps = self._work = self._held = None
            self._progress.detach()
            # The last stage's model is in a reference cycle, and the next needs its memory.
            gc.collect()
        self._step, self._start_attempt = "start", task.attempt
        self._trust.check_names(task.sites)
        job = admit(task, self._site_state, self._policy)
        # A job that runs on in this process has its notes in hand, whatever the export now holds.
        if task.run != self._run:
            require_first_stage_unchanged(job, self._site_state)
        if task.step:
            job = on_the_same_notes(job, self._site_state)
        self._run = task.run
        spending = Spending(job, self._site_state, self._policy.dp, self._job_id, self._spending)
        self._spending = spending
        spending.reserve()
        kind = _steps_for(job.settings)
        steps = kind(
            self._identity.name, spending, self._site_state, self._policy, self._progress.pulse
        )
        self._steps = steps
        self._progress.attach(job, steps.hardware.bytes_in_use)
        return Accepted(
            encoder_digest=job.encoder_files.digest if job.encoder_files else None,
            fewest_sites=self._trust.fewest_sites,
        )

    def _regroup(self, task: Regroup, steps: "Steps") -> Done:
        self._trust.check_names(task.sites)
        work, held = self._work, self._held
        if work and not work.revealed and work.task.purpose != "census":
            held = work
        # If this fails, no vector stays behind that the ledger may have been told to forget.
        self._work, self._held, self._step = None, None, "regroup"
        if steps.regroup(task, held.basis if held else None):
            self._held = held
        return Done()

    def _offer(self, task: Contribute, steps: "Steps") -> Offered:
        asked, work = task.model_copy(update={"attempt": 1}).digest(), self._work
        # Another attempt at the same work gets fresh keys for the vector that is already held.
        if work is None or work.asked != asked:
            if work and not work.revealed:
                raise Refused("out_of_order", "the sum before this one is not finished")
            self._work, self._step = None, f"{task.purpose} {task.round}"
            self._work = work = self._take_up(task, asked, steps)
        with self._timed(steps):
            offer = work.vector.offer(steps.context(work.basis, asked, str(task.attempt)))
        return Offered(offer=offer, size=work.vector.size)

    def _take_up(self, task: Contribute, asked: bytes, steps: "Steps") -> _Work:
        if self._held and task.purpose != "census":
            steps.take_turn(task)
            held, self._held = self._held, None
            if task.scores != held.task.scores:
                raise Refused("bad_task", "the threshold has changed since the last attempt")
            return replace(held, asked=asked)
        self._progress.reach(task.round if task.purpose in ("update", "validation") else None)
        basis, local = steps.begin(task)
        task = task.model_copy(update={"arrays": []})
        if not isinstance(local, Mapping):
            counts = Counts(self._identity, self._trust, local.counts)
            work = _Work(task, asked, basis, counts, local.conclude)
        else:
            fault, value_range = None, steps.settings.value_range
            try:
                update = Update(self._identity, self._trust, local, value_range)
            except ProtocolError as error:
                if not steps.settings.dp.epsilon:
                    raise
                # Whether an update is in range is a fact about it, so it waits for the charge.
                blank = {name: np.zeros_like(tensor) for name, tensor in local.items()}
                update, fault = Update(self._identity, self._trust, blank, value_range), error
            work = _Work(task, asked, basis, update, fault=fault)
        work.vector.threads = steps.threads
        return work

    @contextlib.contextmanager
    def _timed(self, steps: "Steps") -> Iterator[None]:
        start = time.process_time()
        yield
        steps.masking_seconds += time.process_time() - start


def _steps_for(settings: Settings) -> "type[Steps]":
    """These bring torch, for which a refusal need not wait."""
    if settings.dp.epsilon:
        from fedicd.site.private_steps import PrivateCodingSteps, PrivatePretrainingSteps

        return PrivatePretrainingSteps if settings.pretrains else PrivateCodingSteps
    from fedicd.site.coding_steps import CodingSteps
    from fedicd.site.pretraining_steps import PretrainingSteps

    return PretrainingSteps if settings.pretrains else CodingSteps


def _rule_for(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            return "disk_full"
        cause = cause.__context__
    if isinstance(error, Refused):
        return error.rule
    return error.fault if isinstance(error, ProtocolError) else "site_error"


def _read(packet: Mapping[str, Any]) -> Task:
    if packet.get("version") != WIRE_VERSION:
        raise Refused("version", f"this site runs {WIRE_VERSION}")
    try:
        return unpack(TASKS, packet)
    except Damaged as error:
        raise Refused("damaged", str(error)) from None
    except ValueError as error:
        raise Refused("bad_task", str(error)) from None


def _upload(task: Upload, steps: "Steps", current: Update | Counts) -> Masked:
    # N was counted over these sites, and holds for no others.
    if isinstance(current, Update):
        return Masked(arrays=current.upload(task.roster, steps.sites, steps.share))
    return Masked(arrays=current.upload(task.roster, steps.sites))
