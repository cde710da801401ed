"""NVFlare starts a thread for each reply that it receives, to forget that reply minutes later.

A waiting site asks for work ten times a second, so it would hold some 4,000 threads, which is about
systemd's default limit. Here each new reply forgets the expired ones instead.
"""

import threading
import time
from collections import deque

from nvflare.fuel.f3.streaming.byte_receiver import RxTask

_expiring: deque[tuple[float, RxTask]] = deque()
_lock = threading.Lock()


def _remove_later(task: RxTask, ttl: float | None = None) -> None:
    now, expired = time.monotonic(), []
    with _lock:
        while _expiring and _expiring[0][0] <= now:
            expired.append(_expiring.popleft()[1])
        _expiring.append((now + (task.completed_task_ttl if ttl is None else ttl), task))
    for old in expired:
        old._remove_task()


def forget_replies_without_threads() -> None:
    RxTask._schedule_remove_task = _remove_later
