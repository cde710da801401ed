"""Keeping an NVFlare process the same size for days.

NVFlare remembers each message for minutes. Each also leaves a buffer in a reference cycle, and with
PyTorch's objects in the process Python seldom collects those. One thread here sees to both.
"""

import atexit
import functools
import gc
import threading
import time

from nvflare.fuel.utils.memory_utils import try_malloc_trim

from fedicd.flare.patches import forget_streams_without_threads

_SECONDS_BETWEEN_SWEEPS = 30
_PARTIAL_COLLECTIONS_PER_FULL = 200


def space_out_full_collections() -> None:
    """For a site's job, whose start makes a million lasting objects: libraries and titles.

    Python would search them all for cycles each time that they grew by a quarter.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _PARTIAL_COLLECTIONS_PER_FULL)


@functools.cache
def start_housekeeping() -> None:
    heard = threading.Event()
    forget_expired = forget_streams_without_threads(heard.set)

    def keep_sweeping() -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_SWEEPS)
            forget_expired()
            # Training sends no messages, and is left undisturbed.
            if heard.is_set():
                heard.clear()
                gc.collect()
                try_malloc_trim()

    # Python would otherwise take PyTorch's objects apart one by one before the process ends.
    atexit.register(gc.freeze)
    threading.Thread(target=keep_sweeping, name="fedicd housekeeping", daemon=True).start()
