"""Hands notes to the model, the most urgent first, and follows the choice of model."""

import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from http import HTTPStatus

from fedicd.errors import FedicdError
from fedicd.reports.translation import translatable
from fedicd.review import checks
from fedicd.review.codebook import Codebook
from fedicd.review.coding.worker import MOST_LANES, Worker, WorkerLost
from fedicd.review.refusal import Refusal
from fedicd.review.store.backlog import Backlog
from fedicd.review.store.database import Database, StoreError
from fedicd.review.store.refits import Chosen, Refits

MOST_QUEUED = 2000
LONGEST_NOTE = 200_000
"""In characters. Every other note would wait minutes for one of five times that."""
# The worklist's backlog comes after both.
_OPENED, _ASKED = range(2)
_POLL_SECONDS, _RETRY_SECONDS, _OPENING_SECONDS = 0.5, 15, 10


@dataclass(order=True)
class _Task:
    urgency: int
    arrival: int
    work: Callable[[], str | None] = field(compare=False)
    done: Future[str | None] = field(compare=False, default_factory=Future)


@dataclass(frozen=True)
class _Running:
    chosen: Chosen
    worker: Worker


class Dispatcher:
    def __init__(self, database: Database, device: str, warn: Callable[[str], None]) -> None:
        """Returns once the model has loaded, or raises what kept it from that."""
        self._backlog, self._refits = Backlog(database), Refits(database)
        self._device, self._warn = device, warn
        self._tasks: queue.PriorityQueue[_Task] = queue.PriorityQueue()
        self._arrivals = itertools.count()
        self._closed, self._switching = threading.Event(), threading.Lock()
        self._running: _Running | None = None
        self._in_hand_when_lost: int | None = None
        self.problem: str | None = None
        """Why the chosen model is not the one that runs."""
        self.codebook: Codebook
        self._switch(self._refits.in_use())
        threading.Thread(target=self._follow, daemon=True).start()
        for lane in range(MOST_LANES):
            threading.Thread(target=self._dispatch, args=[lane], daemon=True).start()

    @property
    def model(self) -> Chosen | None:
        running = self._running
        return running.chosen if running and running.worker.is_alive else None

    def suggest(self, texts: Sequence[str]) -> list[Future[str | None]]:
        if self._tasks.qsize() + len(texts) > MOST_QUEUED:
            raise Refusal(
                HTTPStatus.TOO_MANY_REQUESTS,
                translatable("Over %(count)s notes would wait for the model. Send these later."),
                count=MOST_QUEUED,
                retry_after=10,
            )
        if not self.model:
            raise _no_model()
        return [self._submit(_ASKED, functools.partial(self._suggestion, text)) for text in texts]

    def draft_now(self, number: int) -> None:
        """For a note that someone has asked for. Without a model, they get it with no draft."""
        if self.model and self._backlog.text_if_waiting(number) is not None:
            done = self._submit(_OPENED, lambda: self._draft_if_waiting(number))
            with contextlib.suppress(TimeoutError, FedicdError):
                done.result(_OPENING_SECONDS)

    def close(self) -> None:
        self._closed.set()
        self._replace(None)

    def _submit(self, urgency: int, work: Callable[[], str | None]) -> Future[str | None]:
        self._tasks.put(task := _Task(urgency, next(self._arrivals), work))
        return task.done

    def _dispatch(self, lane: int) -> None:
        """Only the first lane works on the backlog, which leaves the other cores to the pages."""
        idle = False
        while not self._closed.is_set():
            # A task that waited for a lane would keep a more urgent one from it.
            if lane and lane >= (running.worker.lanes if (running := self._running) else 0):
                self._closed.wait(_POLL_SECONDS)
                continue
            try:
                task = self._tasks.get(idle, _POLL_SECONDS)
            except queue.Empty:
                idle = lane > 0 or not self._draft_oldest()
                continue
            if task.done.set_running_or_notify_cancel():
                try:
                    task.done.set_result(task.work())
                except Exception as error:
                    task.done.set_exception(error)

    def _draft_oldest(self) -> bool:
        # The service's requests report the same faults, and the note waits until they pass.
        with contextlib.suppress(Refusal, StoreError):
            if self.model and (oldest := self._backlog.oldest()):
                self._draft(*oldest)
                return True
        return False

    def _draft_if_waiting(self, number: int) -> None:
        if (text := self._backlog.text_if_waiting(number)) is not None:
            self._draft(number, text)

    def _draft(self, number: int, text: str) -> None:
        running = self._require_running()
        try:
            prediction = running.worker.code(text) if len(text) <= LONGEST_NOTE else None
        except WorkerLost:
            # The second time, it is this note that kills the model.
            if running is not self._running or self._in_hand_when_lost != number:
                self._in_hand_when_lost = number
                raise _no_model() from None
            prediction = None
        with self._switching:
            if running is self._running:
                self._backlog.keep(number, running.chosen.name, prediction)

    def _suggestion(self, text: str) -> str | None:
        while True:
            running = self._require_running()
            try:
                return running.worker.code(text)
            except WorkerLost:
                # Otherwise another model has just taken over.
                if running is self._running:
                    raise _no_model() from None

    def _require_running(self) -> _Running:
        with self._switching:
            running = self._running
        if running and running.worker.is_alive:
            return running
        raise _no_model()

    def _follow(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            chosen = None
            try:
                if (chosen := self._refits.in_use()) != self.model:
                    if self._running and not self.model:
                        self._warn(str(WorkerLost()))
                    self._switch(chosen)
                    self._warn(f"The model in use is now {chosen.name}, in {chosen.folder}.")
                self.problem = None
            except StoreError:
                continue
            except (FedicdError, OSError) as error:
                # Staff may have withdrawn the last one because it must not be used.
                self._replace(None)
                if self.problem != str(error):
                    self.problem = str(error)
                    self._warn(f"No model is running. {error}")
                # Loading is too much work to repeat at every look.
                self._closed.wait(_RETRY_SECONDS if chosen else 0)

    def _switch(self, chosen: Chosen) -> None:
        """The last model goes on coding until this one has loaded."""
        worker = Worker(chosen.folder, self._device)
        try:
            codebook = Codebook.of(chosen.folder)
            codebook.prepare()
            checks.prepare(codebook)
            worker.wait_until_loaded()
        except BaseException:
            worker.stop()
            raise
        self.codebook = codebook
        self._replace(_Running(chosen, worker))

    def _replace(self, running: _Running | None) -> None:
        with self._switching:
            last, self._running = self._running, running
            if last:
                last.worker.stop()
            if running:
                self._backlog.start_with(running.chosen.digest)


def _no_model() -> Refusal:
    return Refusal(
        HTTPStatus.SERVICE_UNAVAILABLE,
        translatable("No model is running. Try again, and if this lasts see the service's log."),
        retry_after=_RETRY_SECONDS,
    )
