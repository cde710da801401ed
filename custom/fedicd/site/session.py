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

from fedicd.models.training.assembly import Assembly
from fedicd.protocol.refusals import Held, Refused
from fedicd.protocol.replies import (
    Accepted,
    Dealt,
    Done,
    Masked,
    Offered,
    Refusal,
    Reply,
    SealedSeeds,
    Seed,
)
from fedicd.protocol.schedule import Row
from fedicd.protocol.tasks import (
    TASKS,
    Contribute,
    Finish,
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
from fedicd.secagg.fixed_point import Tensors
from fedicd.secagg.identity import Identity, Trust
from fedicd.secagg.messages import ProtocolError
from fedicd.settings import Settings
from fedicd.site.admission import admit, examine
from fedicd.site.approval.consent import Consent
from fedicd.site.approval.desk import Desk
from fedicd.site.approval.submitter import Signature
from fedicd.site.budget.spending import Spending
from fedicd.site.changes import notice_changes
from fedicd.site.differencing.holding_back import holding_back
from fedicd.site.gate import Gate
from fedicd.site.job_start import record_start
from fedicd.site.known_notes import require_same_identifiers
from fedicd.site.objections import Objections
from fedicd.site.progress import Progress
from fedicd.site.state_folder import SiteState
from fedicd.site.used_notes import on_the_same_notes, require_first_stage_unchanged

if TYPE_CHECKING:
    from fedicd.site.stage import Stage

# These leave the site as it was, and the job goes on.
_HARMLESS = ("damaged", "repeated_task")


@dataclass(repr=False)
class _Work:
    """The result of one step's local work, on its way into a sum."""

    task: Contribute
    """Without its arrays."""
    row: Row
    asked: bytes
    """The digest of that task, in any attempt."""
    basis: bytes
    vector: Update | Counts
    revealed: bool = False
    fault: ProtocolError | None = None
    """Why the true result cannot be uploaded."""


class Site:
    """Owns the protocol state, and tells its gate which reply that state produced."""

    def __init__(
        self,
        site_state: SiteState,
        identity: Identity,
        root: x509.Certificate,
        job: str,
        assembly: type[Assembly] = Assembly,
        signature: Signature = lambda: None,
    ) -> None:
        self._site_state = site_state
        self._identity = identity
        self._policy = policy = site_state.policy()
        notice_changes(site_state)
        self._trust = Trust(
            root, site_state.peers().sites, policy.min_sites, policy.allow_absent_sites
        )
        self.gate = Gate(policy.min_support, site_state.audit, job, dp_required=policy.dp.required)
        self._job_id = job
        self._assembly = assembly
        self._signature = signature
        self._desk = Desk(site_state.folder, site_state.audit)
        self._consent: Consent
        """Of the stage, once there is one."""
        self._spending: Spending | None = None
        self._stage: Stage | None = None
        self._work: _Work | None = None
        self._held: _Work | None = None
        """Unrevealed, and set aside while a new roster counts itself."""
        self._parcels: list[list[NDArray[Any]]] = []
        self._serial = 0
        self._start_attempt = 0
        self._run: str | None = None
        self._step = "start"
        self._progress = Progress(site_state, job)
        self._objections = Objections(site_state)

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
            reply = Refusal(rule=rule, request=error.request if isinstance(error, Held) else None)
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
        stage, work = self._stage, self._work
        if stage:
            spending = bool(work and work.row.split)
            self._consent.require(spending=spending, uploading=isinstance(task, Upload))
            self._objections.require_none()
        match task:
            case Regroup() if stage:
                return self._regroup(task, stage)
            case Contribute() if stage:
                return self._offer(task, stage)
            case Finish() if stage and stage.is_finished:
                self._step = "finish"
                stage.state.finish(task.signatures)
                return Done()
            case Upload() if stage and work:
                stage.before_release()
                if work.fault:
                    raise work.fault
                with self._timed(stage):
                    return _upload(task, stage, work.vector)
            case NextPiece() if stage and work:
                with self._timed(stage):
                    return Masked(arrays=work.vector.next_piece())
            case Reveal() if stage and work:
                with self._timed(stage):
                    revealed = _reveal(task, work.vector)
                work.revealed = True
                stage.revealed(work.row, task.roster)
                return revealed
            case Open() if stage and work:
                return self._open(task, stage, work)
        raise Refused("out_of_order", f"{task.kind} is not expected now")

    def _open(self, task: Open, stage: "Stage", work: _Work) -> Reply:
        if isinstance(work.vector, Update):
            with self._timed(stage):
                work.vector.verify(task.arrays, task.sealed)
            return stage.add_round(work.row, task.arrays)
        with self._timed(stage):
            totals = work.vector.open(task.arrays, task.sealed)
        released = stage.release(work.row, work.task, totals)
        if isinstance(released, Accepted):
            self._consent.hand_over(released.encoder_digest)
        return released

    def _start(self, task: Start) -> Accepted:
        if self._stage:
            if not (self._stage.hands_over or task.attempt > self._start_attempt):
                raise Refused("out_of_order", "the job has started already")
            self._stage = self._work = self._held = None
            self._progress.detach()
            # The last stage's model is in a reference cycle, and the next needs its memory.
            gc.collect()
        self._step, self._start_attempt = "start", task.attempt
        self._trust.check_names(task.sites)
        proposal = examine(task, self._site_state, self._policy)
        # Before the notes are read, since even a refusal could tell the job something of them.
        self._consent = Consent(
            proposal, self._site_state, self._policy, self._desk, self._signature, self._job_id
        )
        self._consent.require()
        job = admit(task, self._site_state, self._policy, proposal)
        known = require_same_identifiers(
            self._site_state, self._policy, job.datasets, private=job.settings.private
        )
        # A job that runs on in this process has its notes in hand, whatever the export now holds.
        if task.run != self._run:
            self._objections.first_stage = require_first_stage_unchanged(job, self._site_state)
        if task.step:
            job = on_the_same_notes(job, self._site_state)
        job = holding_back(job, self._site_state, self._policy)
        self._run = task.run
        spending = Spending(job, self._site_state, self._policy.dp, self._job_id, self._spending)
        self._spending = spending
        self._objections.watch(spending.job)
        with contextlib.suppress(OSError):
            for line in job.left_out:
                self._site_state.log(line)
        spending.reserve()
        # It brings torch, for which a refusal need not wait.
        from fedicd.site.stage import Stage

        stage = Stage(
            self._identity,
            self._trust,
            spending,
            self._site_state,
            self._policy,
            self._progress.pulse,
            self._assembly,
        )
        if not job.settings.preflight:
            known.remember()
        provenance = self._consent.provenance()
        record_start(self._site_state.audit, self._job_id, spending.job, self._policy, provenance)
        self._stage = stage
        self._progress.attach(job, stage.hardware.bytes_in_use)
        encoder_digest = job.encoder_files.digest if job.encoder_files else None
        if job.settings.preflight:
            self._consent.hand_over(encoder_digest)
        return Accepted(
            encoder_digest=encoder_digest,
            would_wait=job.settings.preflight and self._consent.would_wait,
            fewest_sites=self._trust.fewest_sites,
        )

    def _regroup(self, task: Regroup, stage: "Stage") -> Done:
        self._trust.check_names(task.sites)
        work, held = self._work, self._held
        if work and not work.revealed and work.task.purpose != "census":
            held = work
        # If this fails, no vector stays behind that the ledger may have been told to forget.
        self._work, self._held, self._step = None, None, "regroup"
        if stage.regroup(task, held.basis if held else None):
            self._held = held
        return Done()

    def _offer(self, task: Contribute, stage: "Stage") -> Offered:
        asked, work = task.model_copy(update={"attempt": 1}).digest(), self._work
        # Another attempt at the same work gets fresh keys for the vector that is already held.
        if work is None or work.asked != asked:
            if work and not work.revealed:
                raise Refused("out_of_order", "the sum before this one is not finished")
            self._work, self._step = None, f"{task.purpose} {task.round}"
            self._work = work = self._take_up(task, asked, stage)
        with self._timed(stage):
            offer = work.vector.offer(stage.context(work.basis, asked, str(task.attempt)))
        return Offered(offer=offer, size=work.vector.size)

    def _take_up(self, task: Contribute, asked: bytes, stage: "Stage") -> _Work:
        row = stage.take_turn(task)
        if self._held and task.purpose != "census":
            held, self._held = self._held, None
            if task.scores != held.task.scores:
                raise Refused("bad_task", "the threshold has changed since the last attempt")
            return replace(held, asked=asked)
        self._progress.reach(task.round if task.purpose in ("update", "validation") else None)
        basis, local = stage.contribute(row, task)
        vector: Update | Counts
        if row.releases is None:
            assert isinstance(local, Mapping)
            vector, fault = self._update(local, stage.settings)
        else:
            assert isinstance(local, np.ndarray)
            vector, fault = stage.carrier(row)(self._identity, self._trust, local), None
        vector.threads = stage.threads
        return _Work(task.model_copy(update={"arrays": []}), row, asked, basis, vector, fault=fault)

    def _update(self, moved: Tensors, settings: Settings) -> tuple[Update, ProtocolError | None]:
        try:
            return Update(self._identity, self._trust, moved, settings.value_range), None
        except ProtocolError as error:
            if not settings.private:
                raise
            # Whether an update is in range is a fact about it, so it waits for the charge.
            blank = {name: np.zeros_like(tensor) for name, tensor in moved.items()}
            return Update(self._identity, self._trust, blank, settings.value_range), error

    @contextlib.contextmanager
    def _timed(self, stage: "Stage") -> Iterator[None]:
        start = time.process_time()
        yield
        stage.state.masking_seconds += time.process_time() - start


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


def _upload(task: Upload, stage: "Stage", current: Update | Counts) -> Dealt | Masked:
    # N was counted over these sites, and holds for no others.
    if isinstance(current, Update):
        piece = current.upload(task.roster, stage.state.sites, stage.state.share)
    else:
        piece = current.upload(task.roster, stage.state.sites)
    if not piece:
        return Dealt(sealed_keys=current.sealed_keys)
    return Masked(arrays=piece, sealed_keys=current.sealed_keys)


def _reveal(task: Reveal, current: Update | Counts) -> Seed | SealedSeeds:
    if isinstance(current, Update):
        seed, sealed = current.reveal(task.roster, task.sealed_keys)
        return Seed(seed=seed, sealed=sealed)
    return SealedSeeds(sealed=current.reveal(task.roster, task.sealed_keys))
