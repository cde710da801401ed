"""What a note says of a code, and where."""

import pytest

from fedicd.filing.sheet import Evidence
from tests.filing.drafting import builtin, rules_of, sheet_of, suggested

CASES = [
    ("No DM.", "DM", "denied", "No DM"),
    ("Antecedentes: HTA: sí. DM: no.", "DM", "denied", "DM: no"),
    ("A. PERSONALES: HTA SÍ. DM NO.", "DM", "denied", "DM NO"),
    ("Sin fiebre, tos ni diabetes.", "diabetes", "denied", "Sin fiebre, tos ni diabetes"),
    ("Niega tos, diabetes y asma.", "diabetes", "denied", "Niega tos, diabetes"),
    ("Juicio clínico: se descarta diabetes.", "diabetes", "denied", "se descarta diabetes"),
    ("Juicio clínico: diabetes (descartada).", "diabetes", "denied", "diabetes (descartada"),
    ("Antecedentes: HTA (+), DM (-).", "DM", "denied", "DM (-)"),
    ("Antecedentes: DM -.", "DM", "denied", "DM -"),
    ("Denies diabetes.", "diabetes", "denied", "Denies diabetes"),
    (
        "Riesgos de la cirugía: diabetes.",
        "diabetes",
        "hypothetical",
        "Riesgos de la cirugía: diabetes",
    ),
    ("No mejora de su diabetes.", "diabetes", "affirmed", "diabetes"),
    ("Madre de dos hijos, con diabetes.", "diabetes", "affirmed", "diabetes"),
    ("No fumador, diabético.", "diabético", "affirmed", "diabético"),
    ("Sin alergias y con diabetes.", "diabetes", "affirmed", "diabetes"),
    ("Diabetes sin complicaciones.", "Diabetes", "affirmed", "Diabetes"),
    ("No tiene asma, pero sí diabetes.", "diabetes", "affirmed", "diabetes"),
    ("Lo trae su hija por diabetes.", "diabetes", "affirmed", "diabetes"),
    ("Madre con diabetes.", "diabetes", "family", "Madre con diabetes"),
    ("AF: diabetes.", "diabetes", "family", "diabetes"),
    ("Probable diabetes.", "diabetes", "uncertain", "Probable diabetes"),
    ("No se descarta diabetes.", "diabetes", "uncertain", "No se descarta diabetes"),
    ("Si diabetes, acudirá.", "diabetes", "hypothetical", "Si diabetes"),
    ("Diabetes en 1998.", "Diabetes", "past", "Diabetes"),
    ("She has no diabetes or asthma.", "diabetes", "denied", "has no diabetes"),
    (
        "EXPLORACIÓN: ABDOMEN BLANDO Y DEPRESIBLE, QUE A LA PALPACIÓN ES\n"
        "INDOLORO EN TODOS LOS CUADRANTES. EN LA ANALÍTICA DE CONTROL DE\n"
        "HOY, SOLICITADA POR SU MÉDICO DE CABECERA, NO HAY EVIDENCIA DE\nDIABETES.",
        "DIABETES",
        "denied",
        "NO HAY EVIDENCIA DE\nDIABETES",
    ),
]


def read(text, words):
    (scored,) = ranked = suggested(text, {"E11.9": words})
    mentions = builtin().read(text, ranked)
    return mentions, scored, mentions.verdict(mentions.of(scored))


@pytest.mark.parametrize(("text", "words", "assertion", "quoted"), CASES)
def test_the_assertion_and_the_words_that_give_it(text, words, assertion, quoted):
    mentions, scored, verdict = read(text, words)
    span = mentions.with_cue(scored.evidence[0])
    assert (verdict[0], text[span.start : span.end]) == (assertion, quoted)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("AF: diabetes.\nAntecedentes personales: DM2.", ("affirmed", "history")),
        ("Ingresa con sospecha de diabetes. Luego se descarta diabetes.", ("denied", None)),
        ("Antecedentes: no diabetes.\n6. DIAGNÓSTICOS\n6.1. Diabetes.", ("affirmed", "diagnosis")),
        ("Pruebas: no diabetes.\nTratamiento: si diabetes, dieta.", ("hypothetical", "plan")),
    ],
)
def test_all_of_a_codes_mentions_count(text, verdict):
    assert read(text, "diabetes")[2] == verdict


def test_what_is_denied_or_hypothetical_comes_off_and_the_sheet_says_why():
    text = (
        "Pruebas: Serologías VHB, VHC y VIH negativas.\n"
        "DIAGNÓSTICO PRINCIPAL: Fractura pertrocantérea de fémur derecho.\n"
        "Recomendaciones: Si fiebre, acudirá a Urgencias."
    )
    sheet = sheet_of(text, {"R50.9": "fiebre", "B20": "VIH", "B19.10": "VHB"})
    assert (sheet.principal, sheet.diagnoses) == ("S72.141A", ["S72.141A"])
    assert {code: rule for code, (rule, *_) in rules_of(sheet).items()} == {
        "R50.9": "hypothetical",
        "B20": "denied",
        "B19.10": "denied",
        "S72.141A": "stated",
    }
    start = text.index("VIH")
    assert sheet.changes[1].evidence == [Evidence(start, start + len("VIH negativas"))]


@pytest.mark.parametrize(
    ("text", "filed"),
    [
        ("Diagnóstico: probable neumonía.", ["J18.9"]),
        ("Diagnóstico: sospecha de VIH.", []),
        ("Evolución: posible neumonía.\nDiagnóstico: asma.", ["J45.909"]),
        ("Antecedentes familiares: cáncer de mama.", ["Z80.3"]),
        ("Antecedentes: padre intervenido de cáncer de colon.", ["Z80.0"]),
        ("Antecedentes: cáncer de mama en 2008.", ["Z85.3"]),
        ("Antecedentes: cáncer de próstata en 2020, en tratamiento.", ["C61"]),
        ("Varón con antecedentes de HTA.\nJuicio clínico: asma.", ["I10", "J45.909"]),
        ("Antecedentes: marido con VIH.", []),
        ("Antecedentes: IAM.", ["I25.2"]),
        ("Antecedentes: HTA diagnosticada en 2010.", ["I10"]),
        ("Antecedentes: fumador.", ["F17.210"]),
        ("Antecedentes: no fuma. Pendiente de trasplante renal.", []),
        ("Antecedentes: intervenido de hernia inguinal.", []),
        ("Medicación habitual: Sintrom, metformina 850.", ["Z79.01", "Z79.84"]),
        ("Tratamiento: prednisona 30 mg 5 días. Suspender Adiro.", []),
        ("Antecedentes: portador de marcapasos. Alergia a penicilina.", ["Z88.0", "Z95.0"]),
    ],
)
def test_suspicions_relatives_the_past_and_drugs(text, filed):
    assert sorted(sheet_of(text).diagnoses) == filed


def test_a_suggestion_whose_evidence_ends_in_a_negative_test_is_denied():
    sheet = sheet_of("Diagnóstico: Neumonía COVID negativo.", {"J12.82": "Neumonía COVID"})
    assert (sheet.diagnoses, rules_of(sheet)["J12.82"][0]) == (["J18.9"], "denied")
