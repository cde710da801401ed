"""Jobs at a site whose export gives known notes other patient identifiers."""

import pytest

from fedicd.deploy.site_check import _identifiers
from fedicd.deploy.sites import purge
from fedicd.site.opt_out import change_list
from tests.protocol.test_differencing import HELD_OUT, Hospitals, rows
from tests.protocol.test_private_jobs import dp
from tests.scenes import write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]

FILLER = " sin otros datos de interés" * 4
REFUSED = {"b": "identifiers"}


def long_rows(numbers):
    return [row | {"text": row["text"] + FILLER} for row in rows("train", numbers)]


def renamed(export, how_many=None):
    changed = [row | {"patient": f"new-{row['patient']}"} for row in export[:how_many]]
    return changed + export[len(changed) :]


EXPORT = long_rows(range(60)) + HELD_OUT


@pytest.fixture
def hospital(scene, tmp_path):
    def make(export=EXPORT, **options):
        exports = dict.fromkeys("ac", rows("train", range(15)) + HELD_OUT) | {"b": export}
        files = {site: write_rows(tmp_path / f"{site}.jsonl", exports[site]) for site in "abc"}
        return Hospitals(scene(notes=files, **options), files["b"])

    return make


def findings(b, export):
    write_rows(b.export, export)
    return list(_identifiers(b.state, "default"))


def test_new_pseudonyms_bring_back_no_patient_who_objected_and_renew_no_budget(hospital):
    b = hospital()
    change_list(b.state, ["train7"], [])
    assert b.run() == 59
    purge(b.state)
    assert b.refusal(renamed(EXPORT)) == REFUSED
    assert b.refusal(label_list=["I"], **dp(4)) == REFUSED
    assert str(b.state.known_notes_file) in b.state.log_file.read_text()
    b.bind("other", renamed(EXPORT))
    assert b.refusal(EXPORT, dataset="other") == REFUSED
    assert b.run() == 59
    stored = b.state.known_notes_file
    assert "train" not in stored.read_text()
    assert stored.stat().st_mode & 0o077 == 0

    change_list(b.state, ["new-train7"], [])
    stored.unlink()
    assert b.run(renamed(EXPORT, 60)) == 59


def test_the_check_tells_a_few_merged_records_from_replaced_or_shuffled_identifiers(hospital):
    b = hospital()
    b.run()
    assert findings(b, renamed(EXPORT, 5)) == []
    assert findings(b, long_rows(range(100, 160)) + HELD_OUT) == []
    shuffled = [row | {"patient": f"train{59 - n}"} for n, row in enumerate(EXPORT[:60])]
    for export in (renamed(EXPORT, 6), shuffled + HELD_OUT):
        (found,) = findings(b, export)
        assert not found.ok
        assert "Export the identifiers just as before" in str(found)

    b.state.known_notes_file.write_text("{")
    assert b.refusal(EXPORT) == REFUSED
    assert "is damaged. Restore it" in str(findings(b, EXPORT))


def test_short_texts_and_forms_that_many_patients_have_identify_nobody(hospital):
    forms = [row | {"text": f"{n % 10}{FILLER}"} for n, row in enumerate(rows("train", range(30)))]
    export = forms + rows("train", range(30, 60)) + HELD_OUT
    b = hospital(export)
    b.run()
    assert findings(b, renamed(export)) == []


def test_public_notes_may_be_numbered_anew(hospital):
    b = hospital(policy="open-data")
    assert b.run() == b.run(renamed(EXPORT)) == 60
