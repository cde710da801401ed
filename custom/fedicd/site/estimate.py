"""What a job would take at one site, from trying it on a sample of its own notes."""

import itertools
import math
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fedicd.corpus.notes import Note
from fedicd.icd.labels import HEAD_VERSION, LabelSet
from fedicd.job import catalogue_for
from fedicd.models.encoders.cache import StateCache
from fedicd.models.hardware import Hardware
from fedicd.models.heads.mention.lessons import MOST_IN_A_ROUND
from fedicd.models.heads.mention.note_pairs import MOST_PAIRS
from fedicd.models.heads.rows import MeanStateHead
from fedicd.models.memory import needing_memory
from fedicd.models.shelf import IN_MEMORY_BYTES
from fedicd.models.training.assembly import Assembly
from fedicd.models.training.coding import Coding
from fedicd.models.training.loop import Objective, steps_in_round, train_round
from fedicd.models.training.pretraining import VALIDATION_CHUNKS
from fedicd.settings import Settings
from fedicd.site.admission import Admitted
from fedicd.site.device import site_hardware
from fedicd.site.room import bytes_for_notes, encoder_bytes
from fedicd.site.state_folder import SiteState

_SAMPLE_NOTES, _SCORED_NOTES = 16, 4
# Enough for a table of phrases whose size says something of the whole site's.
_COUNTED_NOTES = 600
# A sample is too small to show these, which are from `benchmarks/large_site.py` and
# `many_sites.py`. An epoch of the learned weights takes this share of the time of counting a note.
_LESSON_SHARE = 0.03
_BYTES_WITH_NO_ENCODER = 7e8
# What each further core adds to the speed of the work on notes, and to the memory.
_GAIN_A_CORE, _BYTES_A_CORE = 0.75, 2.5e8
# A table has a limit to its weights. Its other keys grow as this power of the notes, and the
# pooled table as this power of the sites.
_KEYS_BY_NOTES, _KEYS_BY_SITES = 0.8, 0.35
# Up and down: the sum of a table, the sums that agree on codes and score them, and the word lists.
_BYTES_A_KEY, _BYTES_A_CODE, _BYTES_A_SITE = 120, 8000, 400_000


@dataclass(frozen=True)
class Estimate:
    compute_seconds: float
    transfer_bytes: float
    """Up and down together."""
    cache_bytes: float
    """The encoder's states that the job reads in every round."""
    disk_bytes: float
    """Beside the cache. The states that find no room there count here."""
    memory_bytes: float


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
    with TemporaryDirectory(dir=site_state.folder) as scratch:
        cache = StateCache(Path(scratch), 10**10)
        hardware = site_hardware(site_state)
        # A sample is too small to share out.
        assembly = Assembly(job.encoder_files, replace(hardware, cores=1), cache)
        if settings.stage == "pretrain":
            return _of_pretraining(job, settings, assembly, Path(scratch))
        return _of_coding(job, settings, assembly, Path(scratch), site_state, hardware.cores)


def _of_pretraining(
    job: Admitted, settings: Settings, assembly: Assembly, scratch: Path
) -> Estimate:
    objective, notes = assembly.pretraining(settings), job.sizes.notes
    sample = list(itertools.islice((n for n in job.placed() if n[0] == "train"), 4 * _SAMPLE_NOTES))
    reading = _seconds(
        lambda: objective.load(sample, len(sample), scratch, _unwatched), assembly.hardware
    )
    scale, lengths = notes["train"] / len(sample), objective.lengths()
    chunks = len(lengths) * scale
    scored = min(chunks * notes["validation"] / notes["train"], VALIDATION_CHUNKS)
    each_round = _step_seconds(objective, settings) * _in_a_round(chunks, scored, settings)
    return Estimate(
        reading * scale + settings.rounds * each_round,
        settings.rounds * 2 * _payload(objective),
        0,
        4 * float(lengths.sum()) * scale + encoder_bytes(job),
        _peak_bytes(),
    )


def _of_coding(
    job: Admitted,
    settings: Settings,
    assembly: Assembly,
    scratch: Path,
    site_state: SiteState,
    cores: int,
) -> Estimate:
    train, validation, test = (len(job.coded[split]) for split in ("train", "validation", "test"))
    every = [note for coded in job.coded.values() for note in coded]
    sample = every[:: math.ceil(len(every) / _SAMPLE_NOTES)]
    system, level = settings.labels.label_system, settings.labels.level
    counts = Counter(c for n in every for c in system.all_at_level(n.codes or (), level))
    floor, cache_room = site_state.policy().min_support, max(site_state.cache().room, 0)
    labels = LabelSet(level, sorted(counts), counts, floor, closed=False, head_version=HEAD_VERSION)
    coding = assembly.coding(settings, labels, catalogue_for(settings, job.start))

    without_tables = _payload(coding)

    def each(work: Callable[[], object], notes: int = len(sample)) -> tuple[float, float]:
        """A note's seconds, and the bytes that are kept of it."""
        before, seconds = coding.shelf.bytes_kept, _seconds(work, assembly.hardware)
        return seconds / notes, (coding.shelf.bytes_kept - before) / notes

    def count(notes: Sequence[Note]) -> None:
        for statistic in settings.head_spec.statistics:
            coding.use(statistic.name, coding.count(statistic.name, notes, _unwatched))

    # The first time pays for loading compiled code.
    count(sample)
    counted = list(dict.fromkeys([*sample, *every[:: math.ceil(len(every) / _COUNTED_NOTES)]]))
    counting, counted_bytes = each(lambda: count(counted), len(counted))
    coding.read(sample[:1], _unwatched)
    if not coding.model.head.reads_words:
        coding.model.embed_titles()
    before = _cached_bytes(scratch)
    encoding = _encoding_seconds(coding, sample)
    states = (_cached_bytes(scratch) - before) / len(sample)
    reading, example_bytes = each(lambda: coding.read(sample, _unwatched))
    list(coding.score(sample[:1], "test", _unwatched))
    few = sample[-_SCORED_NOTES:]
    scoring, scored_bytes = each(
        lambda: list(coding.score(few, "validation", _unwatched)), len(few)
    )

    trains, lessons = settings.stage == "head", coding.lessons
    rounds, train = trains * settings.rounds, trains * train
    taught = min(train, lessons.most_notes or train) if lessons else train
    # Under differential privacy the shared model has no lessons, and trains on every note.
    encoded = (train if settings.private else taught) + validation + test
    head = coding.model.head
    readers, scorers = (
        1 + own * _GAIN_A_CORE * (cores - 1) for own in (head.reads_apart, head.scores_apart)
    )
    once = (train * counting + taught * reading + validation * scoring) / readers
    # A test note's sheet takes as long as its scores.
    once += 2 * test * scoring / scorers + encoded * encoding
    each_round = _step_seconds(coding, settings) * _in_a_round(taught, validation, settings)
    seen = min(settings.local_epochs * train, MOST_IN_A_ROUND) if lessons else 0
    each_round += seen * _LESSON_SHARE * counting

    # The own model reads each training note again, with the words that are not shared.
    cache = states * ((1 if settings.private else 2) * taught + validation)
    # Under differential privacy the other notes' states, which are read once, may fill it first.
    room = max(0, cache_room - settings.private * states * (train - taught))
    beside = max(0, cache - room) + encoder_bytes(job) + _payload(coding)

    # The site's own model takes up to as long again, and a comparison trains alone twice.
    trainings = 2 + 2 * settings.compare_alone if trains else 1
    kept = 2 * trains * (train * counted_bytes + taught * example_bytes + validation * scored_bytes)
    # This process may have tried encoders that the job does not use.
    working = _peak_bytes() if job.encoder_files else _BYTES_WITH_NO_ENCODER
    working += head.reads_apart * (cores - 1) * _BYTES_A_CORE
    sites = len(site_state.peers().sites) if site_state.peers_file.exists() else 1
    weights, keys = _pooled(coding, without_tables, train / len(counted), sites)
    common = sum(count >= floor for count in counts.values())
    sums = keys * _BYTES_A_KEY + common * _BYTES_A_CODE + trains * sites * _BYTES_A_SITE
    return Estimate(
        (once + rounds * each_round) * trainings,
        rounds * 2 * (without_tables + 4 * weights) + sums,
        cache,
        beside + max(0, kept - IN_MEMORY_BYTES),
        working + min(kept, IN_MEMORY_BYTES) + bytes_for_notes(job, settings),
    )


def _pooled(coding: Coding, without_tables: int, scale: float, sites: int) -> tuple[float, float]:
    """The weights that follow from the tables, and the tables' keys, if all sites are like this."""
    head, names = coding.model.own_head, (own.name for own in coding.model.settings.statistics)
    if not (keys := sum(len(head.statistic(name)["keys"]) for name in names)):
        return 0, 0
    sampled, pooling = (_payload(coding) - without_tables) / 4, sites**_KEYS_BY_SITES
    weights = min(sampled * scale, MOST_PAIRS)
    return weights * pooling, (weights + (keys - sampled) * scale**_KEYS_BY_NOTES) * pooling


def _encoding_seconds(coding: Coding, notes: Sequence[Note]) -> float:
    """For each note, by an encoder whose states are cached, as these then are."""
    encoder = coding.model.encoder
    if encoder is None:
        return 0
    # The first note pays for loading the encoder, and a GPU's kernels.
    encoder.encode([notes[0].text])
    if encoder.tuned or not encoder.cache:
        return 0
    pools = isinstance(coding.model.own_head, MeanStateHead)
    read = encoder.mean if pools else encoder.states
    return _seconds(lambda: [read(note.text) for note in notes], coding.hardware) / len(notes)


def _cached_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.states"))


def _step_seconds(objective: Objective, settings: Settings) -> float:
    """For each item of a batch."""
    size = min(settings.batch_size, len(objective.lengths()))
    trial = settings.model_copy(update={"local_steps": 1, "batch_size": size})
    # The first step pays for setting up, so the second is the one timed.
    train_round(objective, trial, 1, _unwatched)
    return _seconds(lambda: train_round(objective, trial, 1, _unwatched), objective.hardware) / size


def _in_a_round(items: float, scored: float, settings: Settings) -> float:
    """In items trained on. Scoring has no backward pass, and costs about a third as much."""
    batched = steps_in_round(round(items), settings) * settings.batch_size
    return min(batched, settings.local_epochs * items) + scored / 3


def _payload(objective: Objective) -> int:
    return 4 * sum(parameter.numel() for parameter in objective.parameters().values())


def _peak_bytes() -> int:
    """Of this process, which holds the libraries, the notes and the model, and has trained."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
