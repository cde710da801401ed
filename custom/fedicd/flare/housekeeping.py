"""Keeping an NVFlare process the same size for days.

NVFlare starts a thread for each reply that it receives, to forget that reply minutes later. A
site asks for work up to ten times a second, so it could hold some 4,000 threads, which is about
systemd's default limit. Each message also leaves a buffer in a reference cycle, and with PyTorch's
objects in the process Python seldom collects those. One thread here sees to both.
"""

import atexit
import functools
import gc
import threading
import time
from collections import deque

from nvflare.fuel.f3.cellnet.defs import CellChannel
from nvflare.fuel.f3.streaming.byte_receiver import RxTask
from nvflare.fuel.utils.memory_utils import try_malloc_trim

_SECONDS_BETWEEN_SWEEPS = 30
_PARTIAL_COLLECTIONS_PER_FULL = 200

_expiring: deque[tuple[float, RxTask]] = deque()
_heard = threading.Event()


def _remove_later(task: RxTask, ttl: float | None = None) -> None:
    _heard.set()
    # It is remembered in case a chunk is sent again. If that chunk is the whole reply, it then
    # arrives as a reply that nobody waits for, and NVFlare discards it.
    if task.channel == CellChannel.RETURN_ONLY and task.seq == 0 and not task.failed:
        task._remove_task()
    else:
        _expiring.append((time.monotonic() + (ttl or task.completed_task_ttl), task))


def sweep() -> None:
    while _expiring and _expiring[0][0] <= time.monotonic():
        _expiring.popleft()[1]._remove_task()
    # Training sends no messages, and is left undisturbed.
    if _heard.is_set():
        _heard.clear()
        gc.collect()
        try_malloc_trim()


def space_out_full_collections() -> None:
    """For a site's job, whose start makes a million lasting objects: libraries and titles.

    Python would search them all for cycles each time that they grew by a quarter.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _PARTIAL_COLLECTIONS_PER_FULL)


@functools.cache
def start_housekeeping() -> None:
    def keep_sweeping() -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_SWEEPS)
            sweep()

    # Python would otherwise take PyTorch's objects apart one by one before the process ends.
    atexit.register(gc.freeze)
    RxTask._schedule_remove_task = _remove_later
    threading.Thread(target=keep_sweeping, name="fedicd housekeeping", daemon=True).start()
