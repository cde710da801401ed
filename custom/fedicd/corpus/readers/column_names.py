"""The names that exports give their columns, in plain form, the likeliest first."""

import re

from fedicd.tables.names import plain_name


def _keys(things: str, *, bare: bool = True) -> list[str]:
    """Each thing's key: `episodio`, `id_episodio`, `Nº episodio` and so on."""
    forms = ("{}id", "id{}", "num{}", "{}num", "cod{}", "codigo{}", "identificador{}", "{}key")
    return [form.format(thing) for thing in things.split() for form in (*forms, *["{}"] * bare)]


ADMISSION_DATES = (
    "fechaingreso",
    "fecing",
    "fecinicont",
    "admissiondate",
    "admittime",
    "fechainiciocontacto",
)
# Episodes under these names are numbered otherwise than under any other name.
OWN_NUMBERING = {"numregistroanual", "hspaccountid", *_keys("registro record stay", bare=False)}
OF_THE_NOTE = ("id", "stay", "centre", "year", "patient", "date", "service", "split", "label")

NAMES = {
    "id": [
        "id",
        *_keys("note nota informe report document documento doc article text texto"),
        *["identifier", "identificador", "filename", "file", "fichero", "archivo", "uid", "uuid"],
    ],
    "stay": [
        *_keys("hadm episodio episode encounter visit stay contacto case caso fall asistencia"),
        *_keys("admission ingreso alta visita estancia registro record", bare=False),
        *["icu", "numicu", "csn", "fallnummer", "epi", "numepi", "idepi"],
        *[
            "visitoccurrenceid",
            "patenccsnid",
            "csnid",
            "encid",
            "hspaccountid",
            "khinterneskennzeichen",
            "numregistroanual",
        ],
    ],
    "patient": [
        *_keys("patient subject paciente nhc historia historiaclinica hc person pat"),
        *["mrn", "cip", "cipa", "cipsns", "nuhsa", "sip", "pid", "patientennummer"],
        *["cipsnsrecodificado", "historiarecodificada"],
    ],
    "centre": [*_keys("centro hospital centre center facility"), "censan", "centrorecodificado"],
    "year": ["ano", "anio", "ejercicio"],
    "date": [
        *["date", "fecha", "fechaalta", "fecalt", "fecalta", "fecfincont", "dischargedate"],
        *[
            "fechafincontacto",
            "dischtime",
            "fechainforme",
            "fechanota",
            "notedate",
            "reportdate",
            "documentdate",
        ],
        *["chartdate", "charttime", "datum", *ADMISSION_DATES, "year"],
    ],
    "service": [
        *["service", "servicio", "servicioalta", "servalt", "dischargeservice", "department"],
        *["departamento", "specialty", "speciality", "especialidad", "fachabteilung"],
    ],
    "split": ["split", "particion", "partition"],
    "label": ["label", "etiqueta"],
    "evidence": ["evidence"],
    "version": ["icdversion", "versioncie", "cieversion", "versionicd", "vocabularyid"],
    "rank": [
        *["seqnum", "rank", "diagseq", "dxseq", "diagnosisrank", "dxrank", "orden"],
        *["numorden", "ordendiagnostico", "posicion", "position", "rango", "seq", "sequence"],
        *["conditionstatusconceptid"],
    ],
    "line": [
        *_keys("line linea zeile part parte chunk fragmento page pagina noteline textline"),
        *["textseq", "zeilennummer", "zeilennr", "linenbr", "lineindex", "chunkindex"],
    ],
}

SURELY_TEXT = ("text", "texto")
_TEXT = re.compile(
    r"(?:clinical|medical|discharge|full|free|raw)?"
    r"(?:note|report|summary|document|narrative|letter|content|body|text)s?"
    r"(?:text|txt|body|content)?"
    r"|(?:texto?|contenido|cuerpo)?"
    r"(?:informe|nota|documento|epicrisis|evolutivo|evolucion|resumen|historia|libre|texto)s?"
    r"(?:alta|clinic[oa]|medic[oa]|completo|texto)?"
    r"|contenido|cuerpo|arztbrief|brief|befund|texte|testo"
)

_DIAGNOSIS = "diagnos(?:is|es|e|en|tico|ticos)|diag|dx|dgns|dg"
_EDITION = "(?:icd|cie|cim|cid|i10)(?:10|9)?(?:cm|es|gm|mc|who)?"
_CODE = "codes?|codigos?|cod|cd|kodes?"
_RANK = (
    "principal|primary|main|ppal|prin|secundarios?|secondary|sec|otros|other|haupt|neben|alta|gold"
)
_CODES = re.compile(
    rf"(?:{_RANK})?(?:{_DIAGNOSIS}|{_EDITION}|{_CODE}){{1,3}}(?:{_RANK}|list|lista|[ps])?\d{{0,3}}"
    rf"|[dc]\d{{1,2}}|d(?:{_RANK})\d{{0,2}}|dp|ds\d{{0,2}}|labels|etiquetas|targets?"
    r"|conditionsourcevalue|refbillcode|sekundarkode"
)
_FIRST = "principal|primary|main|ppal|prin|haupt"
_WORD = f"(?:{_DIAGNOSIS}|{_EDITION}|{_CODE})"
_PRINCIPAL = re.compile(
    rf"{_WORD}{{0,3}}(?:{_FIRST}){_WORD}{{0,3}}|d(?:{_FIRST})|(?:d|{_DIAGNOSIS})p"
)
_NUMBERED = re.compile(rf"(?:[dc]|{_WORD}{{1,3}})(\d*)")
_PROCEDURES = re.compile(
    rf"(?:{_RANK}|{_EDITION})?(?:proc|proced|procedures?|procedimientos?|prcdr|pcs)"
    rf"(?:{_RANK}|{_EDITION}|{_CODE}|externo|ext|pcs|sourcevalue){{0,2}}\d{{0,3}}|p\d{{1,2}}"
)


def is_text_name(name: str) -> bool:
    return _TEXT.fullmatch(plain_name(name)) is not None


def is_codes_name(name: str) -> bool:
    return _CODES.fullmatch(plain_name(name)) is not None or is_principal_name(name)


def is_principal_name(name: str) -> bool:
    return _PRINCIPAL.fullmatch(plain_name(name)) is not None


def number_in_codes_name(name: str) -> int | None:
    """0 for a plain name without one, which comes before those that have one."""
    return int(found[1][:3] or 0) if (found := _NUMBERED.fullmatch(plain_name(name))) else None


def is_procedures_name(name: str) -> bool:
    return _PROCEDURES.fullmatch(plain_name(name)) is not None


KNOWN = {name: role for role, names in reversed(NAMES.items()) for name in names}
