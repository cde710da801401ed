"""A FHIR bulk export: DocumentReference and Condition resources, joined on their encounter."""

import base64
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Note, Placed
from fedicd.corpus.readers.cells import guessed_encoding
from fedicd.corpus.readers.code_file import ORPHANS
from fedicd.corpus.readers.dates import read_date
from fedicd.corpus.readers.diagnoses import CodeReader, Diagnoses
from fedicd.corpus.source import Source
from fedicd.decoding import decode
from fedicd.errors import InputError
from fedicd.tables.json_lines import json_objects
from fedicd.tables.text import TextFile

Resource = dict[str, Any]

_SYSTEMS = {
    "icd10cm": re.compile(r"(icd-?10-?cm|cie-?10-?(es|mc)|2\.16\.840\.1\.113883\.6\.90)$"),
    "icd10gm": re.compile(r"icd-?10-?gm$"),
    "icd10who": re.compile(r"(icd-?10(-who)?|2\.16\.840\.1\.113883\.6\.3)$"),
    "ICD-9": re.compile(r"(icd-?9(-?cm)?|2\.16\.840\.1\.113883\.6\.103)$"),
}
_REFERENCE = re.compile(r"(?:^|/)(?P<type>[A-Z][A-Za-z]+)/(?P<id>[^/]+)(?:/_history/[^/]+)?$")
_CHARSET = re.compile(r"charset=\"?([\w-]+)", re.I)
_MEDIA = ("text/plain", "text/markdown", "", "text/html", "application/xhtml+xml")


def is_ndjson(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".ndjson", ".jsonl"))


def is_fhir(path: Path, source: Source) -> bool:
    first = next(json_objects(TextFile(path, source.encoding)), None) if is_ndjson(path) else None
    return first is not None and "resourceType" in first[1]


def _target(reference: Any, kind: str) -> str | None:
    """The id that a reference points to, whether it is relative, absolute or logical."""
    if not reference:
        return None
    text = reference.get("reference") or ""
    if match := _REFERENCE.search(text.partition("?")[0]):
        return match["id"] if match["type"] == kind else None
    return text.removeprefix("urn:uuid:") or (reference.get("identifier") or {}).get("value")


def _status(concept: Any) -> set[str]:
    """A code in release 3, and a concept since."""
    if isinstance(concept, str):
        return {concept}
    written = "-".join(((concept or {}).get("text") or "").lower().split())
    return {written, *(coding.get("code") for coding in (concept or {}).get("coding") or ())}


@contextmanager
def _resource_at(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, KeyError, IndexError):
        raise InputError(
            f"{path}, line {number}: this resource does not have FHIR's structure. Export it again."
        ) from None


class FhirExport:
    def __init__(self, source: Source, files: Sequence[Path], findings: Findings) -> None:
        self._source, self._findings = source, findings
        self._files = files
        self._encounters: dict[str, tuple[Diagnoses, CodeReader, str]] = {}
        self._places: dict[str, str] = {}

    def _resources(self, kind: str) -> Iterator[tuple[Path, int, Resource]]:
        for path in self._files:
            # Each file of a bulk export has one kind of resource, and some run to gigabytes.
            stem = path.name.lower()
            for number, resource in json_objects(TextFile(path, self._source.encoding)):
                found = resource.get("resourceType")
                if found == kind:
                    yield path, number, resource
                elif number == 1 and str(found).lower() in stem:
                    break

    def read_conditions(self) -> None:
        readers: dict[Path, CodeReader] = {}
        systems: Counter[str] = Counter()
        for path, number, condition in self._resources("Condition"):
            if path not in readers:
                readers[path] = CodeReader(path, self._source.system, self._findings)
            with _resource_at(path, number):
                self._read_condition(condition, readers[path], path, f"line {number}", systems)
        if systems and self._source.system not in systems:
            ((found, _),) = systems.most_common(1)
            remedy = "Export ICD-10 codes" if found == "ICD-9" else f"Give --system {found}"
            raise InputError(
                f"{self._source.notes}: no Condition is coded in {self._source.system}, but some "
                f"are in {found}. {remedy}."
            )
        for reader in readers.values():
            reader.judge()

    def _read_condition(
        self, condition: Resource, reader: CodeReader, path: Path, line: str, systems: Counter[str]
    ) -> None:
        place, leave_out = f"{path.name} {line}", self._findings.leave_out
        if _status(condition.get("verificationStatus")) & {"refuted", "entered-in-error"}:
            return leave_out("conditions that were refuted or entered in error", place)
        codings = []
        for coding in (condition.get("code") or {}).get("coding") or ():
            url = (coding.get("system") or "").lower().partition("|")[0].rstrip("/")
            system = next((name for name, known in _SYSTEMS.items() if known.search(url)), None)
            systems.update([system] if system else [])
            codings += [coding] if system == self._source.system else []
        if not codings:
            return leave_out(f"conditions without a coding in {self._source.system}", place)
        encounter = _target(condition.get("encounter") or condition.get("context"), "Encounter")
        if encounter is None:
            return leave_out("conditions without an encounter", place)
        own, _, _ = self._encounters.setdefault(encounter, (Diagnoses(), reader, line))
        self._places.setdefault(encounter, place)
        for coding in codings:
            certainty = (
                extension["valueCoding"]["code"]
                for extension in coding.get("extension") or ()
                if extension.get("url", "").endswith("diagnosesicherheit")
            )
            reader.add(own, coding.get("code"), line, next(certainty, ""))
        return None

    def notes(self) -> Iterator[Placed]:
        for path, number, document in self._resources("DocumentReference"):
            place = f"{path.name} line {number}"
            with _resource_at(path, number):
                note = self._note(document, place)
            if note:
                yield place, note
        for encounter, place in self._places.items():
            if codes := self._encounters[encounter][0].codes:
                self._findings.leave_out(ORPHANS, place, len(codes))
        self._findings.detected["Notes"] = (
            f"{self._source.notes}: a FHIR bulk export, joined on the encounter"
        )

    def _note(self, document: Resource, place: str) -> Note | None:
        statuses = {document.get("status"), document.get("docStatus")}
        if "entered-in-error" in statuses:
            self._findings.leave_out("documents that were entered in error", place)
            return None
        if "superseded" in statuses:
            # Some systems call every note but a patient's latest so.
            self._findings.notice("superseded documents, kept", place)
        text = self._text([part.get("attachment") or {} for part in document["content"]], place)
        if text is None:
            return None
        context = document.get("context") or {}
        # Release 5 lists the encounters in `context` itself, and release 3 allows only one.
        references, context = (
            (context, {})
            if isinstance(context, list)
            else (context.get("encounter") or [], context)
        )
        codes = None
        for reference in references if isinstance(references, list) else [references]:
            encounter = _target(reference, "Encounter") or ""
            if encounter in self._encounters:
                own, reader, line = self._encounters[encounter]
                self._places.pop(encounter, None)
                if (found := reader.codes_of(own, line)) is not None:
                    codes = tuple(sorted({*found, *(codes or ())}))
        setting = context.get("practiceSetting") or document.get("practiceSetting") or {}
        coding = (setting.get("coding") or [{}])[0]
        written = document.get("date") or (context.get("period") or {}).get("end") or ""
        return Note(
            document["id"].strip(),
            text,
            codes,
            _target(document.get("subject"), "Patient"),
            date=read_date(written, month_first=False)[0],
            service=setting.get("text") or coding.get("display") or coding.get("code"),
        )

    def _text(self, attachments: Sequence[Resource], place: str) -> str | None:
        """Those of the best format, which may be several pages. A URL is never fetched."""

        def media(attachment: Resource) -> str:
            return (attachment.get("contentType") or "").partition(";")[0].strip().lower()

        inline = [attachment for attachment in attachments if attachment.get("data")]
        readable = sorted(
            (attachment for attachment in inline if media(attachment) in _MEDIA),
            key=lambda attachment: _MEDIA.index(media(attachment)),
        )
        if not readable:
            reason = (
                "are neither plain text nor HTML" if inline else "have only a URL, or no content"
            )
            self._findings.leave_out(f"documents that {reason}", place)
            return None
        best = media(readable[0])
        pages = [self._page(each, place) for each in readable if media(each) == best]
        if "html" in best:
            # Every site's job imports this module, and few read HTML.
            from fedicd.corpus.readers.html_text import html_text

            texts = [text for text in map(html_text, pages) if text is not None]
            if len(texts) < len(pages):
                self._findings.leave_out("documents whose HTML tags nest too deeply", place)
                return None
            pages = texts
        return "\n\n".join(dict.fromkeys(pages))

    def _page(self, attachment: Resource, place: str) -> str:
        stated = _CHARSET.search(attachment.get("contentType") or "")
        try:
            content = base64.b64decode("".join(attachment["data"].split()), validate=True)
            text, guessed = decode(content, stated[1] if stated else None, self._source.encoding)
        except (ValueError, LookupError):
            raise InputError(
                f"{self._source.notes}, {place}: the attachment is not base64, or not in the "
                "encoding that it states, or is UTF-16 and does not say so. Export it again."
            ) from None
        if guessed:
            self._findings.warn(guessed_encoding("An attachment"))
        return text
