"""Coding many notes on several cores, in copies of this process that share its model's memory."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn, TypeVar

from pydantic import TypeAdapter

from fedicd.corpus.notes import Note
from fedicd.secagg.masks import available_cores

# Behind one slow note, no more than this many results wait for each worker.
_MOST_WAITING = 50

T = TypeVar("T")


def usable_cores() -> int:
    """Those that this process may run on, or fewer if OMP_NUM_THREADS says so."""
    if sys.platform != "linux":
        # Elsewhere it is not safe to fork.
        return 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(available_cores(), int(asked) or 1) if asked.isdecimal() else available_cores()


def in_workers(
    work: Callable[[str], T], kind: type[T], notes: Iterable[Note], count: int
) -> Iterator[tuple[Note, T]]:
    """Each note with `work` of its text, in order. The caller must have no threads of its own.

    What a worker fails at is done again here, so an error is raised as it would be without them.
    """
    form, source, workers = TypeAdapter(kind), enumerate(notes), dict[Connection, int]()
    busy: dict[Connection, tuple[int, Note]] = {}
    done: dict[int, tuple[Note, bytes]] = {}
    try:
        with contextlib.suppress(OSError):
            for _ in range(count):
                _start(workers, lambda text: form.dump_json(work(text)))
        idle, turn = list(workers), 0
        while True:
            while idle and len(done) < _MOST_WAITING * count and (item := next(source, None)):
                busy[worker := idle.pop()] = item
                with contextlib.suppress(OSError):
                    worker.send_bytes(item[1].text.encode(errors="surrogatepass"))
            if turn in done:
                note, result = done.pop(turn)
                yield note, form.validate_json(result) if result else work(note.text)
                turn += 1
            elif not busy:
                break
            ready = wait(busy, 0 if turn in done else None) if busy else []
            for worker in [own for own in busy if own in ready]:
                number, note = busy.pop(worker)
                try:
                    done[number] = note, worker.recv_bytes()
                    idle.append(worker)
                except (EOFError, OSError):
                    done[number] = note, b""
    finally:
        for connection, pid in workers.items():
            connection.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    # Any that are left have outlived the workers.
    yield from ((note, work(note.text)) for _, note in source)


def _start(workers: dict[Connection, int], answer: Callable[[str], bytes]) -> None:
    ours, theirs = Pipe()
    with theirs:
        if not (pid := os.fork()):
            _serve(theirs, [ours, *workers], answer)
    workers[ours] = pid


def _serve(own: Connection, others: list[Connection], answer: Callable[[str], bytes]) -> NoReturn:
    """Until anything fails, as it does once the parent has gone."""
    try:
        for other in others:
            other.close()
        while True:
            own.send_bytes(answer(own.recv_bytes().decode(errors="surrogatepass")))
    finally:
        # At once, since the open files and all that is to be cleaned up are the parent's.
        os._exit(0)
