"""Complete codes, and the catalogue's rules between them."""

import itertools
import random

import pytest
import simple_icd_10_cm as oracle
from hypothesis import given, settings
from hypothesis import strategies as st

from fedicd.filing.drafter import Drafter
from fedicd.filing.rules import exclude_each_other
from fedicd.icd.catalogue import Catalogue, builtin_terms
from fedicd.icd.instructions import instructions
from fedicd.languages.rules import builtin_procedure_wordings, builtin_wordings
from tests.filing.drafting import builtin, rules_of, sheet_of

CODES = [code for code in builtin_terms() if len(code) > 1]


@pytest.mark.parametrize(
    ("stated", "filed"),
    [
        ("Fractura pertrocantérea de fémur izquierdo", "S72.142A"),
        ("Fractura pertrocantérea no desplazada de fémur izdo.", "S72.145A"),
        ("Fractura abierta de diáfisis de tibia derecha", "S82.201B"),
        ("Secuela de fractura de húmero derecho", "S42.301S"),
        ("Fractura de ambas muñecas", "S62.101A S62.102A"),
        ("Gonartrosis primaria bilateral", "M17.0"),
        ("Asma", "J45.909"),
        ("Metástasis en ganglios axilares", "C77.3"),
        ("Enfisema pulmonar", "J43.9"),
        ("Presentación podálica en la semana 3", "O32.1XX0"),
        ("Sepsis por SAMS. Infección de catéter central", "A41.01 T80.219A"),
        ("Trastorno depresivo mayor recurrente, episodio grave sin síntomas psicóticos", "F33.2"),
        ("Carcinoma de cuadrante superoexterno de mama izquierda", "C50.412"),
        ("IAM sin elevación del ST", "I21.4"),
        ("Catarata ojo derecho", "H26.9"),
        ("Catarata traumática. DM2", "E11.9 H26.109"),
        ("Fractura de cadera con hematoma en brazo izquierdo", "S72.009A T14.8XXA"),
        ("Neumonía por COVID-19", "J12.82 U07.1"),
        ("EPOC con neumonía", "J18.9 J44.0"),
        ("Cáncer de mama izquierda triple negativo", "C50.912 Z17.421"),
        ("Endocarditis cultivo negativo", "I38"),
        ("Demencia grave. Enfermedad de Alzheimer", "F02.C0 G30.9"),
        ("EPOC", "J44.9"),
        ("Cirrosis alcohólica con ascitis", "K70.31"),
        ("Colelitiasis. Colecistitis aguda", "K80.00"),
        ("HTA. ERC estadio 4", "I12.9 N18.4"),
        ("Insuficiencia cardiaca. HTA, DM2, ERC estadio 4", "E11.22 I13.0 I50.9 N18.4"),
        ("DM2 con ERC estadio 4. Polineuropatía", "E11.22 E11.42 N18.4"),
        ("Cetoacidosis diabética. DM tipo 1", "E10.10"),
        ("Enfermedad de Alzheimer con demencia", "F02.80 G30.9"),
        ("Shock séptico", "A41.9 R65.21"),
        ("Fiebre secundaria a neumonía", "J18.9"),
        ("Fiebre", "R50.9"),
        ("Anemia. Anemia ferropénica", "D50.9"),
        ("Varón de 70 años. Cáncer de mama izquierda. Quiste de ovario", "C50.922"),
        ("Lactante de 5 meses. Diabetes gestacional", ""),
    ],
)
def test_the_codes_for_what_a_report_states(stated, filed):
    assert sorted(sheet_of(f"Diagnóstico:\n{stated}.").diagnoses) == filed.split()


def test_what_is_coded_first_becomes_the_principal():
    sheet = sheet_of("Antecedentes: HTA.\nDiagnóstico principal: insuficiencia cardiaca.")
    assert sheet.diagnoses == ["I11.0", "I50.9"]


@pytest.mark.parametrize(
    ("given", "joint"),
    [("I10", "I12.9"), ("I12.9", "I12.9"), ("I11.9", "I13.10"), ("I13.10", "I13.10")],
)
def test_hypertension_with_kidney_disease_names_the_heart_only_if_a_code_did(given, joint):
    assert sheet_of("Nada.", {given: "", "N18.4": ""}).diagnoses == [joint, "N18.4"]


def test_severe_sepsis_follows_its_cause():
    assert (
        sheet_of("Diagnóstico: shock séptico por E. coli. Sepsis por E. coli.").principal
        == "A41.51"
    )


def test_a_principal_from_the_history_alone_is_a_question():
    sheet = sheet_of("Diagnóstico principal: zurbarela.\nAntecedentes: asma.")
    assert [(own.code, own.about) for own in sheet.questions] == [("J45.909", "principal")]


def test_a_suggestions_side_never_contradicts_the_note_and_silence_is_a_question():
    sheet = sheet_of("Tiene una zurbarela izquierda.", {"S72.141A": "zurbarela"})
    assert rules_of(sheet) == {"S72.141A": ("side", "replaced", "S72.142A")}
    sheet = sheet_of("Tiene una zurbarela.", {"S72.141A": "zurbarela"})
    assert sheet.diagnoses == ["S72.143A"]
    assert [(q.about, q.options) for q in sheet.questions] == [("side", ["S72.141A", "S72.142A"])]


def test_a_code_with_no_default_is_a_question_and_not_a_guess():
    sheet = sheet_of("Tiene una zurbarela.", {"Z88": "zurbarela", "Z17.3": ""})
    assert sheet.diagnoses == ["Z88.9"]
    assert [(q.code, q.options) for q in sheet.questions] == [("Z17.3", ["Z17.31", "Z17.32"])]


def test_of_two_codes_that_exclude_each_other_one_goes():
    sheet = sheet_of("Nada.", {"N39.0": "", "N30.00": ""})
    assert rules_of(sheet) == {"N39.0": ("excludes1", "removed", "N30.00")}


@pytest.mark.parametrize(
    ("code", "other", "excluded"),
    [
        ("E11.9", "E10.65", True),
        ("I10", "O13.1", True),
        ("A15.0", "R76.11", True),
        ("G59", "E11.41", True),
        ("G59", "E11.9", False),
        ("I10", "E11.9", False),
    ],
)
def test_excludes1_is_read_with_ranges_blocks_and_narrowings(code, other, excluded):
    assert exclude_each_other(code, other) == excluded


def assert_can_be_filed(sheet):
    codes = sheet.diagnoses
    assert len(set(codes)) == len(codes)
    assert sheet.principal == next(iter(codes), None)
    assert all(oracle.is_valid_item(code) and oracle.is_leaf(code) for code in codes), codes
    assert not [pair for pair in itertools.combinations(codes, 2) if exclude_each_other(*pair)]


@pytest.mark.parametrize("part", range(2))
def test_any_codes_give_a_billable_sheet_that_drafting_again_leaves_alone(part):
    """Each category, with a sibling and with codes that its instructions name."""
    dice, by_category = random.Random(part), {}
    for code in CODES:
        by_category.setdefault(code[:3], []).append(code)
    for own in list(by_category.values())[part::2]:
        codes = dice.choices(own, k=2) + dice.sample(CODES, 1)
        kinds = ("excludes1", "codeFirst", "useAdditionalCode")
        named = [low[:3] for k in kinds for n in instructions(codes[0], k) for low, _ in n.ranges]
        codes += [
            dice.choice(by_category.get(c, own)) for c in dice.sample(named, min(3, len(named)))
        ]
        sheet = sheet_of("Informe.", dict.fromkeys(codes, ""))
        assert_can_be_filed(sheet)
        again = sheet_of("Informe.", dict.fromkeys(sheet.diagnoses, ""))
        assert (again.diagnoses, again.changes) == (sheet.diagnoses, []), codes


@pytest.mark.long
def test_every_code_of_the_catalogue_gives_a_billable_sheet_or_a_question():
    for code in CODES:
        sheet = sheet_of("Informe.", {code: ""})
        assert_can_be_filed(sheet)
        assert sheet.diagnoses or sheet.questions, code


WORDINGS = [own[0] for own in builtin_wordings("es", "filing-terms").values()]
GLUE = ["no", "sin", "con", "y", ",", ".", ":", "(", ")", "\n", "derecha", "madre", "si", "2019"]
HEADINGS = ["\nDiagnóstico:", "\nAP:", "\nTratamiento:", "\nAF:", "Varón de 3 años", "negativo"]


@settings(max_examples=150, derandomize=True)
@given(
    st.lists(
        st.one_of(*map(st.sampled_from, (WORDINGS, GLUE, HEADINGS)), st.text(max_size=3)),
        max_size=40,
    )
)
def test_any_text_gives_a_sheet_that_can_be_filed(pieces):
    text = " ".join(["Diagnóstico:", *pieces])
    sheet = sheet_of(text, {"I10": "Diagnóstico", "S72.1": pieces[-1] if pieces else ""})
    assert_can_be_filed(sheet)
    spans = [span for entry in sheet.entries for span in entry.evidence]
    assert all(0 <= span.start < span.end <= len(text) for span in spans)


def test_nothing_outside_the_edition_is_filed_and_its_titles_are_used():
    titles = {"E78": "Lípidos", "E78.0": "Hipercolesterolemia pura", "I10": "Hipertensión esencial"}
    drafter = Drafter(Catalogue({}, titles, edition=sorted(titles)), "icd10cm")
    text = "Diagnóstico: hipercolesterolemia. HTA. Asma. Insuficiencia cardiaca."
    sheet = sheet_of(text, {"E78.00": "hipercolesterolemia", "J45.909": "Asma"}, drafter=drafter)
    assert [(e.code, e.description) for e in sheet.entries] == list(titles.items())[1:]
    assert rules_of(sheet)["J45.909"][0] == "edition"
    assert "J45.909" in [question.code for question in sheet.questions]


def test_an_edition_without_instructions_gets_the_rules_that_still_apply():
    titles = {
        "E11": "Diabetes mellitus tipo 2",
        "E11.2": "Diabetes mellitus tipo 2 con complicaciones renales",
        "E11.9": "Diabetes mellitus tipo 2 sin complicaciones",
        "I10": "Hipertensión esencial",
        "N18.9": "Enfermedad renal crónica, no especificada",
    }
    drafter = Drafter(Catalogue.of("icd10who", titles), "icd10who")
    text = "Diagnóstico: diabetes. Enfermedad renal crónica. Hipertensión. No asma."
    sheet = sheet_of(text, {"E11": "diabetes", "J45": "asma"}, drafter=drafter)
    assert sheet.diagnoses == ["E11.9", "N18.9", "I10"]


def test_procedures_are_of_this_stay_whole_and_on_the_notes_side():
    text = (
        "Antecedentes: apendicectomía.\nProcedimientos: enclavado de fémur izquierdo. "
        "Colecistectomía. No se hizo colonoscopia."
    )
    found = {
        "0DTJ4ZZ": "apendicectomía",
        "0QS636Z": "enclavado",
        "0FT4": "Colecistectomía",
        "0DJD8ZZ": "colonoscopia",
    }
    table = dict.fromkeys(["0DTJ4ZZ", "0QS636Z", "0QS736Z", "0FT40ZZ", "0FT44ZZ", "0DJD8ZZ"], "x")
    words = builtin_procedure_wordings(["es"])
    drafter = Drafter(
        Catalogue({}, {}, procedure_titles=table, procedure_wordings=words), "icd10cm"
    )
    sheet = sheet_of(text, procedures=found, drafter=drafter)
    assert sheet.procedures == ["0QS736Z"]
    rules = rules_of(sheet)
    assert [rules[code][0] for code in found] == ["past", "side", "partial", "denied"]
    assert [(q.code, q.options) for q in sheet.questions] == [("0FT4", ["0FT40ZZ", "0FT44ZZ"])]


def test_an_operation_of_this_stay_is_filed_and_one_on_no_sure_side_is_a_question():
    text = "Evolución: es intervenido mediante apendicectomía. Se hace una nefrectomía."
    found = {"0DTJ4ZZ": "apendicectomía", "0TT00ZZ": "nefrectomía", "0TT10ZZ": "nefrectomía"}
    sheet = sheet_of(text, procedures=found)
    assert sheet.procedures == ["0DTJ4ZZ"]
    ((asked, options),) = [(own.question, own.options) for own in sheet.questions]
    assert (asked, options[:2]) == ("Which side?", ["0TT00ZZ", "0TT10ZZ"])


def test_the_built_in_words_are_for_codes_that_exist():
    tables = (builtin_wordings(language, "drugs") for language in ("es", "en"))
    assert all(builtin().edition.is_billable(code) for table in tables for code in table)
    assert builtin_wordings("es", "filing-terms").keys() <= builtin_terms().keys()
