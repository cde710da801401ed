"""Work on many notes on several cores, in copies of this process that share its memory.

The process does its own share, and also whatever a copy fails at or does not answer. So a copy that
dies, or waits for a lock that another thread held when it was made, costs only time.
"""

import contextlib
import gc
import operator
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from fedicd.garbage import no_collections
from fedicd.secagg.masks import available_cores

# Beyond these, one process could not take in the results, and each copy costs memory.
_MOST_CORES = 8
# With less work left than this, copies would take longer to make than they save.
_SECONDS_WORTH_COPIES = 0.25
_PATIENCE_SECONDS = 10
# What a copy is given ahead, and how many results wait for each core behind one slow note.
_IN_HAND, _MOST_WAITING = 4, 25
# Many items are handed over a few at a time, since each handing takes as long as a small one.
_FEWEST_LOTS, _LARGEST_LOT = 500, 6

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """Those that this process may run on, or fewer if OMP_NUM_THREADS says so."""
    if sys.platform != "linux":
        # Elsewhere it is not safe to fork.
        return 1
    asked, most = os.environ.get("OMP_NUM_THREADS", ""), min(available_cores(), _MOST_CORES)
    return min(most, int(asked) or 1) if asked.isdecimal() else most


def on_cores(work: Callable[[Item], Result], items: Sequence[Item], cores: int) -> Iterator[Result]:
    """As `map`, but an error may come a few items early. `streamed` says what `work` may do."""
    size = min(1 + len(items) // _FEWEST_LOTS, _LARGEST_LOT)

    def lot(start: int) -> list[Result]:
        return [work(items[place]) for place in range(start, min(start + size, len(items)))]

    if cores == 1:
        return (work(item) for item in items)
    return (own for _, done in streamed(lot, range(0, len(items), size), cores) for own in done)


def streamed(
    work: Callable[[Item], Result], items: Iterable[Item], cores: int
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order.

    `work` may run in a copy, where all that it changes is lost, and where neither a GPU nor torch's
    threads can be used.
    """
    source, seconds = iter(items), 0.0
    for done, item in enumerate(source):
        start = time.monotonic()
        result = work(item)
        # The first loads compiled code and tables, which the copies then share.
        seconds += (time.monotonic() - start) * (done > 0)
        yield item, result
        left = operator.length_hint(source, done)
        if cores > 1 and done and seconds / done * left >= _SECONDS_WORTH_COPIES:
            yield from _shared_out(work, source, cores)


@dataclass(repr=False)
class _Task(Generic[Item, Result]):
    item: Item
    copy: "_Copy | None" = None
    """While one has it."""
    results: Sequence[Result] = ()
    """One, unless it has failed."""


def _shared_out(
    work: Callable[[Item], Result], source: Iterator[Item], cores: int
) -> Iterator[tuple[Item, Result]]:
    tasks, copies = deque[_Task[Item, Result]](), list[_Copy]()
    coming = map(_Task[Item, Result], source)

    def take() -> _Task[Item, Result] | None:
        if len(tasks) >= _MOST_WAITING * cores or not (task := next(coming, None)):
            return None
        tasks.append(task)
        return task

    def most_in_hand() -> int:
        """Fewer towards the end, or this process would be left waiting."""
        return min(_IN_HAND, 1 + operator.length_hint(source, sys.maxsize) // cores)

    try:
        with contextlib.suppress(OSError):
            for _ in range(cores - 1):
                copies.append(_Copy(work, copies))
        while True:
            for copy in copies:
                copy.collect()
                while copy.has_fewer_than(most_in_hand()) and (task := take()):
                    copy.give(task)
            if tasks and not tasks[0].copy:
                task = tasks.popleft()
                # Doing it again raises an error at its own note.
                yield task.item, task.results[0] if task.results else work(task.item)
            elif task := take():
                with contextlib.suppress(Exception):
                    task.results = [work(task.item)]
            elif tasks and tasks[0].copy:
                tasks[0].copy.wait()
            else:
                return
    finally:
        for copy in copies:
            copy.end()


class _Copy:
    """Items and results lie in files in memory, so that neither side waits for the other to read.

    Only this process and its copy hold them, which is why they can be pickles.
    """

    def __init__(self, work: Callable[[Any], Any], others: Sequence["_Copy"]) -> None:
        self._tasks, self._given = deque[_Task[Any, Any]](), 0
        self._line, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as opened:
            opened.enter_context(self._line)
            self._files = []
            for _ in range(_IN_HAND):
                self._files.append(os.memfd_create("fedicd"))
                opened.callback(os.close, self._files[-1])
            # A copy must not clean up what is garbage here, such as a temporary folder.
            with no_collections():
                if not (pid := os.fork()):
                    _serve(work, theirs, self._files, [own._line for own in (self, *others)])
            self._pid, self._opened = pid, opened.pop_all()
        self._answers = select.poll()
        self._answers.register(self._line, select.POLLIN)

    def has_fewer_than(self, tasks: int) -> bool:
        return bool(self._pid) and len(self._tasks) < tasks

    def give(self, task: _Task[Any, Any]) -> None:
        task.copy, self._given = self, self._given + 1
        self._tasks.append(task)
        try:
            _send(self._line, self._files[self._given % _IN_HAND], task.item)
        except OSError:
            self.end()

    def collect(self) -> None:
        while self._tasks and self._answers.poll(0):
            try:
                number = self._given - len(self._tasks) + 1
                self._tasks[0].results = [_receive(self._line, self._files[number % _IN_HAND])]
                self._tasks.popleft().copy = None
            except (EOFError, OSError):
                self.end()

    def wait(self) -> None:
        if not self._answers.poll(1000 * _PATIENCE_SECONDS):
            self.end()

    def end(self) -> None:
        while self._tasks:
            self._tasks.pop().copy = None
        if pid := self._pid:
            self._pid = 0
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                _reap_meanwhile(pid)
            self._opened.close()


def _reap_meanwhile(pid: int) -> None:
    """Freeing its memory takes a while."""
    # A Python that is ending would wait for ever for a new thread.
    if not sys.is_finalizing():
        with contextlib.suppress(RuntimeError):
            return threading.Thread(target=_reap, args=[pid]).start()
    return _reap(pid)


def _reap(pid: int) -> None:
    # Whoever ignores SIGCHLD finds no child that has ended.
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _send(line: socket.socket, file: int, value: Any) -> None:
    pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    if os.pwrite(file, pickled, 0) < len(pickled):
        raise OSError("there is no memory left")
    line.sendall(len(pickled).to_bytes(8), socket.MSG_NOSIGNAL)


def _receive(line: socket.socket, file: int) -> Any:
    """Raises EOFError if the other side has gone."""
    size = int.from_bytes(line.recv(8, socket.MSG_WAITALL))
    return pickle.loads(os.pread(file, size, 0))


def _serve(
    work: Callable[[Any], Any], line: socket.socket, files: list[int], others: list[socket.socket]
) -> NoReturn:
    """Until anything fails, as it does once the parent has gone."""
    try:
        gc.freeze()
        gc.enable()
        for other in others:
            other.close()
        for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        with contextlib.suppress(OSError):
            # When memory runs out, the system is to end a copy and not the job.
            Path("/proc/self/oom_score_adj").write_text("1000")
        given = 0
        while True:
            file = files[(given := given + 1) % _IN_HAND]
            item = _receive(line, file)
            # If it hung and its parent were killed, it would hold the parent's locks for ever.
            signal.setitimer(signal.ITIMER_REAL, _PATIENCE_SECONDS)
            _send(line, file, work(item))
            signal.setitimer(signal.ITIMER_REAL, 0)
    finally:
        # At once, since the open files and all that is to be cleaned up are the parent's.
        os._exit(0)
