"""A site in one job: it answers each task, or refuses it by naming a rule."""

import contextlib
import errno
import gc
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from cryptography import x509
from numpy.typing import NDArray

from fedicd.digest import digest
from fedicd.federation.admission import admit
from fedicd.federation.home import Home
from fedicd.federation.spending import Spending
from fedicd.federation.tasks import (
    TASKS,
    Contribute,
    NextPiece,
    Open,
    Parcel,
    Reveal,
    Start,
    Task,
    Upload,
)
from fedicd.privacy.gate import Gate
from fedicd.privacy.replies import (
    Accepted,
    Done,
    Masked,
    Offered,
    Refusal,
    Reply,
    SealedSeeds,
    Seed,
)
from fedicd.privacy.rules import Refused
from fedicd.privacy.wire import WIRE_VERSION, Packet, unpack
from fedicd.secagg.contribution import Counts, Update
from fedicd.secagg.identity import Identity, Trust
from fedicd.secagg.messages import ProtocolError
from fedicd.settings import Settings

if TYPE_CHECKING:
    from fedicd.federation.steps import Steps

_SECONDS_BETWEEN_LOG_LINES = 10


class Site:
    """Owns the protocol state, and tells its gate which reply that state produced."""

    def __init__(self, home: Home, identity: Identity, root: x509.Certificate, job: str) -> None:
        self._home = home
        self._identity = identity
        self._policy = policy = home.policy()
        self._trust = Trust(root, home.peers().sites, policy.min_sites, policy.allow_absent_sites)
        self.gate = Gate(policy.min_support, home.audit, job, dp_required=policy.dp.required)
        self._job_id = job
        self._spending: Spending | None = None
        self._steps: Steps | None = None
        self._sum: Update | Counts | None = None
        self._parcels: list[NDArray[Any]] = []
        self._work = b""
        self._revealed = True
        self._step = "start"
        self._aborted: Callable[[], bool] = lambda: False
        self._logged_at = time.monotonic()

    def answer(
        self, packet: Mapping[str, Any], aborted: Callable[[], bool] = lambda: False
    ) -> Packet:
        """Never raises: an exception's text could hold a note, so it stays in the site's log."""
        self._aborted, self._logged_at = aborted, time.monotonic()
        reply: Reply
        try:
            reply = self._handle(_read(packet))
        except Exception as error:
            rule = _rule_for(error)
            if self._spending:
                self._spending.release()
            with contextlib.suppress(OSError):
                unforeseen = error if rule == "site_error" else None
                self._home.log(f"{self._step}: refused by {rule}. {error}", unforeseen)
            reply = Refusal(rule=rule)
        self.gate.expect(reply, self._step)
        return reply.pack()

    def _handle(self, task: Task) -> Reply:
        self._parcels += task.arrays
        if isinstance(task, Parcel):
            return Done()
        task, self._parcels = task.model_copy(update={"arrays": self._parcels}), []
        if isinstance(task, Start) and self._steps and self._steps.hands_over:
            self._steps, self._sum, self._step = None, None, "start"
            del self._conclude
            # The last stage's model is in a reference cycle, and the next needs its memory.
            gc.collect()
        steps, current = self._steps, self._sum
        match task:
            case Start() if steps is None:
                return self._start(task)
            case Contribute() if steps:
                return self._offer(task, steps)
            case Upload() if steps and current:
                with self._timed(steps):
                    return _upload(task, steps, current)
            case NextPiece() if steps and current:
                with self._timed(steps):
                    return Masked(arrays=current.next_piece())
            case Reveal() if steps and current:
                opening = current.reveal(task.roster)
                self._revealed = True
                # The roster's fresh keys tie every later sum to this run. Otherwise a server could
                # run one job twice, with two models, and take a roster's sites from both runs.
                steps.terms = digest(steps.terms, task.roster)
                return (
                    Seed(seed=opening)
                    if isinstance(opening, bytes)
                    else SealedSeeds(sealed=opening)
                )
            case Open() if steps and isinstance(current, Counts):
                each = len(task.arrays) // max(len(task.sealed), 1)
                uploads = {
                    s: task.arrays[n * each : (n + 1) * each] for n, s in enumerate(task.sealed)
                }
                with self._timed(steps):
                    totals = current.open(uploads, task.sealed)
                return self._conclude(totals)
        raise Refused("out_of_order", f"{task.kind} is not expected now")

    def _start(self, task: Start) -> Accepted:
        self._trust.check_names(task.sites)
        job = admit(task, self._home, self._policy)
        spending = Spending(job, self._home, self._policy.dp, self._job_id, self._spending)
        self._spending = spending
        spending.reserve()
        kind = _steps_for(job.settings)
        self._steps = kind(self._identity.name, spending, self._home, self._policy, self._pulse)
        return Accepted(encoder_digest=job.checkpoint.digest if job.checkpoint else None)

    def _offer(self, task: Contribute, steps: "Steps") -> Offered:
        work = task.model_copy(update={"attempt": 1}).digest()
        # Another attempt at the same work gets fresh keys for the vector that is already held.
        if self._sum is None or work != self._work:
            if not self._revealed:
                raise Refused("out_of_order", "the sum before this one is not finished")
            self._sum, self._step = None, f"{task.purpose} {task.round}"
            local = steps.begin(task)
            if not isinstance(local, Mapping):
                self._sum = Counts(self._identity, self._trust, local.counts)
                self._conclude = local.conclude
            else:
                self._sum = Update(self._identity, self._trust, local, steps.settings.value_range)
            self._sum.threads = steps.threads
            self._work, self._revealed = work, False
        with self._timed(steps):
            offer = self._sum.offer(digest("fedicd context", steps.terms, work, str(task.attempt)))
        return Offered(offer=offer, size=self._sum.size)

    @contextlib.contextmanager
    def _timed(self, steps: "Steps") -> Iterator[None]:
        start = time.process_time()
        yield
        steps.masking_seconds += time.process_time() - start

    def _pulse(self, activity: str, done: int, total: int) -> None:
        if self._aborted():
            raise Refused("site_error", "the job was aborted")
        if time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
            self._logged_at = time.monotonic()
            self._home.log(f"progress: {activity}, {done} of {total}")


def _steps_for(settings: Settings) -> "type[Steps]":
    """These bring torch, for which a refusal need not wait."""
    if settings.dp.epsilon:
        from fedicd.federation.private_steps import PrivateCodingSteps, PrivatePretrainingSteps

        return PrivatePretrainingSteps if settings.pretrains else PrivateCodingSteps
    from fedicd.federation.coding_steps import CodingSteps
    from fedicd.federation.pretraining_steps import PretrainingSteps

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
    except ValueError as error:
        raise Refused("bad_task", str(error)) from None


def _upload(task: Upload, steps: "Steps", current: Update | Counts) -> Masked:
    # N, the label set and the floor were all counted over the job's sites, and hold for no others.
    if isinstance(current, Update):
        return Masked(arrays=current.upload(task.roster, steps.sites, steps.share))
    return Masked(arrays=current.upload(task.roster, steps.sites))
