"""A disk cache for what is built from public input alone: ICD-10-CM, titles and language rules.

It lies in the account's cache folder, which `fedicd site purge` does not clear. So nothing may go
through it that depends on a note, and a label set does: it says which codes the hospitals have.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from fedicd.digest import digest, digest_all
from fedicd.files import read_checksummed, write_checksummed
from fedicd.garbage import no_collections

LIMIT_BYTES = 10**8

_PACKAGE = Path(__file__).parent

Build = Callable[[bytes], bytes]


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedicd"


def _program() -> bytes:
    """All of the source and of the language data, so that no list of modules can fall behind.
    Python brings Unicode."""
    data = (
        path for kind in ("tsv", "txt", "yaml") for path in _PACKAGE.glob(f"languages/*/*.{kind}")
    )
    paths = sorted([*_PACKAGE.rglob("*.py"), *data], key=str)
    return digest_all([sys.version, *(path.read_bytes() for path in paths)])


_LOADED_PROGRAM = _program()


def cached_on_disk(build: Build) -> Build:
    """`build` must depend on nothing but its argument, and this package's code and languages."""

    @functools.wraps(build)
    def fetch(given: bytes) -> bytes:
        key = digest(_LOADED_PROGRAM, build.__module__, build.__qualname__, given)
        try:
            path = cache_home() / "catalogue" / f"{key.hex()}.entry"
        except RuntimeError:
            # The account has no home.
            return build(given)
        content = read_checksummed(path)
        if content is None:
            with no_collections():
                content = build(given)
            with contextlib.suppress(OSError):
                _store(path, content)
        else:
            with contextlib.suppress(OSError):
                os.utime(path)
        return content

    return fetch


def _store(path: Path, content: bytes) -> None:
    # After an upgrade under a running process, its code may be partly old and partly new.
    if len(content) > LIMIT_BYTES // 2 or _program() != _LOADED_PROGRAM:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _shrink(path.parent, LIMIT_BYTES - len(content))
    write_checksummed(path, content)


def _shrink(folder: Path, room: int) -> None:
    """Keeps the most recently used. A draft that a killed process left goes in its turn."""
    found = {}
    for path in (*folder.glob("*.entry"), *folder.glob(".*.part")):
        # Another process may be shrinking it too.
        with contextlib.suppress(FileNotFoundError):
            found[path] = path.stat()
    for path in sorted(found, key=lambda path: found[path].st_mtime_ns, reverse=True):
        room -= found[path].st_size
        if room < 0:
            path.unlink(missing_ok=True)
