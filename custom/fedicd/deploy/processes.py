"""Starting NVFlare's processes, and leaving none behind."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

from fedicd.deploy import keeper
from fedicd.errors import FedicdError, InputError
from fedicd.flare import patches
from fedicd.flare.kit import Kit


def free_port() -> int:
    """Not one that the system gives out by itself, which could be gone before a server starts."""
    for port in random.SystemRandom().sample(range(20_000, 32_768), 100):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise FedicdError("No port on 127.0.0.1 is free. Stop what holds those from 20000 up.")


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    # The kits' scripts run whichever `python3` comes first.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    inherited = {name: value for name, value in os.environ.items() if name != "NVFL_WORKSPACE"}
    return {**inherited, "PATH": path, **patches.ENVIRONMENT, **(extra or {})}


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cut the clean-up short."""
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Processes:
    """Each runs under a keeper, which passes on SIGTERM and the exit status."""

    def __init__(self, extra_environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment(extra_environment)
        self.started: dict[str, subprocess.Popen[bytes]] = {}
        self._kits: set[Kit] = set()
        self._seen: set[psutil.Process] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _uninterrupted():
            # NVFlare starts each job in a session of its own, so a process group would miss it.
            # Stopped first, so that none starts another between the listing and the kill.
            for number in (signal.SIGSTOP, signal.SIGKILL):
                self._remember_descendants()
                for process in self._seen:
                    with contextlib.suppress(psutil.Error):
                        process.send_signal(number)
            for child in self.started.values():
                child.communicate()
            psutil.wait_procs(list(self._seen), timeout=3)

    def start(
        self, name: str, command: Sequence[str | Path], folder: Path, log: Path | None
    ) -> None:
        with log.open("ab") if log else contextlib.nullcontext() as output:
            self.started[name] = subprocess.Popen(
                [sys.executable, "-P", keeper.__file__, *command],
                cwd=folder,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._seen.add(psutil.Process(self.started[name].pid))

    def start_kit(self, kit: Kit, *, quiet: bool = True) -> None:
        if kit in self._kits:
            raise InputError(f"{kit.folder} is given twice. Give each kit once.")
        self._kits.add(kit)
        # A hospital may have the same name in two federations.
        name = str(kit.folder) if kit.name in self.started else kit.name
        command = ["bash", str(kit.startup / "sub_start.sh"), "--once"]
        self.start(name, command, kit.folder, kit.folder / "console.log" if quiet else None)

    def ended(self) -> list[str]:
        self._remember_descendants()
        return [name for name, child in self.started.items() if child.poll() is not None]

    def require_running(self) -> None:
        if ended := self.ended():
            raise FedicdError(
                f"NVFlare's process for {', '.join(ended)} ended. Read `console.log` in its kit."
            )

    def _remember_descendants(self) -> None:
        """Noted as they appear, because they can no longer be traced once their parent has died."""
        self._seen = {process for process in self._seen if process.is_running()}
        for child in self.started.values():
            with contextlib.suppress(psutil.Error):
                if child.poll() is None:
                    self._seen.update(psutil.Process(child.pid).children(recursive=True))
