"""Inputs rebuilt from public bug reports, each with its right result."""

import json

import pytest

from fedicd.icd.code_tables import read_titles
from fedicd.models.encoders.vector_files import read_vectors
from tests.corpus.exports import INPUTS
from tests.scenes import fedicd, read_rows

REPORTED = INPUTS / "reported"
CASES = json.loads((REPORTED / "cases.json").read_text("utf-8"))


def cases(*commands):
    own = [case for case in CASES if tuple(case["args"][: len(commands)]) == commands]
    return pytest.mark.parametrize("case", own, ids=lambda case: case["name"])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(REPORTED)
    return lambda case: fedicd(*(tmp_path / a if a[:3] == "out" else a for a in case["args"]))


@cases("data", "convert")
def test_an_export_gives_its_right_notes(run, tmp_path, case):
    ended = run(case)
    if case["name"] == "snomed":
        assert (ended.status, "SNOMED CT" in ended.err, "as text" in ended.err) == (2, True, False)
        return
    assert ended.status == 0, ended.err
    rows = zip(read_rows(tmp_path / "out.jsonl"), case["expected"], strict=True)
    assert [{name: row.get(name) for name in right} for row, right in rows] == case["expected"]


@cases("data", "check")
def test_an_official_table_gives_its_long_titles(run, case):
    ended = run(case)
    assert (ended.status, "not in the catalogue" in ended.out) == (0, False), ended.err
    assert "Nothing was left out" in ended.out
    titles = read_titles(REPORTED / case["args"][4], case["args"][6])
    assert [titles[code] for code in ("E11.9", "I10", "J18.9")] in (
        ["Diabetes, uncomplicated", "Raised pressure", "Lung infection, agent unknown"],
        ["Diabète simple", "Tension élevée", "Infection du poumon"],
    )


@cases("encoder", "import")
def test_word_vectors_are_read_by_their_content_and_past_an_odd_word(case):
    path = REPORTED / case["args"][3]
    vectors = dict(read_vectors(path))
    assert len(vectors) == int(path.read_bytes().split()[0])
    assert {"fiebre", "tos"} <= vectors.keys()
    assert all(0 < abs(vector).max() <= 1 for vector in vectors.values())


@pytest.mark.slow
@cases("simulate")
def test_a_site_without_a_train_split_is_told_just_that(run, case):
    ended = run(case)
    assert (ended.status, "in the train split" in ended.err) == (2, True)
    assert "`split` column" in ended.err
