"""Reading users' text files, and writing files and folders whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fedicd.decoding import Decoder
from fedicd.digest import digest
from fedicd.errors import InputError

CHECKSUM_BYTES = 32


def read_text(path: Path) -> str:
    """With a line feed after each line, however the file ends them."""
    try:
        with path.open("rb") as raw:
            lines = Decoder(path, remedy="Save the file as UTF-8.").lines(raw)
            return "".join(line.rstrip("\r\n") + "\n" for line in lines)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file that you can read.") from None


def is_unicode(text: str) -> bool:
    """False for text with a lone surrogate, which no tokenizer or UTF-8 file accepts."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")


@contextmanager
def atomic_file(path: Path, *, private: bool = False, sync: bool = True) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is complete and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with atomic_file(path, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_checksummed(path: Path, content: bytes) -> None:
    """For a cache. A file that a power cut tears fails its checksum, so none is waited for."""
    with atomic_file(path, private=True, sync=False) as file:
        file.write(digest(content) + content)


def read_checksummed(path: Path) -> bytes | None:
    """None if the file is missing, unreadable or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[CHECKSUM_BYTES:]
    return content if digest(content) == stored[:CHECKSUM_BYTES] else None


def require_vacant(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(
            f"{path} already exists and is not an empty folder. Nothing was changed. "
            "Choose another folder, or move this one away."
        )


@contextmanager
def atomic_folder(path: Path, *, private: bool = False) -> Iterator[Path]:
    """A folder that appears at `path` only once it is complete, and never over other files."""
    require_vacant(path)
    target = path.resolve()
    draft = _draft_of(target)
    try:
        draft.mkdir(mode=0o700 if private else 0o777, parents=True)
    except OSError as error:
        raise InputError(
            f"Cannot create {path}: {error.strerror}. Choose another folder."
        ) from None
    try:
        yield draft
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    try:
        draft.rename(target)
    except OSError as error:
        raise InputError(
            f"Cannot move the result to {path}: {error.strerror}. It is whole in {draft}."
        ) from None
