"""The diagnoses and procedures of each encounter."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedicd.corpus.findings import Findings
from fedicd.corpus.readers.code_file import ORPHANS
from fedicd.corpus.readers.diagnoses import PROBLEM_LIST, CodeReader, Diagnoses, Said, one_principal
from fedicd.corpus.readers.fhir.export import Export
from fedicd.corpus.readers.fhir.files import Found, Resource, codes_in, structure_of
from fedicd.corpus.readers.fhir.references import Key, last_of
from fedicd.corpus.source import Source
from fedicd.errors import InputError
from fedicd.icd.codes import parse_code
from fedicd.icd.notation import Certainty, certainty_of
from fedicd.icd.procedures import parse_procedure

_LOCAL, _OID = "local", r"2\.16\.840\.1\.113883\.6\."
# The first that fits a coding's system. Some of the last have codes of ICD-10's shape.
_SYSTEMS = {
    name: re.compile(pattern)
    for name, pattern in {
        "pcs": rf"icd-?10-?pcs|cms\.gov/medicare/coding/icd10$|{_OID}4$",
        "icd10cm": rf"(icd-?10-?cm|cie-?10-?(es|mc)|{_OID}90)$",
        "icd10gm": r"icd-?10-?(gm|de)$",
        "icd10who": rf"(hl7\.org/fhir/sid/icd-10|who\.int/.*icd-?10|icd-?10-?who|{_OID}3)$",
        "ICD-9": rf"(icd|cie)-?9|{_OID}(2|42|103|104)$",
        "SNOMED CT": rf"snomed|{_OID}96$",
        "another system": (
            r"loinc|icpc|ciap|read(\b|code|v2)|ctv3|icd-?(o\b|11|10-?(am|ca|nl)$)|release/11|orpha"
            r"|alpha-id|cpt|hcpcs|cdt"
        ),
    }.items()
}
_NOT_DIAGNOSED = {"refuted", "entered-in-error", "differential"}
_LISTS = {"problem-list-item", "health-concern"}
# A rank counts within its use. These are the uses whose first is the principal, the surest first.
_USES = ({"hospital-main-diagnosis", "principal", "primary"}, {"billing"}, {"dd", "final"}, {""})


def _is_first_condition(diagnosis: Resource, uses: set[str]) -> bool:
    """An encounter lists its procedures among its diagnoses."""
    first = diagnosis.get("rank") == 1 or uses & _USES[0]
    return bool(first) and "Procedure/" not in str(diagnosis.get("condition"))


def _system(coding: Resource) -> str:
    url = (coding.get("system") or "").lower().partition("|")[0].rstrip("/")
    return next((name for name, known in _SYSTEMS.items() if known.search(url)), _LOCAL)


def _certainty(coding: Resource, default: Certainty) -> Certainty:
    for extension in coding.get("extension") or ():
        if extension.get("url", "").endswith("diagnosesicherheit"):
            return certainty_of((extension.get("valueCoding") or {}).get("code") or "") or default
    return default


@dataclass(slots=True)
class _Coded:
    """A Condition or a Procedure."""

    path: Path
    line: str
    codings: list[tuple[str, Any, Certainty]]
    """The system, the code and its certainty."""
    subject: Key | None
    encounters: list[Key]
    is_procedure: bool = False
    principal_in: tuple[Key, ...] = ()


@dataclass(slots=True)
class _Stay:
    reader: CodeReader
    line: str
    place: str
    own: Diagnoses = field(default_factory=Diagnoses)
    joined: bool = False


class Stays:
    def __init__(self, export: Export, source: Source, findings: Findings) -> None:
        self._export, self._source, self._findings = export, source, findings
        self._coded: list[_Coded] = []
        self._listed: dict[Key, list[tuple[Key, bool]]] = defaultdict(list)
        self._wholes: dict[Key, Key] = {}
        """A ward's encounter is part of the hospital's, whose codes it shares."""
        self._void = set(export.deleted)
        self._stays: dict[Key, dict[Key | None, _Stay]] = defaultdict(dict)
        self._readers: dict[Path, CodeReader] = {}

    def read(self) -> None:
        for found in self._export.current("Encounter"):
            with structure_of(found):
                self._read_encounter(found)
        for found in self._export.current("Condition", "Procedure"):
            with structure_of(found):
                self._read_coded(found)
        for listings in self._listed.values():
            reason = "diagnoses of an encounter whose Condition is not in the export"
            self._findings.leave_out(reason, f"Encounter {listings[0][0].name[:40]}")
        accepted = self._accepted_systems()
        for coded in self._coded:
            self._add(coded, accepted)
        self._coded.clear()
        for reader in self._readers.values():
            reader.judge()

    def _read_encounter(self, found: Found) -> None:
        export, listed = self._export, found.resource.get("diagnosis") or []
        key = export.key(found)
        if found.resource.get("status") == "entered-in-error":
            self._void.add(key)
        if whole := export.target(found.resource.get("partOf"), "Encounter", found):
            self._wholes[key] = whole
        uses = [codes_in(each.get("use") or each.get("role")) or {""} for each in listed]
        firsts = [n for n, each in enumerate(listed) if _is_first_condition(each, uses[n])]
        by_use = ([n for n in firsts if uses[n] & wanted] for wanted in _USES)
        principal = next(filter(None, by_use), [])
        for number, each in enumerate(listed):
            condition = each.get("condition") or []
            # Release 5 lists them, each as a reference or as a concept.
            for item in condition if isinstance(condition, list) else [{"reference": condition}]:
                if target := export.target(item.get("reference"), "Condition", found):
                    self._listed[target].append((key, number in principal))
                else:
                    codings = self._codings(item.get("concept"), "confirmed")
                    subject = export.subject(found)
                    self._coded.append(_Coded(found.path, found.line, codings, subject, [key]))

    def _codings(self, concept: Any, certainty: Certainty) -> list[tuple[str, Any, Certainty]]:
        codings = (concept or {}).get("coding") or ()
        return [(_system(own), own.get("code"), _certainty(own, certainty)) for own in codings]

    def _read_coded(self, found: Found) -> None:
        export, resource, leave_out = self._export, found.resource, self._findings.leave_out
        listed = self._listed.pop(export.key(found), [])
        status = codes_in(resource.get("verificationStatus"))
        categories = codes_in(resource.get("category"))
        if found.kind == "Procedure":
            if resource.get("status", "completed") != "completed" or resource.get("notDone"):
                return leave_out("procedures that were not completed", found.place)
        elif status & _NOT_DIAGNOSED:
            reason = "conditions that are refuted, differential or entered in error"
            return leave_out(reason, found.place)
        elif categories & _LISTS and not (listed or "encounter-diagnosis" in categories):
            return leave_out(PROBLEM_LIST, found.place)
        doubtful = status & {"provisional", "unconfirmed"}
        coded = _Coded(
            found.path,
            found.line,
            self._codings(resource.get("code"), "doubtful" if doubtful else "confirmed"),
            export.subject(found),
            list(dict.fromkeys([*export.encounters(found), *(key for key, _ in listed)])),
            found.kind == "Procedure",
            tuple(key for key, principal in listed if principal),
        )
        return self._coded.append(coded)

    def _accepted_systems(self) -> list[str]:
        """The preferred first."""
        declared = self._source.system
        systems = Counter(
            system
            for coded in self._coded
            for system, code, _ in coded.codings
            if not coded.is_procedure and (system != _LOCAL or parse_code(str(code)))
        )
        # Many send their national edition under the WHO's URL, but only its user can say so.
        if "system" in self._source.model_fields_set and declared not in systems:
            accepted = [declared, "icd10who", _LOCAL]
        else:
            accepted = [declared, _LOCAL]
        if systems and not systems.keys() & {*accepted}:
            found = min(systems, key=list(_SYSTEMS).index)
            remedy = f"Give --system {found}" if found[:3] == "icd" else "Export ICD-10 codes"
            raise InputError(
                f"{self._source.notes}: no Condition is coded in {declared}, but some are in "
                f"{found}. {remedy}"
                + f", or --system {declared} if they are that edition's." * (found == "icd10who")
                + "." * (found != "icd10who")
            )
        return accepted

    def _add(self, coded: _Coded, accepted: list[str]) -> None:
        place, leave_out = f"{coded.path.name} {coded.line}", self._findings.leave_out
        kind, parse = (
            ("procedures", parse_procedure) if coded.is_procedure else ("conditions", parse_code)
        )
        accepted = ["pcs", "icd10cm", _LOCAL] if coded.is_procedure else accepted
        usable = [own for own in coded.codings if own[0] != _LOCAL or parse(str(own[1]))]
        by_system = ([own for own in usable if own[0] == system] for system in accepted)
        if not (codings := next(filter(None, by_system), [])):
            system = "ICD-10-PCS" if coded.is_procedure else self._source.system
            return leave_out(f"{kind} without a coding in {system}", place)
        if not (encounters := [key for key in coded.encounters if key not in self._void]):
            return leave_out(f"{kind} without an encounter, or with a deleted one", place)
        if coded.path not in self._readers:
            self._readers[coded.path] = CodeReader(coded.path, self._source.system, self._findings)
        reader = self._readers[coded.path]
        for key in encounters:
            by_subject = self._stays[last_of(key, self._wholes)]
            stay = by_subject.setdefault(coded.subject, _Stay(reader, coded.line, place))
            for number, (_, code, certainty) in enumerate(codings):
                if coded.is_procedure:
                    reader.add_procedures(stay.own, code, coded.line)
                else:
                    said = Said(
                        key in coded.principal_in and key not in self._wholes and not number,
                        10,
                        certainty,
                    )
                    reader.add(stay.own, code, coded.line, said)
        return None

    def fields(self, encounters: list[Key], subject: Key | None, place: str) -> dict[str, Any]:
        """Those of a `Note`. Codes whose subject is surely another patient are not its own."""
        found = []
        for key in encounters:
            for whose, stay in self._stays.get(last_of(key, self._wholes), {}).items():
                if not (
                    whose
                    and subject
                    and whose.is_literal == subject.is_literal
                    and whose != subject
                ):
                    stay.joined = True
                    found.append(stay.reader.fields(stay.own, stay.line))
        fields: dict[str, Any] = {
            name: tuple(sorted({code for own in found for code in own.get(name, ())}))
            for name in ("codes", "procedures")
            if any(name in own for own in found)
        }
        principals = tuple(own["principal"] for own in found if own.get("principal"))
        return fields | {"principal": one_principal(principals, self._findings, place)}

    def finish(self) -> None:
        for stay in (stay for own in self._stays.values() for stay in own.values()):
            if (count := len(stay.own.codes) + len(stay.own.procedures or ())) and not stay.joined:
                self._findings.leave_out(ORPHANS, stay.place, count)
