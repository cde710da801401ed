"""The processes that hold the model: one that loads it, and copies that share its memory."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TYPE_CHECKING

from fedicd.errors import FedicdError, InputError
from fedicd.garbage import making_lasting_objects

if TYPE_CHECKING:
    from fedicd.models.coder import Coder

MOST_LANES = 8
"""How many notes can be coded at once."""


class WorkerLost(FedicdError):
    """It was stopped or killed."""

    def __init__(self) -> None:
        super().__init__("The model's process has ended. Check the free memory.")


class Worker:
    def __init__(self, folder: Path, device: str) -> None:
        self._lanes, theirs = zip(*(Pipe() for _ in range(MOST_LANES)), strict=True)
        descriptors = [own.fileno() for own in theirs]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(folder), device, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,
        )
        for own in theirs:
            own.close()
        # The one that was used last has the warmest caches.
        self._idle: queue.LifoQueue[Connection] = queue.LifoQueue()
        self._stopping = threading.Lock()
        self.lanes = 0

    def wait_until_loaded(self) -> None:
        try:
            answer = json.loads(self._lanes[0].recv_bytes())
        except (EOFError, OSError):
            raise WorkerLost from None
        if isinstance(answer, str):
            raise InputError(answer)
        self.lanes = answer
        for lane in self._lanes[:answer]:
            self._idle.put(lane)

    def code(self, text: str) -> str | None:
        """The prediction as JSON, or None if the model failed on this text. From any thread."""
        lane = self._idle.get()
        try:
            lane.send_bytes(text.encode())
            return lane.recv_bytes().decode() or None
        except (EOFError, OSError):
            self.stop()
            raise WorkerLost from None
        finally:
            self._idle.put(lane)

    @property
    def is_alive(self) -> bool:
        return not self._stopping.locked() and self._process.poll() is None

    def stop(self) -> None:
        if self._stopping.acquire(blocking=False):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def _load(folder: str, device: str) -> "Coder":
    with making_lasting_objects():
        from fedicd.models.coder import Coder

        coder = Coder.load(folder, device)
        # The first note builds the indexes.
        coder.sheets(["Juicio clínico: HTA. Fractura de fémur."])
    return coder


def _work(folder: str, device: str, *descriptors: str) -> None:
    lanes = [Connection(int(own)) for own in descriptors]
    try:
        coder = _load(folder, device)
    except FedicdError as error:
        lanes[0].send_bytes(json.dumps(str(error)).encode())
        return
    from fedicd.reports.suggestions.lines import as_fields

    count = min(coder.copies, len(lanes))
    lanes[0].send_bytes(json.dumps(count).encode())
    own = next((lane for lane in lanes[1:count] if not os.fork()), lanes[0])
    lanes.clear()
    while True:
        text = own.recv_bytes().decode()
        try:
            answer = json.dumps(as_fields(coder.predictions([text])[0]))
        except Exception as error:
            # Its message or its traceback might quote the note.
            print(f"The model failed on a note: {type(error).__name__}.", file=sys.stderr)
            answer = ""
        own.send_bytes(answer.encode())


if __name__ == "__main__":
    # Each ends with its lane, and so with the service, also when that is killed.
    with contextlib.suppress(EOFError, ConnectionError):
        _work(*sys.argv[1:])
