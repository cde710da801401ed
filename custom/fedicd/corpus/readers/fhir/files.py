"""The resources in files of NDJSON or JSON, also where a Bundle or another resource holds them."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedicd.errors import InputError
from fedicd.tables import limits
from fedicd.tables.json_lines import json_objects
from fedicd.tables.text import TextFile, open_bytes

Resource = dict[str, Any]

_OPENING_LINES = 200
_KIND = re.compile("[A-Z][a-z][A-Za-z]+")


@dataclass(frozen=True, slots=True, repr=False)
class Found:
    resource: Resource
    path: Path
    line: str
    """Unique in its file."""
    entry: Resource
    """The Bundle's entry that holds it, if one does."""
    container: "Found | None" = None

    @property
    def kind(self) -> str:
        return str(self.resource.get("resourceType"))

    @property
    def place(self) -> str:
        return f"{self.path.name} {self.line}"


@contextlib.contextmanager
def structure_of(found: Found) -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, KeyError, IndexError):
        raise InputError(
            f"{found.path}, {found.line}: this resource does not have FHIR's structure. "
            "Export it again."
        ) from None


def codes_in(concepts: Any) -> set[str]:
    """Of a code in release 3, or of one or several concepts."""
    found = set()
    for concept in concepts if isinstance(concepts, list) else [concepts or {}]:
        if isinstance(concept, str):
            found.add(concept)
            continue
        found.add("-".join((concept.get("text") or "").split()))
        found |= {coding.get("code") or "" for coding in concept.get("coding") or ()}
    return {code.lower() for code in found if code}


def _first_object(lines: list[str]) -> Resource | None:
    """If the first line is a whole one, as in NDJSON."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(first := json.loads(lines[0], strict=False), dict):
            return first
    return None


def _opening(path: Path, encoding: str | None, count: int) -> list[str]:
    return list(itertools.islice(filter(str.strip, TextFile(path, encoding)), count))


def is_fhir(path: Path, encoding: str | None) -> bool:
    with open_bytes(path) as file:
        if not file.read(64).lstrip(b"\0\xef\xbb\xbf\xfe\xff \t\r\n").startswith((b"{", b"[")):
            return False
    if (first := _first_object(_opening(path, encoding, 1))) is not None:
        return "resourceType" in first
    return any('"resourceType"' in line for line in _opening(path, encoding, _OPENING_LINES))


def resources_in(path: Path, encoding: str | None) -> Iterator[Found]:
    file = TextFile(path, encoding)
    ndjson = _first_object(_opening(path, encoding, 1)) is not None
    for number, resource in json_objects(file) if ndjson else _whole(file):
        yield from _within(Found(resource, path, f"{'line' if ndjson else 'item'} {number}", {}))


def _whole(file: TextFile) -> Iterator[tuple[int, Resource]]:
    if file.path.stat().st_size > limits.WHOLE_BYTES:
        raise InputError(f"{file.path} is too large to read whole. Export it as NDJSON.")
    try:
        content = json.loads("".join(file), strict=False)
    except (ValueError, RecursionError) as error:
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{file.path}{line}: this is not whole JSON. Export it again.") from None
    return enumerate(content if isinstance(content, list) else [content], 1)


def _within(found: Found) -> Iterator[Found]:
    """A Bundle's entry without a resource, such as a deletion, comes with an empty one."""
    with structure_of(found):
        if found.resource and not _KIND.fullmatch(found.resource["resourceType"]):
            raise KeyError
        bundle = found.kind == "Bundle"
        when = (found.resource.get("meta") or {}).get("lastUpdated") if bundle else None
        inner = [
            Found(e.get("resource") or {}, found.path, f"{found.line} entry {n}", e | {"at": when})
            for n, e in enumerate(found.resource.get("entry") or () if bundle else (), 1)
        ] or [
            Found(own, found.path, f"{found.line} contained {n}", {}, found)
            for n, own in enumerate(found.resource.get("contained") or (), 1)
        ]
    if not bundle:
        yield found
    for each in inner:
        yield from _within(each)
