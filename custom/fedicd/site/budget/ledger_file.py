"""The ledger on the disk: lines that are only ever added, and a seal that shows damage or loss.

The seal is a second file with the ledger's length and an HMAC of that many bytes. It is written
after the lines, so a crash can leave lines past the seal. Whole ones count. A torn one is dropped,
since its writer never got as far as releasing anything.
"""

import base64
import fcntl
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from cryptography.hazmat.primitives import hashes, hmac
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from fedicd.corpus.notes import SplitName
from fedicd.digest import digest
from fedicd.documents import Document, write_document
from fedicd.dp.guarantee import RunId, StoredCurve, Unit
from fedicd.dp.renyi import ORDERS
from fedicd.errors import InputError
from fedicd.files import write_file
from fedicd.site.audit import Mark

Hashes = NDArray[np.uint64]

WRITE_OFF = "write-off"
"""The step of a charge that stands for spending of which the record was lost."""


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Opening(Document):
    kind: Literal["opening"] = "opening"
    when: datetime


class Cohort(Document):
    """A set of patients, or of their notes, written once however many lines name it."""

    kind: Literal["cohort"] = "cohort"
    patients: str
    """Their keyed hashes, sorted, as little-endian 64-bit words in base64."""

    @classmethod
    def of(cls, patients: Hashes) -> Self:
        return cls(patients=base64.b64encode(np.unique(patients).astype("<u8").data).decode())

    @functools.cached_property
    def name(self) -> str:
        return digest(self.patients).hex()[:32]

    def hashes(self) -> Hashes:
        return np.frombuffer(base64.b64decode(self.patients), "<u8")


def patients_of(cohorts: Iterable[Cohort]) -> Hashes:
    """Sorted, and each once."""
    distinct = {cohort.name: cohort for cohort in cohorts}.values()
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *(c.hashes() for c in distinct)]))


def _known_order(order: int) -> int:
    if order not in ORDERS:
        raise ValueError("unknown order")
    return order


class Charge(Document):
    kind: Literal["charge"] = "charge"
    when: datetime
    job: str
    run: RunId
    step: str
    split: SplitName
    stage: str | None = None
    """None in a write-off, and from the first release."""
    unit: Unit
    cohort: str
    curve: StoredCurve | None
    """None for a release with no differential privacy."""
    order: Annotated[int, AfterValidator(_known_order)] | None = None
    """The Rényi order of the lifetime limit, for those of its patients who had none before."""
    sample_rate: float | None = None
    noise: float | None = None
    steps: int | None = None
    holder: str | None = None
    reserved: bool = False
    """A reservation is not spending. It stands in for its holder's charges while that job runs."""


Cost = tuple[Cohort, Charge]


class Selection(Document):
    """What a stage without differential privacy took of a split, once its census had passed."""

    kind: Literal["selection"] = "selection"
    run: RunId
    split: SplitName
    pretrains: bool
    offer: str
    """The digest of the notes that it could choose from."""
    patients: str
    notes: str
    """The name of a cohort, as is `patients`."""
    minimum: int
    held_as_cover: int
    held_as_too_few: int
    roster: str = ""
    """The digest of the sites' names."""
    pooled: int = 0
    """The split's patients at all of them."""
    close: bool = False
    """Whether it may differ from an earlier one by fewer patients than `minimum` all the same."""


class Logged(Document):
    """The audit log had marked this many bytes of the ledger."""

    kind: Literal["logged"] = "logged"
    size: int = Field(gt=0)


class _Seal(Document):
    format: Literal[1] = 1
    size: int = Field(gt=0)
    hmac: str


Line = Opening | Cohort | Charge | Selection | Logged
_LINES: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="kind")])


def keyed_hash(key: bytes, content: bytes) -> bytes:
    mac = hmac.HMAC(key, hashes.SHA256())
    mac.update(content)
    return mac.finalize()


def _encode(lines: Sequence[Line]) -> bytes:
    return b"".join(line.model_dump_json().encode() + b"\n" for line in lines)


@dataclass(frozen=True, repr=False)
class Contents:
    path: Path
    lines: list[Line]
    sealed: Mark
    _content: bytes
    _key: bytes

    def begins_with(self, mark: Mark) -> bool:
        return keyed_hash(self._key, self._content[: mark.size]).hex() == mark.hmac

    def costs(self) -> list[Cost]:
        cohorts = {line.name: line for line in self.lines if isinstance(line, Cohort)}
        return [(cohorts[line.cohort], line) for line in self.lines if isinstance(line, Charge)]


class LedgerFile:
    def __init__(self, folder: Path, key: bytes) -> None:
        self.path = folder / "ledger.jsonl"
        self._seal_path = folder / "ledger.seal.json"
        self._lock_path = folder / "ledger.lock"
        self._key = key

    def create(self) -> None:
        content = _encode([Opening(when=now())])
        write_file(self.path, content, private=True)
        self._seal(content)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock_path.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def sealed(self) -> Mark:
        """What the seal states, unchecked."""
        try:
            seal = _Seal.model_validate_json(self._bytes_of(self._seal_path))
        except ValidationError:
            raise self._broken("has a seal that is damaged, or from a later fedicd") from None
        return Mark(size=seal.size, hmac=seal.hmac)

    def read(self) -> Contents:
        """Without the lock, the lines past the seal may be those of a charge in progress."""
        sealed, content = self._content()
        try:
            lines = [_LINES.validate_json(line) for line in content.splitlines()]
        except ValidationError:
            raise self._broken("is damaged") from None
        return Contents(self.path, lines, sealed, content, self._key)

    def append(self, lines: Sequence[Line]) -> None:
        """Call it under the lock. On the disk when this returns."""
        (_, before), added = self._content(), _encode(lines)
        with self.path.open("r+b") as file:
            file.truncate(len(before))
            file.seek(len(before))
            file.write(added)
            file.flush()
            os.fsync(file.fileno())
        self._seal(before + added)

    def _bytes_of(self, path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError as error:
            raise self._broken(f"cannot be read ({path.name}: {error.strerror})") from None

    def _content(self) -> tuple[Mark, bytes]:
        # The seal first, so that it is never ahead of the lines while another process adds some.
        seal = self.sealed()
        content = self._bytes_of(self.path)
        if keyed_hash(self._key, content[: seal.size]).hex() != seal.hmac:
            raise self._broken("was damaged, cut short or made with another split.key")
        return seal, content[: content.rindex(b"\n") + 1]

    def _seal(self, content: bytes) -> None:
        seal = _Seal(size=len(content), hmac=keyed_hash(self._key, content).hex())
        write_document(self._seal_path, seal, private=True)

    def _broken(self, problem: str) -> InputError:
        return InputError(
            f"The ledger {self.path} {problem}. No job runs until it and {self._seal_path.name} "
            "are restored from a backup made after the last job: it never starts again from zero."
        )
