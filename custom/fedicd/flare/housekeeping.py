"""Keeping an NVFlare process the same size for days.

NVFlare remembers each message for minutes. Each also leaves a buffer in a reference cycle, and with
PyTorch's objects in the process Python seldom collects those. One thread here sees to both.
"""

import functools
import gc
import threading
import time

from nvflare.fuel.utils.memory_utils import try_malloc_trim

from fedicd.flare.patches import forget_streams_without_threads
from fedicd.garbage import skip_the_last_collections

_SECONDS_BETWEEN_SWEEPS = 30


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

    skip_the_last_collections()
    threading.Thread(target=keep_sweeping, name="fedicd housekeeping", daemon=True).start()
