"""Whether a job fits in a site's memory, from the size of its notes and before any work on them."""

import contextlib
from pathlib import Path

import psutil

from fedicd.protocol.refusals import Refused
from fedicd.settings import Settings
from fedicd.site.admission import Admitted

# From `benchmarks/large_site.py` and `large_round.py`, rounded down: a job that would fit must not
# be refused.
_LIBRARY_BYTES = 4e8
_BYTES_A_NOTE = 12_000
# The tables of phrases grow with the text, until only the strongest pairs are kept.
_TABLE_BYTES_A_LETTER, _MOST_TABLE_BYTES = 15, 6e8
# Its weights, where they started, their gradients, Adam's two moments and the update.
_COPIES_OF_A_TUNED_ENCODER = 6

_OWN_GROUP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """The machine's, or less if a container or systemd limits this process."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        group = Path(_OWN_GROUP.read_text().rpartition("::/")[2].strip())
        for folder in (group, *group.parents):
            # It is "max" where there is none.
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((_GROUPS / folder / "memory.max").read_text()))
    return min(limits)


def encoder_bytes(job: Admitted) -> int:
    return sum(path.stat().st_size for path in job.encoder_files.files) if job.encoder_files else 0


def bytes_for_notes(job: Admitted, settings: Settings) -> float:
    """What stays in memory when all that can is on disk."""
    if settings.pretrains:
        return 0
    notes, train = sum(map(len, job.coded.values())), job.coded["train"]
    counts = settings.stage == "head" and settings.head_spec.statistics
    letters = sum(len(note.text) for note in train) if counts else 0
    return notes * _BYTES_A_NOTE + min(letters * _TABLE_BYTES_A_LETTER, _MOST_TABLE_BYTES)


def require_room(job: Admitted, *, on_cpu: bool) -> None:
    """For both stages of a pipeline now, and not after days of the first."""
    for stage in job.stages:
        copies = _COPIES_OF_A_TUNED_ENCODER if stage.tune == "full" else 1
        of_encoder = on_cpu * copies * encoder_bytes(job)
        needed, limit = _LIBRARY_BYTES + of_encoder + bytes_for_notes(job, stage), memory_limit()
        if needed > limit:
            raise Refused(
                "too_large",
                f"it needs at least {needed / 1e9:.1f} GB of memory, and has {limit / 1e9:.1f}",
            )
