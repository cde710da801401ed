"""The notes of an export: DocumentReference and DiagnosticReport, with their content in a Binary
or inline."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.notes import Note, Placed
from fedicd.corpus.readers.dates import read_date
from fedicd.corpus.readers.documents import Unreadable
from fedicd.corpus.readers.fhir.attachments import attached_text
from fedicd.corpus.readers.fhir.export import DOCUMENTS, Export
from fedicd.corpus.readers.fhir.files import Found, Resource, codes_in, structure_of
from fedicd.corpus.readers.fhir.references import Key
from fedicd.corpus.readers.fhir.stays import Stays
from fedicd.corpus.source import Source

# LOINC's codes for consents, acknowledgements of a privacy policy and advance directives.
_FORMS = {
    "59284-0",
    "64292-6",
    "64293-4",
    "61358-8",
    "61359-6",
    "57016-8",
    "57017-6",
    "42348-3",
    "75320-2",
}
_FORM_WORDS = re.compile(r"consent|einwilligung|advance.directive|voluntades.anticipadas", re.I)


def _is_form(resource: Resource) -> bool:
    category = resource.get("category") or resource.get("class") or []
    concepts = [
        resource.get("type") or resource.get("code") or {},
        *(category if isinstance(category, list) else [category]),
    ]
    displays = [own.get("display") or "" for each in concepts for own in each.get("coding") or ()]
    codes = codes_in(concepts)
    return bool(codes & _FORMS or any(map(_FORM_WORDS.search, [*codes, *displays])))


def _attachments(found: Found) -> list[Resource]:
    if found.kind == "DiagnosticReport":
        return found.resource.get("presentedForm") or []
    return [part.get("attachment") or {} for part in found.resource["content"]]


class FhirNotes:
    def __init__(
        self, source: Source, files: Sequence[Path], findings: Findings, *, with_codes: bool
    ) -> None:
        self._source, self._findings = source, findings
        self._export = Export(files, source.encoding, findings)
        self._stays = Stays(self._export, source, findings)
        if with_codes:
            self._stays.read()
        self._ids: set[str] = set()
        self._texts: set[int] = set()

    def __iter__(self) -> Iterator[Placed]:
        for kind in DOCUMENTS:
            for found in self._with_content(kind):
                with structure_of(found):
                    note = self._note(found)
                if note:
                    yield found.place, note
        for found in self._export.current("Composition"):
            self._findings.leave_out("Composition resources, which are not read", found.place)
        self._stays.finish()
        self._findings.detected["Notes"] = (
            f"{self._source.notes}: a FHIR export, joined on the encounter"
        )

    def _with_content(self, kind: str) -> Iterator[Found]:
        """Those that wait for a Binary come last, so that no more than their own are in memory."""
        waiting: dict[Key, list[tuple[Found, Resource]]] = defaultdict(list)
        missing: dict[int, int] = defaultdict(int)
        for found in self._export.current(kind):
            with structure_of(found):
                if fault := self._fault(found):
                    self._findings.leave_out(fault, found.place)
                    continue
                for attachment in (own for own in _attachments(found) if not own.get("data")):
                    key = self._export.target({"reference": attachment.get("url")}, "", found)
                    if key and key.kind == "Binary":
                        waiting[key].append((found, attachment))
                        missing[id(found)] += 1
            if id(found) not in missing:
                yield found
        for binary in self._export.current("Binary") if waiting else ():
            own = binary.resource
            for found, attachment in waiting.pop(self._export.key(binary), ()):
                # Release 3 says `content`.
                attachment["data"] = own.get("data") or own.get("content")
                types = [str(each.get("contentType") or "") for each in (attachment, own)]
                attachment["contentType"] = max(types, key=lambda t: (bool(t), "charset" in t))
                missing[id(found)] -= 1
                if not missing[id(found)]:
                    yield found
        yield from {id(found): found for own in waiting.values() for found, _ in own}.values()

    def _fault(self, found: Found) -> str | None:
        resource, export = found.resource, self._export
        if {resource.get("status"), resource.get("docStatus")} & {"entered-in-error", "cancelled"}:
            return "documents that were cancelled or entered in error"
        if export.subject(found) in export.deleted:
            return "documents of a patient whom the export lists as deleted"
        if export.key(found) in export.replaced:
            return "documents that another replaces"
        return "consent forms and advance directives" if _is_form(resource) else None

    def _note(self, found: Found) -> Note | None:
        resource, export, findings = found.resource, self._export, self._findings
        try:
            text = attached_text(_attachments(found), self._source.encoding, findings, found.place)
        except Unreadable as reason:
            findings.leave_out(str(reason), found.place)
            return None
        subject, encounters = export.subject(found), export.encounters(found)
        # US Core has a server give a report as both kinds of resource.
        same, is_report = hash((subject, *encounters, text)), found.kind == "DiagnosticReport"
        if is_report and same in self._texts:
            findings.leave_out("reports that repeat a document", found.place)
            return None
        self._texts.add(same)
        if resource.get("status") == "superseded":
            # Some systems call every note but a patient's latest so.
            findings.notice("superseded documents, kept", found.place)
        key = export.key(found)
        taken = key.name in self._ids or key.is_contained
        self._ids.add(name := f"{key.name} in {found.place}" if taken else key.name)
        return Note(
            name,
            text,
            patient=export.patient(subject),
            **_date_and_service(resource),
            **self._stays.fields(encounters, subject, found.place),
        )


def _date_and_service(resource: Resource) -> dict[str, Any]:
    context = resource["context"] if isinstance(resource.get("context"), dict) else resource
    setting = context.get("practiceSetting") or {}
    coding = (setting.get("coding") or [{}])[0]
    period = context.get("period") or resource.get("effectivePeriod") or {}
    dates = (resource.get(name) for name in ("date", "effectiveDateTime", "issued"))
    written = next(filter(None, dates), period.get("end") or "")
    return {
        "date": read_date(written, month_first=False)[0],
        "service": setting.get("text") or coding.get("display") or coding.get("code"),
    }
