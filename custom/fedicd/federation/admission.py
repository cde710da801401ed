"""Whether a site accepts a job, and what it loads for one that it does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from safetensors import SafetensorError

from fedicd.corpus.notes import Note, SplitName, read_notes
from fedicd.corpus.splits import SplitSizes, stated_splits
from fedicd.digest import digest
from fedicd.documents import validate
from fedicd.errors import InputError
from fedicd.federation.home import Home
from fedicd.federation.job import unpack_files
from fedicd.federation.tasks import Start
from fedicd.icd.codes import parse_label
from fedicd.learning.bundle import Bundle, read_bundle_files
from fedicd.learning.checkpoint import Checkpoint
from fedicd.privacy.policy import Policy
from fedicd.privacy.rules import Refused
from fedicd.privacy.wire import join
from fedicd.settings import NO_ENCODER, Settings


@dataclass(frozen=True, repr=False)
class Admitted:
    start: Start
    settings: Settings
    """Of the stage that starts now."""
    sizes: SplitSizes
    coded: dict[SplitName, list[Note]]
    stream: Callable[[], Iterator[tuple[SplitName, Note]]]
    """Every note, coded or not, read from the disk anew."""
    checkpoint: Checkpoint | None
    bundle: Bundle | None
    """The model to evaluate or to continue."""
    terms: bytes
    """The digest of everything above that must be the same at every site."""


@contextmanager
def refusing(rule: str) -> Iterator[None]:
    try:
        yield
    except (InputError, SafetensorError) as error:
        raise Refused(rule, str(error)) from error


def admit(start: Start, home: Home, policy: Policy) -> Admitted:
    with refusing("bad_settings"):
        stages = validate(Settings, start.settings, "the job").stages()
        if any(parse_label(code) != code for code in [*(start.label_list or ()), *start.titles]):
            raise InputError("the job lists something that is not a code")
    # Policy is checked for both stages of a pipeline now, and not after days of the first.
    settings, last = stages[0], stages[-1]
    if not {stage.stage for stage in stages} <= set(policy.stages):
        raise Refused("stages")
    if not {stage.tune for stage in stages} <= {"none", *policy.tune}:
        raise Refused("tune")
    with refusing("not_configured"):
        datasets, splitter = home.config().datasets, home.splitter()
    if not {stage.dataset for stage in stages} <= datasets.keys():
        raise Refused("dataset")
    taken = settings.name in (NO_ENCODER, *policy.encoders) or home.encoders.imported(settings.name)
    if settings.pretrains and taken:
        raise Refused("name_taken")

    with refusing("model"):
        files = _model_files(start, settings, home)
        bundle = Bundle.from_files(files, "the job's model") if files else None
        if bundle and settings.init_from:
            bundle.require_continuable(settings)
    checkpoint = _encoder(settings, bundle, home, policy)

    with refusing("data"):
        # From every dataset, so that a patient has one split whichever a job names.
        stated = stated_splits(datasets.values())
        coded = {} if last.pretrains else splitter.coded_notes(datasets[last.dataset], stated)

        def stream() -> Iterator[tuple[SplitName, Note]]:
            return splitter.place_all(read_notes(datasets[settings.dataset]), stated)

        placed = ((split, note) for split, notes in coded.items() for note in notes)
        sizes = SplitSizes.count(stream() if settings.pretrains else placed)
    needed = sum(sizes.notes.values()) if settings.stage == "evaluate" else sizes.notes["train"]
    if not needed or (last.stage == "head" and not coded["train"]):
        raise Refused("no_notes")
    encoder_digest = checkpoint.digest if checkpoint else ""
    terms = digest(start.digest(), encoder_digest, bundle.shared_digest() if bundle else b"")
    return Admitted(start, settings, sizes, coded, stream, checkpoint, bundle, terms)


def _model_files(start: Start, settings: Settings, home: Home) -> dict[str, bytes]:
    if settings.bundle_name is None:
        return {}
    if start.arrays and (files := unpack_files(join(start.arrays, np.uint8))):
        return files
    if (kept := home.newest_model(settings.bundle_name)) is None:
        raise Refused("model")
    return read_bundle_files(kept)


def _encoder(
    settings: Settings, bundle: Bundle | None, home: Home, policy: Policy
) -> Checkpoint | None:
    name = (bundle.settings if bundle else settings).encoder
    if name == NO_ENCODER:
        return None
    if name not in policy.encoders and not home.encoders.find(name):
        raise Refused("encoders")
    with refusing("encoder_unavailable"):
        return home.encoders.open(name, bundle.encoder_digest if bundle else None)
