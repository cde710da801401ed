"""Runs one program, and ends it and all that it started as soon as fedicd has ended.

After `kill -9`, fedicd cannot clean up, so this process stands between the two. Its standard input
is a pipe that only fedicd holds open, and the system closes that however fedicd ends. It is run as
a script, and imports nothing of fedicd's, so that it stays small.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
from collections.abc import Sequence

import psutil

# From <linux/prctl.h>.
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.2


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _wait(child: int) -> int:
    """Until the child or fedicd ends. Returns an exit status, as a shell would give it."""
    while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
    return 1


def _end_descendants() -> None:
    # Again and again, because one may start another between the listing and the kill.
    with contextlib.suppress(ChildProcessError):
        while True:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            os.wait()


def keep(command: Sequence[str]) -> int:
    # NVFlare starts each job in a session of its own. If its parent dies, it now falls to us.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            # NVFlare signals its own process group, and must not take this process with it.
            start_new_session=True,
            # For when this process is killed together with fedicd.
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}. Install it.", file=sys.stderr)
        return 1
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child.pid, number))
    status = _wait(child.pid)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _end_descendants()
    return status


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1:]))
