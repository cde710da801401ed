"""The model bundle: one folder with everything that prediction needs. Reading it needs no torch."""

import itertools
import json
import operator
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fedicd.digest import digest
from fedicd.documents import Document, validate
from fedicd.dp.guarantee import Guarantee
from fedicd.errors import InputError
from fedicd.evaluation.ranking import UNTUNED_FOR_PROCEDURES, Decision
from fedicd.files import write_file
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.icd.pcs import PROCEDURES
from fedicd.models.encoders.cache import Arrays
from fedicd.models.encoders.files import EncoderFiles
from fedicd.settings import Settings
from fedicd.text.wordings import Wording

MANIFEST, TENSORS, CATALOGUE, ENCODER = (
    "bundle.json",
    "head.safetensors",
    "catalogue.json",
    "encoder",
)
PROCEDURES_PREFIX, PRINCIPAL_PREFIX = "procedures.", "principal."
MISFIT = "The model's tensors do not fit its manifest. Use the bundle as it was written."
_REMEDY = "Copy or download the `model` folder of the run again."
_LATER_DEFAULTS: list[tuple[str, object]] = [
    ("head_version", 1),
    ("edition", None),
    ("procedures", None),
    ("procedures", True),
    ("procedures", UNTUNED_FOR_PROCEDURES),
    ("procedure_descriptions", None),
    ("procedure_titles", {}),
    ("procedure_wordings", {}),
]


Threshold = Annotated[float, Field(gt=0, lt=1)]


class _Manifest(Document):
    format: Literal[1]
    threshold: Threshold
    thresholds: dict[str, Threshold] = Field(default_factory=dict)
    settings: Settings
    encoder_digest: str | None
    digests: dict[str, str]
    privacy: Guarantee
    labels: LabelSet
    own: bool = False
    procedure_threshold: Threshold = UNTUNED_FOR_PROCEDURES
    wordings: tuple[Wording, ...] = ()


@dataclass(frozen=True, repr=False)
class Bundle:
    settings: Settings
    labels: LabelSet
    catalogue: Catalogue
    """As it was in training, so that a later ICD-10-CM release cannot change the predictions."""
    tensors: Arrays
    decision: Decision
    encoder_digest: str | None
    guarantee: Guarantee
    own: bool = False
    """Whether it is a hospital's own model, which is as sensitive as its notes."""
    wordings: tuple[Wording, ...] = ()
    """Those that its coders taught it. Only an own model has any."""

    def to_files(self) -> dict[str, bytes]:
        """Every file but the encoder's."""
        files = {TENSORS: save(self.tensors), CATALOGUE: self.catalogue.as_json}
        manifest = _Manifest(
            format=1,
            threshold=self.decision.threshold,
            thresholds=self.decision.by_code,
            settings=self.settings,
            encoder_digest=self.encoder_digest,
            digests={name: digest(content).hex() for name, content in files.items()},
            privacy=self.guarantee,
            labels=self.labels,
            own=self.own,
            procedure_threshold=self.decision.procedures,
            wordings=self.wordings,
        )
        return files | {MANIFEST: manifest.model_dump_json(indent=1).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], source: str) -> Self:
        try:
            manifest = validate(_Manifest, json.loads(files[MANIFEST]), f"{source}/{MANIFEST}")
            for name in (TENSORS, CATALOGUE):
                if digest(files[name]).hex() != manifest.digests[name]:
                    raise InputError(f"{source}/{name} is damaged. {_REMEDY}")
            catalogue = Catalogue(**json.loads(files[CATALOGUE]))
            words = (catalogue.terms, catalogue.titles, catalogue.synonyms, catalogue.wordings)
            taught = (own.code for own in manifest.wordings if not own.procedure)
            labels = itertools.chain(manifest.labels.codes, catalogue.edition or (), *words, taught)
            if not all(map(manifest.settings.labels.label_system.is_label, labels)):
                raise ValueError("lists something that is not one of its labels")
            # A dot stands for any value of an axis.
            keys = [key.replace(".", "0") for key in catalogue.procedure_wordings]
            keys += [own.code for own in manifest.wordings if own.procedure]
            if not all(map(PROCEDURES.is_label, [*catalogue.procedure_titles, *keys])) or (
                manifest.labels.procedures and not manifest.settings.learns_procedures
            ):
                raise ValueError("lists something that is not one of its procedures")
            if manifest.wordings and not manifest.own:
                raise ValueError("is shared, and has a hospital's wordings")
            return cls(
                manifest.settings,
                manifest.labels,
                catalogue,
                load(files[TENSORS]),
                Decision(manifest.threshold, manifest.thresholds, manifest.procedure_threshold),
                manifest.encoder_digest,
                manifest.privacy,
                manifest.own,
                manifest.wordings,
            )
        except (KeyError, ValueError, TypeError, SafetensorError):
            raise InputError(f"The model in {source} is damaged. {_REMEDY}") from None

    def write(self, folder: Path, card: str) -> None:
        for name, content in (self.to_files() | {"README.md": card.encode()}).items():
            write_file(folder / name, content)

    def shared_digest(self) -> bytes:
        """The same for every site's own copy. It covers the order of keys, which settles ties."""
        settings = self.settings.model_dump(mode="json")
        settings["labels"] = _as_first_released(settings["labels"])
        labels, catalogue, decision = map(
            _as_first_released, (asdict(self.labels), self.catalogue.parts, vars(self.decision))
        )
        described = [settings, labels, catalogue, self.guarantee.model_dump(), decision]
        return self._trained_digest(json.dumps(described))

    @property
    def id(self) -> str:
        """The same at the server and every site, and in a release that has more settings."""
        decided = [self.labels.codes, self.decision.threshold, self.decision.by_code]
        own = self._trained_digest(json.dumps(decided, sort_keys=True))
        return f"{self.settings.name}-{own.hex()[:8]}"

    def _trained_digest(self, described: str) -> bytes:
        trained = {name: tensor for name, tensor in self.tensors.items() if not is_derived(name)}
        parts = (part for name in sorted(trained) for part in (name, trained[name].data))
        return digest(described, *parts)

    def inherited_settings(self) -> dict[str, Any]:
        """What a job that continues this model cannot change, since the tensors depend on it."""
        of_encoder = {"encoder", "tune", "lora_rank", "chunk_tokens", "clean"}
        of_head = {"head", "hidden_size", "hierarchy", "language"}
        kept = self.settings.model_dump(include=of_encoder | of_head)
        return kept | {
            "labels.level": self.labels.level,
            "labels.system": self.settings.labels.system,
            "labels.classes": self.settings.labels.classes,
        }

    def require_shared(self) -> None:
        if self.own:
            raise InputError(
                "This is a hospital's own model. It holds words and codes of single patients, and "
                "no job may carry it. Give the shared model, which is the run's `model` folder."
            )

    def require_continuable(self, settings: Settings) -> None:
        for key, value in self.inherited_settings().items():
            if operator.attrgetter(key)(settings) != value:
                raise InputError(f"`init_from` has {key}={value}, and the job must too. Set that.")

    def own_encoder(self, folder: Path) -> EncoderFiles | None:
        if self.encoder_digest is None:
            return None
        encoder_files = EncoderFiles(folder / ENCODER)
        if encoder_files.digest != self.encoder_digest:
            raise InputError(f"{encoder_files.folder} is not this model's encoder. {_REMEDY}")
        return encoder_files


def _as_first_released(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A site's checkpoint of a job that continues a model is named by that model's digest."""
    return {name: value for name, value in fields.items() if (name, value) not in _LATER_DEFAULTS}


def stored(tensors: Arrays, name: str, shape: Iterable[int]) -> NDArray[np.float32]:
    array = tensors.get(name)
    if array is None or (array.shape, array.dtype.name) != (tuple(shape), "float32"):
        raise InputError(MISFIT)
    if not np.isfinite(array).all():
        raise InputError("The model holds NaN or infinity. Train it again.")
    return array


def is_derived(tensor: str) -> bool:
    """Title embeddings differ between sites in their rounding, so sites cannot compare them.

    A site makes its own: with a job's, a server could give each site another model.
    """
    return "space." in tensor


def find_bundle(path: Path) -> Path:
    """The bundle at `path`, which may also be the run that holds it."""
    for folder in (path, path / "model"):
        if (folder / MANIFEST).is_file():
            # Staff may switch a link while the files are read, which must not mix two models.
            return folder.resolve() if folder.is_symlink() else folder
    raise InputError(f"{path} is not a model: it has no {MANIFEST}. Give a run's `model` folder.")


def read_bundle_files(folder: Path) -> dict[str, bytes]:
    try:
        return {name: (folder / name).read_bytes() for name in (MANIFEST, TENSORS, CATALOGUE)}
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. {_REMEDY}") from None
