"""The process that holds the model. It answers each line of its input with one of JSON."""

import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from fedicd.errors import FedicdError, InputError

_READY = b"true\n"
_FAILED = b"null\n"


class WorkerLost(FedicdError):
    """It was killed, most likely for its memory."""


class Worker:
    def __init__(self, folder: Path, device: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(folder), device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def wait_until_loaded(self) -> None:
        if (line := self._answer()) != _READY:
            self.stop()
            raise InputError(json.loads(line))

    def code(self, text: str) -> str | None:
        """The prediction as JSON, or None if the model failed on this text."""
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(json.dumps(text).encode() + b"\n")
            self._process.stdin.flush()
        except (OSError, ValueError):
            raise self._lost() from None
        line = self._answer()
        return None if line == _FAILED else line.decode().rstrip()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """From any thread."""
        self._process.kill()

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _answer(self) -> bytes:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()).endswith(b"\n"):
            raise self._lost()
        return line

    def _lost(self) -> WorkerLost:
        self._process.kill()
        return WorkerLost(
            f"The model's process ended with status {self._process.wait()}. Check the free memory."
        )


def _work(folder: str, device: str) -> None:
    # It ends with its input, and so with the service, also when that is killed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    # So that nothing which a library prints is taken for an answer.
    os.dup2(2, 1)

    def answer(value: object) -> None:
        try:
            answers.write(json.dumps(value).encode() + b"\n")
            answers.flush()
        except BrokenPipeError:
            os._exit(0)

    gc.disable()
    from fedicd.models.coder import Coder
    from fedicd.reports.suggestions.lines import as_fields

    try:
        coder = Coder.load(folder, device)
        # The first note builds the indexes.
        coder.sheets(["Fiebre."])
    except FedicdError as error:
        return answer(str(error))
    gc.freeze()
    gc.enable()
    answer(True)
    for line in sys.stdin.buffer:
        try:
            answer(as_fields(coder.predictions([json.loads(line)])[0]))
        except Exception as error:
            # Its message or its traceback might quote the note.
            print(f"The model failed on a note: {type(error).__name__}.", file=sys.stderr)
            answer(None)
    return None


if __name__ == "__main__":
    _work(*sys.argv[1:])
