"""A site tells the server nothing while it works, so its progress comes from its own status."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from fedicd.telemetry.status import SiteStatus, read_statuses


@contextlib.contextmanager
def following_sites(
    state_folders: Mapping[str, Path], announce: Callable[[str], None], seconds: float = 10
) -> Iterator[None]:
    """Announces, every so many seconds, the sites that have moved on."""
    stop = threading.Event()

    def follow() -> None:
        shown: dict[str, SiteStatus] = {}
        while not stop.wait(seconds):
            moved = {
                site: status
                for site, folder in state_folders.items()
                for status, alive in read_statuses(folder, SiteStatus)
                if alive and status.activity != "waiting" and status != shown.get(site)
            }
            shown |= moved
            if moved:
                places = (
                    f"{site}: {s.activity}, {s.step} of {s.steps}" for site, s in moved.items()
                )
                announce("  " + "; ".join(places))

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
