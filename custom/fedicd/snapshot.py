"""A folder with one document and the arrays that it names, replaced whole or not at all.

Arrays are written first, under new names, and the document last. So whenever the process dies, the
folder holds either the old state or the new one.
"""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fedicd.digest import digest, digest_all
from fedicd.documents import Document
from fedicd.errors import InputError
from fedicd.files import write_file

KEPT_DAYS = 90
_INDEX = "checkpoint.json"
_BLOCK_BYTES = 1 << 22

Arrays = Mapping[str, NDArray[Any]]
D = TypeVar("D", bound=BaseModel)


class _Part(Document):
    file: str
    digest: str


class _Index(Document):
    format: Literal[1] = 1
    state: str
    """The document, as the very text that `digest` covers."""
    parts: dict[str, _Part]
    digest: str


def _seal(state: str, parts: Mapping[str, _Part]) -> str:
    return digest(
        state, *(x for n, p in sorted(parts.items()) for x in (n, p.file, p.digest))
    ).hex()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return digest_all(iter(lambda: file.read(_BLOCK_BYTES), b"")).hex()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Snapshot(Generic[D]):
    """Raises InputError for anything that is not as it was written."""

    def __init__(self, folder: Path, kind: type[D]) -> None:
        self.folder = folder
        self._kind = kind
        self._parts: dict[str, _Part] = {}

    def read(self) -> D | None:
        try:
            index = _Index.model_validate_json((self.folder / _INDEX).read_bytes())
            if index.digest != _seal(index.state, index.parts):
                raise self._damaged(_INDEX)
            state = self._kind.model_validate_json(index.state)
        except FileNotFoundError:
            return None
        except ValidationError:
            raise self._damaged(_INDEX, ", or from a later fedicd") from None
        self._parts = index.parts
        return state

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        part = self._parts.get(name)
        path = self.folder / (part.file if part else name)
        if part is None or not path.is_file() or _file_digest(path) != part.digest:
            raise self._damaged(path.name, " or missing")
        return load_file(path)

    def write(
        self, state: D, new: Mapping[str, Arrays] | None = None, keep: Collection[str] = ()
    ) -> None:
        """On the disk when this returns. Arrays that are not `new` or in `keep` are deleted."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        parts = {name: part for name, part in self._parts.items() if name in keep}
        try:
            parts |= {name: self._store(name, arrays) for name, arrays in (new or {}).items()}
            text = state.model_dump_json()
            index = _Index(state=text, parts=parts, digest=_seal(text, parts))
            write_file(self.folder / _INDEX, index.model_dump_json(), private=True)
            self._parts = parts
            _sync(self.folder)
        finally:
            needed = {_INDEX, *(part.file for part in self._parts.values())}
            # An index that this object never read may still name any file here.
            for path in self.folder.iterdir() if self._parts is parts or self._parts else ():
                if path.name not in needed:
                    path.unlink(missing_ok=True)

    def _store(self, name: str, arrays: Arrays) -> _Part:
        path = self.folder / f"{name}.{secrets.token_hex(4)}.safetensors"
        try:
            save_file(dict(arrays), path)
        except SafetensorError as error:
            path.unlink(missing_ok=True)
            code = errno.ENOSPC if "No space left" in str(error) else errno.EIO
            raise OSError(code, os.strerror(code), str(path)) from error
        _sync(path)
        return _Part(file=path.name, digest=_file_digest(path))

    def _damaged(self, name: str, or_else: str = "") -> InputError:
        return InputError(
            f"The checkpoint's {self.folder / name} is damaged{or_else}. Restore that folder from "
            "a backup, or start the job afresh with `--set resume=false`."
        )


def forget_abandoned(parent: Path) -> None:
    """Nothing else would ever remove the checkpoint of a job that nobody resumes."""
    for folder in parent.glob("*/"):
        if time.time() - folder.stat().st_mtime > KEPT_DAYS * 86_400:
            shutil.rmtree(folder, ignore_errors=True)
