import pytest

from fedicd import InputError
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.code_tables import read_label_list, read_synonyms, read_titles
from tests.corpus.exports import write_workbook

TITLES = {"E11.9": "Diabetes, sin más", "I10": 'HTA "esencial", código'}


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ('e119\tDiabetes,  sin más\r\n\r\nI10\tHTA "esencial", código\r\n', "utf-16"),
        ('Código;Descripción\nE11,9;Diabetes, sin más\nI10;"HTA ""esencial"", código"\n', "cp1252"),
        (
            'code,long_title\nE119,"Diabetes, sin más"\nI10,"HTA ""esencial"", código"\n',
            "utf-8-sig",
        ),
        ('E119    Diabetes, sin más\nI10     HTA "esencial", código\n', "utf-8"),
        ('E11.9\tDiabetes, sin más\tDiabetes\nI10\t"HTA ""esencial"", código"\tHBP\n', "utf-8"),
        (
            "SUBCAT;CLASSIF;DESCRICAO;DESCRABREV;\n"
            "E119;;Diabetes, sin más;E11.9 Diabetes, sin mas;\n"
            'I10;;HTA "esencial", código;I10 HTA esencial, codigo;\n',
            "cp1252",
        ),
        (
            "concept_id\tconcept_name\tvocabulary_id\tconcept_code\n"
            '1\t"Otra\tICD9CM\tV70.0\n2\tDe la OMS\tICD10\tI10\n'
            '3\tDiabetes, sin más\tICD10CM\tE11.9\n4\tHTA "esencial", código\tICD10CM\tI10\n',
            "utf-8",
        ),
        (
            "code|title|description_chapter\nE119|Diabetes, sin más|Enfermedades endocrinas\n"
            'I10|HTA "esencial", código|Enfermedades del aparato circulatorio\n',
            "utf-8",
        ),
        (
            "icd_code|icd_version|long_title\n4019|9|HTA\nE119|10|Diabetes, sin más\n"
            'I10|10|HTA "esencial", código\n',
            "utf-8",
        ),
    ],
)
def test_titles_and_lists_are_read_from_any_table(tmp_path, content, encoding):
    path = tmp_path / "titles"
    path.write_bytes(content.encode(encoding))
    assert read_titles(path) == TITLES
    assert read_label_list(path) == list(TITLES)


def test_the_ministrys_workbook_gives_its_whole_sheet_without_chapters_and_blocks(tmp_path):
    header = ["Código", "Descripción", "Nodo_Final", "Manifestación"]
    finals = [["E11.9\u00a0", TITLES["E11.9"], 1, 0], ["I10", TITLES["I10"], 1, 0]]
    headings = [["Cap.04", "Endocrinas", 0], ["E08-E13", "Diabetes", 0], ["E11", "Tipo 2", 0]]
    sheets = {
        "Introducción": [["Tabla de referencia"], ["Código", "El de la clasificación"]],
        "ES2024 Finales": [header, *finals],
        "ES2024 Completa + Marcadores": [header, *headings, *finals],
    }
    assert read_titles(write_workbook(tmp_path / "cie.xlsx", sheets)) == TITLES | {"E11": "Tipo 2"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("I10\tHTA\nHTA\tTensión\nE11\n", "row 2: this does not start"),
        ("I10,HTA\nE11,Diabetes, tipo 2\n", "row 2: the title holds the delimiter"),
        ("I10;E11.9\n", "row 1: this does not start with one"),
        ("code\ttitle\n", "holds no codes"),
        ("\n", "holds no codes"),
    ],
)
def test_a_bad_titles_file_names_its_row(tmp_path, content, message):
    (tmp_path / "titles.tsv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_titles(tmp_path / "titles.tsv")


def test_another_edition_takes_no_more_than_its_categories_from_icd10cm():
    catalogue = Catalogue.of("icd10who", {"E11.6": "Con otras complicaciones", "E14": "Sin tipo"})
    assert {code for code in catalogue.terms if len(code) > 1} == {"E11", "E11.6", "E14"}
    assert catalogue.terms["E11.6"] == ["Con otras complicaciones"]
    assert catalogue.describe("E11.65") == "Con otras complicaciones"


def test_a_code_has_a_row_for_each_synonym(tmp_path):
    path = tmp_path / "synonyms.csv"
    path.write_text("Código;Sinónimo\nI10;HTA\nE119;DM2\nI10;tensión alta\nI10;HTA\n", "utf-8")
    assert read_synonyms(path) == {"I10": ["HTA", "tensión alta"], "E11.9": ["DM2"]}
    path.write_text("code,synonym\nI10,HTA\nE11.9,\n", "utf-8")
    with pytest.raises(InputError, match=r"E11\.9 has no synonym"):
        read_synonyms(path)


@pytest.mark.parametrize("order", [1, -1])
def test_one_table_may_hold_titles_and_synonyms(tmp_path, order):
    path, rows = tmp_path / "both.csv", [("code", "title", "synonym"), ("I10", "Tensión", "HTA")]
    path.write_text("\n".join(",".join([code, *rest[::order]]) for code, *rest in rows), "utf-8")
    assert (read_titles(path), read_synonyms(path)) == ({"I10": "Tensión"}, {"I10": ["HTA"]})


def test_odd_rows_of_titles_are_skipped_and_counted_but_refuse_a_list(tmp_path):
    path, skipped = tmp_path / "titles.tsv", []
    path.write_text("I10\tHTA\nR05\tR05\nE11\tDM\nFin\ni10\tOtra\nB24+0\tPre\nB24\tVIH\n")
    titles = read_titles(path, "icd10who", lambda _, place: skipped.append(place[-1]))
    assert (titles, skipped) == ({"I10": "HTA", "E11": "DM", "B24": "VIH"}, list("2456"))
    with pytest.raises(InputError, match="row 4: this does not start"):
        read_label_list(path)


def test_claml_gives_the_codes_that_its_modifiers_make(tmp_path):
    def label(text, kind="preferred"):
        return f'<Rubric kind="{kind}"><Label>{text}</Label></Rubric>'

    coma = label("Con coma <Reference>G01</Reference>")
    (tmp_path / "a").write_text(
        f"""<ClaML version="2.0.0">
        <ModifierClass modifier="m" code=".0">{coma}</ModifierClass>
        <ModifierClass modifier="m" code=".9">{label("Sin más")}</ModifierClass>
        <Class code="E10-E14" kind="block"><ModifiedBy code="m"/>{label("Grupo")}</Class>
        <Class code="E11" kind="category"><SuperClass code="E10-E14"/>
          {label("Tipo 2")}{label("Diabetes 2", "preferredLong")}</Class>
        <Class code="E12" kind="category"><SuperClass code="E10-E14"/>
          <ExcludeModifier code="m"/>{label("Otra")}</Class></ClaML>""",
        "utf-8",
    )
    assert read_titles(tmp_path / "a", "icd10who") == {
        "E11": "Diabetes 2",
        "E11.0": "Diabetes 2: Con coma",
        "E11.9": "Diabetes 2: Sin más",
        "E12": "Otra",
    }
