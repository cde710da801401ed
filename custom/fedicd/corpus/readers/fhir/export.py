"""The resources of an export that count: the newest version of each, unless it is deleted."""

import contextlib
import datetime
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedicd.corpus.findings import Findings
from fedicd.corpus.readers.fhir.files import Found, codes_in, resources_in, structure_of
from fedicd.corpus.readers.fhir.references import Key, References, as_written, key_of, last_of
from fedicd.errors import InputError

DOCUMENTS = ("DocumentReference", "DiagnosticReport")
_READ = (*DOCUMENTS, "Binary", "Composition", "Condition", "Procedure", "Encounter", "Patient")
_OLDER = "resources that the export also has in a newer or the same version"
_DELETED = "resources that the export lists as deleted"


class _Version(NamedTuple):
    time: float | None
    number: int | None
    content: int
    where: tuple[Path, str]


def _time(instant: Any) -> float | None:
    with contextlib.suppress(ValueError, TypeError):
        return datetime.datetime.fromisoformat(instant).timestamp()
    return None


def _newer(first: _Version, second: _Version, key: Key) -> _Version:
    for one, other in zip(first[:2], second[:2], strict=True):
        if one is not None and other is not None and one != other:
            return first if one > other else second
    if first.content != second.content:
        places = " and ".join("{}, {}".format(*own.where) for own in (first, second))
        raise InputError(
            f"{places} both hold {key.kind} {key.name[:40]!r}, and no `meta.lastUpdated` tells "
            "which is newer. Export them again, or delete the older one."
        )
    return first


def encounter_references(found: Found) -> list[Any]:
    """Release 4 has a document's under `context.encounter`, and 5 in `context` itself. Release 3
    allows one, and says `context` for `encounter`."""
    own = found.resource.get("encounter") or found.resource.get("context") or []
    if found.kind == "DocumentReference" and isinstance(own, dict):
        own = own.get("encounter") or []
    return own if isinstance(own, list) else [own]


def _is_named_for(found: Found) -> bool:
    pattern = rf"[\d._-]*{re.escape(found.kind)}(?![a-z])"
    return re.match(pattern, found.path.name, re.I) is not None


def _replaced_by(found: Found) -> Iterator[Key]:
    if found.kind == "DocumentReference" and found.resource.get("status") != "entered-in-error":
        for relation in found.resource.get("relatesTo") or ():
            old = as_written(relation.get("target"), found.kind, found)
            if old and "replaces" in codes_in(relation.get("code")):
                yield old


class Export:
    def __init__(self, files: Sequence[Path], encoding: str | None, findings: Findings) -> None:
        self._encoding, self._findings, self._references = encoding, findings, References()
        self._kinds: dict[Path, set[str]] = defaultdict(set)
        self._versions: list[tuple[Key, _Version]] = []
        self._deletions: list[tuple[Key, float | None]] = []
        self._subjects: dict[Key, None] = {}
        self._merged: list[tuple[Key, Key]] = []
        self._replacements: list[tuple[Key, Key, _Version]] = []
        for path in files:
            for number, found in enumerate(resources_in(path, encoding)):
                # A bulk export has a file for each kind, and those of Observation run to gigabytes.
                if not (number or found.entry or found.kind in _READ) and _is_named_for(found):
                    break
                with structure_of(found):
                    self._index(found)
        self._newest: dict[Key, _Version] = {}
        for written, version in self._versions:
            key = self._references.relative(written)
            self._newest[key] = _newer(self._newest.get(key, version), version, key)
        self.deleted = {
            key
            for written, time in self._deletions
            for key in [self._references.resolve(written)]
            # A resource can be made again after its deletion.
            if not (time and key in self._newest and (self._newest[key].time or 0) > time)
        }
        self.replaced = {
            self._references.resolve(old)
            for old, new, version in self._replacements
            for key in [self._references.relative(new)]
            if self._newest[key] is version and key not in self.deleted
        }
        self._versions.clear()
        resolve = self._references.resolve
        self._survivors = {resolve(old): resolve(new) for old, new in self._merged}
        self._patients = self._name_patients()

    def _index(self, found: Found) -> None:
        request, response = (found.entry.get(part) or {} for part in ("request", "response"))
        if request.get("method") == "DELETE":
            if key := as_written({"reference": request["url"]}, "", found):
                time = _time(response.get("lastModified") or found.entry["at"])
                self._deletions.append((key, time))
        elif found.kind in _READ:
            self._kinds[found.path].add(found.kind)
            meta = found.resource.get("meta") or {}
            number = str(meta.get("versionId"))
            version = _Version(
                _time(meta.get("lastUpdated")),
                int(number[:18]) if number.isdecimal() else None,
                hash(json.dumps(found.resource | {"meta": None}, sort_keys=True)),
                (found.path, found.line),
            )
            self._versions.append((own := self._references.learn(found), version))
            self._replacements += [(old, own, version) for old in _replaced_by(found)]
            if found.kind != "Composition":
                self._index_references(found, own)

    def _index_references(self, found: Found, own: Key) -> None:
        learn = self._references.learn_reference
        for reference in encounter_references(found):
            learn(reference, "Encounter", found)
        if (
            key := learn(found.resource.get("subject"), "Patient", found)
        ) and found.kind in DOCUMENTS:
            self._subjects[key] = None
        for link in found.resource.get("link") or () if found.kind == "Patient" else ():
            if (other := learn(link.get("other"), "Patient", found)) and link[
                "type"
            ] == "replaced-by":
                self._merged.append((own, other))

    def _survivor(self, key: Key) -> Key:
        """Of a patient whose record was merged into another."""
        return last_of(self._references.resolve(key), self._survivors)

    def _name_patients(self) -> dict[Key, str]:
        """Each by their id or identifier, with its server or system only where two would merge."""
        spellings: dict[Key, set[Key]] = defaultdict(set)
        for key in self._subjects:
            spellings[self._survivor(key)].add(self._references.spelt(key))
        chosen = {
            patient: patient if len(own) > 1 else own.pop()
            for patient, own in spellings.items()
            if patient.kind == "Patient" and not patient.is_contained
        }
        holders = Counter(key.name for key in chosen.values())
        return {
            patient: key.name
            if holders[key.name] == 1 or not key.scope
            else f"{key.scope.removesuffix('|')}|{key.name}"
            for patient, key in chosen.items()
        }

    def key(self, found: Found) -> Key:
        return self._references.relative(key_of(found))

    def target(self, reference: Any, kind: str, holder: Found) -> Key | None:
        key = as_written(reference, kind, holder)
        return key and self._references.resolve(key)

    def subject(self, found: Found) -> Key | None:
        key = as_written(found.resource.get("subject"), "Patient", found)
        return key and self._survivor(key)

    def encounters(self, found: Found) -> list[Key]:
        keys = (self.target(each, "Encounter", found) for each in encounter_references(found))
        return [key for key in keys if key and key.kind == "Encounter"]

    def patient(self, subject: Key | None) -> str | None:
        """None also for a contained patient without an identifier, whom nothing tells apart."""
        return self._patients.get(subject) if subject else None

    def _fault(self, found: Found) -> str | None:
        key = self.key(found)
        if key in self.deleted:
            return _DELETED
        if self._newest[key].where != (found.path, found.line):
            return _OLDER
        outer = found.container
        return self._fault(outer) if outer and outer.kind in _READ else None

    def current(self, *kinds: str) -> Iterator[Found]:
        for path in (path for path, own in self._kinds.items() if own & {*kinds}):
            for found in resources_in(path, self._encoding):
                deletes = (found.entry.get("request") or {}).get("method") == "DELETE"
                if found.kind not in kinds or deletes:
                    continue
                if fault := self._fault(found):
                    self._findings.leave_out(fault, found.place)
                else:
                    yield found
