"""The tables of procedures and of valid codes, as they are published and saved."""

import pytest

from fedicd.deploy.jobs import CONFIG, find_job, write_job
from fedicd.errors import InputError
from fedicd.icd.procedure_table import read_procedure_titles
from fedicd.job import Job
from tests.corpus.exports import write, write_workbook

TITLES = {
    "0016070": "Bypass Cerebral Ventricle to Nasopharynx, Open Approach",
    "0FT44ZZ": "Resection of Gallbladder; Percutaneous Endoscopic Approach",
    "BW20ZZZ": "Tomografía de abdomen",
}
ORDER = "".join(
    f"{n:05} {code:<7} {int(len(code) == 7)} {title[:20]:<60} {title}\n"
    for n, (code, title) in enumerate({"001": "Central Nervous System", **TITLES}.items(), 1)
)
SAVED = {
    "cms codes": lambda path: write(path, "".join(f"{c} {t}\n" for c, t in TITLES.items())),
    "cms order": lambda path: write(path, ORDER),
    "tabs": lambda path: write(path, "".join(f"{c}\t{t}\r\n" for c, t in TITLES.items()), "cp1252"),
    "ministry": lambda path: write_workbook(
        path.with_suffix(".xlsx"),
        {
            "Introducción": [["Tabla de referencia"]],
            "Procedimientos": [
                ["Código", "Descripción", "Hombre"],
                *([c, t, ""] for c, t in TITLES.items()),
            ],
        },
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_each_layout_gives_the_same_titles(tmp_path, form):
    assert read_procedure_titles(SAVED[form](tmp_path / "table.txt")) == TITLES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("I10\tHipertensión\nE11.9\tDiabetes\n", "is not a table of ICD-10-PCS"),
        ("code,title\n16070,Bypass\n0FT44ZZ,Resection\n", "took its first zeros off"),
    ],
)
def test_another_table_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_procedure_titles(write(tmp_path / "table.txt", content))


@pytest.mark.parametrize(
    ("edition", "titles"),
    [
        (
            "Código;Descripción\nI10;Hipertensión, esencial\nE119;Diabetes\n",
            {"I10": "Hipertensión, esencial", "E11.9": "Diabetes"},
        ),
        ("I10\nE11.9\n", {}),
    ],
)
def test_a_job_carries_both_tables(tmp_path, edition, titles):
    overrides = [
        f"labels.edition={write(tmp_path / 'edition.csv', edition)}",
        f"labels.procedure_descriptions={SAVED['cms order'](tmp_path / 'order.txt')}",
    ]
    write_job(find_job("icd-head"), overrides, tmp_path / "job")
    job = Job.read(tmp_path / "job" / CONFIG)
    assert (job.edition, job.titles, job.procedure_titles) == (["E11.9", "I10"], titles, TITLES)
