"""One kit runs once. Two processes with one name take turns to log in, and every job hangs."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from fedicd.errors import InputError
from fedicd.files import write_file
from fedicd.flare.kit import Kit
from fedicd.flare.patches import PROGRAMS

_LOCK = "start.lock"
# NVFlare's own `start.sh` refuses to run while the process that this file names is alive.
_DAEMON_FILE = "daemon_pid.fl"
# The processes of a `fedicd start` that was just killed take a moment to end.
_ENDING_SECONDS = 5


@contextlib.contextmanager
def sole_use(kits: Sequence[Kit]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kit in dict.fromkeys(kits):
            stack.enter_context(_locked(kit, kit.folder))
            # A copy of the kit has the same name and the same state folder.
            if kit.role == "site":
                stack.enter_context(_locked(kit, kit.site_state().folder))
            _require_idle(kit)
            write_file(kit.folder / _DAEMON_FILE, f"{os.getpid()}\n")
            stack.callback((kit.folder / _DAEMON_FILE).unlink, missing_ok=True)
        yield


def _locked(kit: Kit, folder: Path) -> contextlib.AbstractContextManager[object]:
    try:
        return FileLock(folder / _LOCK, mode=0o600).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{kit.name} is already running: a `fedicd start` uses {folder}. "
            "Leave that one running, or stop it or its service first."
        ) from None


def _require_idle(kit: Kit) -> None:
    """NVFlare's own scripts take no lock, and the first release could leave a process behind."""
    deadline = time.monotonic() + _ENDING_SECONDS
    while found := [str(p.pid) for p in psutil.process_iter(["cmdline"]) if _runs(kit, p)]:
        if time.monotonic() > deadline:
            raise InputError(
                f"{kit.name} is already running: NVFlare's own script started it, or an earlier "
                f"`fedicd start` left it behind. End it with `kill {' '.join(found)}`, "
                "and start again."
            )
        time.sleep(0.2)


def _runs(kit: Kit, process: psutil.Process) -> bool:
    words = process.info["cmdline"] or []
    if any(word.startswith(f"{PROGRAMS}.") for word in words):
        path = kit.folder
    elif words and Path(words[0]).name == "bash":
        # Between its attempts, this script is all that there is of the kit.
        path, words = kit.startup / "sub_start.sh", words[1:2]
    else:
        return False
    return any(word.startswith("/") and os.path.realpath(word) == str(path) for word in words)
