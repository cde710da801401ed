"""How long a job would take at one site, from timing a sample of its own notes."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from fedicd.icd.labels import HEAD_VERSION, LabelSet
from fedicd.job import catalogue_for
from fedicd.models.encoders.cache import StateCache
from fedicd.models.hardware import Hardware, needing_memory
from fedicd.models.training.assembly import Assembly
from fedicd.models.training.loop import Objective, steps_in_round, train_round
from fedicd.models.training.pretraining import VALIDATION_CHUNKS
from fedicd.protocol.wire import LINK_BYTES_PER_SECOND
from fedicd.settings import Settings
from fedicd.site.admission import Admitted
from fedicd.site.device import site_hardware
from fedicd.site.state_folder import SiteState

_SAMPLE_NOTES = 16


@dataclass(frozen=True)
class Estimate:
    compute_seconds: float
    transfer_seconds: float
    cache_bytes: float
    """What would keep every note's states. With less, the job is slower."""
    disk_bytes: float
    """What the job cannot do without."""


def _seconds(work: Callable[[], object], hardware: Hardware) -> float:
    hardware.synchronise()
    start = time.monotonic()
    work()
    hardware.synchronise()
    return time.monotonic() - start


def _unwatched(*_: object) -> None:
    pass


@needing_memory("in a trial of the job")
def estimate(job: Admitted, settings: Settings, site_state: SiteState) -> Estimate:
    """For one stage. It uses this site's codes in place of the pooled label set."""
    hardware, notes = site_hardware(site_state), job.sizes.notes
    encoder_bytes = (
        sum(path.stat().st_size for path in job.encoder_files.files) if job.encoder_files else 0
    )
    objective: Objective
    with TemporaryDirectory(dir=site_state.folder) as scratch:
        assembly = Assembly(job.encoder_files, hardware, StateCache(Path(scratch), 10**10))
        if settings.stage == "pretrain":
            objective = pretraining = assembly.pretraining(settings)
            sample = list(
                itertools.islice((n for n in job.placed() if n[0] == "train"), 4 * _SAMPLE_NOTES)
            )
            reading = _seconds(
                lambda: pretraining.load(sample, len(sample), Path(scratch), _unwatched), hardware
            )
            scale = notes["train"] / len(sample)
            cache, scratch_bytes = 0.0, 4 * float(objective.lengths().sum()) * scale
        else:
            notes = {split: len(coded) for split, coded in job.coded.items()}
            every = [note for coded in job.coded.values() for note in coded]
            chosen = every[:: math.ceil(len(every) / _SAMPLE_NOTES)]
            system, level = settings.labels.label_system, settings.labels.level
            counts = Counter(c for n in every for c in system.all_at_level(n.codes or (), level))
            labels = LabelSet(
                level, sorted(counts), counts, 1, closed=False, head_version=HEAD_VERSION
            )
            catalogue = catalogue_for(settings, job.start)
            objective = coding = assembly.coding(settings, labels, catalogue)
            if coding.model.encoder:
                # The first note pays for loading the encoder, and a GPU's kernels.
                coding.model.encoder.encode([chosen[0].text])
            reading = (
                _seconds(lambda: coding.read(chosen, _unwatched), hardware)
                * len(every)
                / max(notes["train"], 1)
            )
            scale = max(notes["train"], 1) / len(chosen)
            stored = sum(path.stat().st_size for path in Path(scratch).rglob("*.states"))
            cache, scratch_bytes = stored * len(every) / len(chosen), 0.0
        items = len(objective.lengths())
        size = min(settings.batch_size, items)
        trial = settings.model_copy(update={"local_steps": 1, "batch_size": size})
        # The first step pays for setting up, so the second is the one timed.
        train_round(objective, trial, 1, _unwatched)
        each = _seconds(lambda: train_round(objective, trial, 1, _unwatched), hardware) / size

    trained = min(
        steps_in_round(round(items * scale), settings) * settings.batch_size,
        settings.local_epochs * items * scale,
    )
    scored = items * scale * notes["validation"] / max(notes["train"], 1)
    # Scoring has no backward pass, and costs about a third as much.
    scored = (min(scored, VALIDATION_CHUNKS) if settings.stage == "pretrain" else scored) / 3
    rounds = 0 if settings.stage == "evaluate" else settings.rounds
    payload = 4 * sum(parameter.numel() for parameter in objective.parameters().values())
    # The site's own model takes up to as long again, and a comparison trains alone twice.
    trainings = 2 + 2 * settings.compare_alone if settings.stage == "head" else 1
    return Estimate(
        (reading * scale + rounds * each * (trained + scored)) * trainings,
        rounds * 2 * payload / LINK_BYTES_PER_SECOND,
        cache,
        scratch_bytes + encoder_bytes + (0 if settings.stage == "pretrain" else payload),
    )
