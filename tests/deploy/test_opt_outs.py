import pytest

from fedicd.site.events import OptOutsChanged
from fedicd.site.opt_out import OptOutList
from tests.deploy.test_sites import built, kit, problems, site_state  # noqa: F401
from tests.scenes import fedicd, files_with_marker, read_rows

# ruff: noqa: F811


@pytest.fixture
def patients(notes):
    return sorted({row["patient"] for row in read_rows(notes["a"])})


@pytest.fixture
def give(kit, site_state, tmp_path):
    def run(flag, *identifiers):
        (tmp_path / "list.csv").write_text("\n".join(["NHC", *identifiers]))
        return fedicd("site", "init", kit.folder, flag, tmp_path / "list.csv")

    return run


def listed(site_state, patients):
    return [own for own in patients if OptOutList.of(site_state).holds(f"patient:{own}")]


def test_a_file_adds_to_the_list_and_only_opt_in_takes_a_patient_off(give, site_state, patients):
    first = give("--opt-out", patients[0].upper(), patients[1], "unknown")
    assert "3 on the list, which leaves out 2 in the notes" in first.out
    assert "match no patient in today's notes: 1 (list.csv row 4)" in first.err
    assert "keeps 3 who are not in this file" in give("--opt-out", patients[2]).err
    give("--opt-out", patients[2])
    give("--opt-in", patients[1])

    assert listed(site_state, [*patients, "unknown"]) == [patients[0], patients[2], "unknown"]
    events = [entry.event for _, entry, _ in site_state.audit.read()]
    assert [(e.added, e.removed, e.total) for e in events if isinstance(e, OptOutsChanged)] == [
        (3, 0, 3),
        (1, 0, 4),
        (0, 1, 3),
    ]
    assert files_with_marker(site_state.folder) == []


def test_accepting_new_identifiers_is_in_the_record(kit, site_state, tmp_path):
    site_state.known_notes_file.write_text("{")
    assert "known-notes.json is damaged" in fedicd("site", "check", kit.folder).out
    assert "An objection holds only" in fedicd("site", "init", kit.folder, "--new-identifiers").out
    assert not site_state.known_notes_file.exists()
    page = tmp_path / "record.html"
    assert fedicd("site", "record", kit.folder, "--out", page, "--language", "es").status == 0
    assert "aceptó nuevos identificadores" in page.read_text()


def test_a_list_of_strangers_is_warned_of_and_a_bad_one_changes_nothing(give, site_state, patients):
    assert "nobody in" in give("--opt-out", "unknown").err
    assert give("--opt-out", patients[0], "1.2E+11").status == 2
    assert listed(site_state, patients) == []


def test_the_list_outlives_a_purge_and_its_loss_is_a_problem(
    give, kit, site_state, patients, tmp_path
):
    give("--opt-out", *patients[:2])
    assert fedicd("site", "purge", kit.folder, "--yes").status == 0
    assert listed(site_state, patients) == patients[:2]
    site_state.opt_out_file.unlink()
    assert "opt-outs" in problems(kit.folder)
    assert "no job runs yet" in give("--opt-out", patients[0]).err
    assert "opt-outs" in problems(kit.folder)
    assert give("--opt-out", patients[1]).status == 0
    assert listed(site_state, patients) == patients[:2]

    site_state.opt_out_file.unlink()
    assert give("--opt-out", patients[1]).status == 2
    whole = ["--opt-out", tmp_path / "list.csv", "--opt-out-is-whole"]
    assert fedicd("site", "init", kit.folder, *whole).status == 0
    assert listed(site_state, patients) == [patients[1]]


def test_an_objection_does_not_wait_for_a_broken_export(give, kit, site_state, notes, tmp_path):
    (export := tmp_path / "export.jsonl").write_bytes(notes["b"].read_bytes())
    assert fedicd("site", "init", kit.folder, f"--dataset=b={export}").status == 0
    export.unlink()
    assert "cannot be compared" in give("--opt-out", "p1").err
    assert listed(site_state, ["p1"]) == ["p1"]
