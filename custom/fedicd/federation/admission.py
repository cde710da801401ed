"""Whether a site accepts a job, and what it loads for one that it does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from safetensors import SafetensorError

from fedicd.corpus.notes import Note, SplitName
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
    splits: dict[SplitName, list[Note]]
    checkpoint: Checkpoint | None
    bundle: Bundle | None
    """The model to evaluate."""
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
        settings = validate(Settings, start.settings, "the job")
        if any(parse_label(code) != code for code in [*(start.label_list or ()), *start.titles]):
            raise InputError("the job lists something that is not a code")
    if not {settings.stage, settings.work} <= set(policy.stages):
        raise Refused("stages")
    with refusing("not_configured"):
        datasets, splitter = home.config().datasets, home.splitter()
    if settings.dataset not in datasets:
        raise Refused("dataset")

    bundle, files = None, {}
    if settings.work == "evaluate":
        with refusing("model"):
            files = _model_files(start, settings, home)
            bundle = Bundle.from_files(files, "the job's model")
    checkpoint = _encoder((bundle.settings if bundle else settings).encoder, home, policy)
    encoder_digest = checkpoint.digest if checkpoint else None
    if bundle and bundle.encoder_digest != encoder_digest:
        raise Refused("encoder_unavailable", "the model was trained on another copy of the encoder")

    with refusing("data"):
        splits = splitter.coded_notes(datasets[settings.dataset])
    if not (any(splits.values()) if bundle else splits["train"]):
        raise Refused("no_notes")
    terms = digest(start.digest(), encoder_digest or "", *(files[name] for name in sorted(files)))
    return Admitted(start, settings, splits, checkpoint, bundle, terms)


def _model_files(start: Start, settings: Settings, home: Home) -> dict[str, bytes]:
    if start.arrays:
        return unpack_files(join(start.arrays, np.uint8))
    kept = home.newest_model(settings.model) if settings.model else None
    if kept is None:
        raise Refused("model")
    return read_bundle_files(kept)


def _encoder(name: str, home: Home, policy: Policy) -> Checkpoint | None:
    if name == NO_ENCODER:
        return None
    if name not in policy.encoders and not home.encoders.find(name):
        raise Refused("encoders")
    with refusing("encoder_unavailable"):
        checkpoint = home.encoders.open(name)
        _ = checkpoint.digest
    return checkpoint
