"""The names that exports give their columns, in plain form, the likeliest first."""

import re

from fedicd.tables.names import plain_name


def _keys(things: str, *, bare: bool = True) -> list[str]:
    """Each thing's key: `episodio`, `id_episodio`, `Nº episodio` and so on."""
    forms = ("{}id", "id{}", "num{}", "{}num", "cod{}", "codigo{}", "identificador{}", "{}key")
    return [form.format(thing) for thing in things.split() for form in (*forms, *["{}"] * bare)]


ADMISSION_DATES = ("fechaingreso", "fecing", "fecinicont", "admissiondate", "admittime")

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
    ],
    "patient": [
        *_keys("patient subject paciente nhc historia historiaclinica hc person pat"),
        *["mrn", "cip", "cipa", "cipsns", "nuhsa", "sip", "pid", "patientennummer"],
    ],
    "centre": _keys("centro hospital centre center facility"),
    "year": ["ano", "anio", "ejercicio"],
    "date": [
        *["date", "fecha", "fechaalta", "fecalt", "fecalta", "fecfincont", "dischargedate"],
        *["dischtime", "fechainforme", "fechanota", "notedate", "reportdate", "documentdate"],
        *["chartdate", "charttime", "datum", *ADMISSION_DATES, "year"],
    ],
    "service": [
        *["service", "servicio", "servicioalta", "servalt", "dischargeservice", "department"],
        *["departamento", "specialty", "speciality", "especialidad", "fachabteilung"],
    ],
    "split": ["split", "particion", "partition"],
    "label": ["label", "etiqueta"],
    "evidence": ["evidence"],
    "version": ["icdversion", "versioncie", "cieversion", "versionicd"],
    "certainty": ["diagnosesicherheit", "diagnosensicherheit", "zusatzkennzeichen", "certainty"],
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
)


def is_text_name(name: str) -> bool:
    return _TEXT.fullmatch(plain_name(name)) is not None


def is_codes_name(name: str) -> bool:
    return _CODES.fullmatch(plain_name(name)) is not None


KNOWN = {name: role for role, names in reversed(NAMES.items()) for name in names}
