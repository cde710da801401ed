"""Jobs at a site whose export gives known notes other patient identifiers."""

import pytest

from fedicd.deploy.site_check import _identifiers
from fedicd.deploy.sites import purge
from fedicd.protocol.refusals import Refused
from fedicd.site.known_notes import accept_new_identifiers, require_same_identifiers
from fedicd.site.opt_out import change_list
from tests.protocol.test_differencing import HELD_OUT, Hospitals, rows
from tests.protocol.test_private_jobs import dp
from tests.scenes import write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_head")]

FILLER = " sin otros datos de interés" * 4
REFUSED = {"b": "identifiers"}


def spelt(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


def long_rows(numbers):
    made = zip(numbers, rows("train", numbers), strict=True)
    return [row | {"text": f"NHC {row['patient']}. {spelt(n)}{FILLER}"} for n, row in made]


def renamed(export, how_many=None):
    changed = [
        row | {key: row[key].replace("train", "new") for key in ("patient", "text")}
        for row in export[:how_many]
    ]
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
    assert "--new-identifiers" in b.state.log_file.read_text()
    b.bind("other", renamed(EXPORT))
    assert b.refusal(EXPORT, dataset="other") == REFUSED
    assert b.run() == 59
    stored = b.state.known_notes_file
    assert "train" not in stored.read_text()
    assert stored.stat().st_mode & 0o077 == 0

    change_list(b.state, ["new7"], [])
    accept_new_identifiers(b.state)
    assert b.run(renamed(EXPORT)) == 59


def test_an_export_is_remembered_past_one_of_other_notes_and_only_once(hospital):
    b = hospital()
    b.run()
    size = b.state.known_notes_file.stat().st_size
    b.run(preflight=True)
    b.run(long_rows(range(100, 160)) + HELD_OUT)
    b.run(EXPORT)
    assert size < b.state.known_notes_file.stat().st_size < 2 * size
    b.run(long_rows(range(100, 160)) + HELD_OUT)
    assert findings(b, renamed(EXPORT))


def test_a_pipelines_datasets_are_compared_before_either_is_used(hospital):
    b = hospital()
    b.bind("other", renamed(EXPORT))
    with pytest.raises(Refused, match="`other` and `default` have the same notes"):
        require_same_identifiers(b.state, b.state.policy(), ["default", "other"], private=False)


def test_an_export_may_begin_to_name_patients_unless_that_loses_an_objection(hospital):
    b = hospital()
    unnamed = [{"id": f"note-{row['id']}", "text": row["text"]} for row in EXPORT]
    named = [row | {"patient": f"of-{row['id']}"} for row in unnamed]
    write_rows(b.export, unnamed)
    require_same_identifiers(b.state, b.state.policy(), ["default"], private=False).remember()
    assert findings(b, named) == []
    change_list(b.state, ["note-train7"], [])
    assert findings(b, named)


def test_the_check_tells_a_few_merged_records_from_replaced_or_shuffled_identifiers(hospital):
    b = hospital()
    b.run()
    assert findings(b, renamed(EXPORT, 5)) == []
    assert findings(b, long_rows(range(100, 160)) + HELD_OUT) == []
    shuffled = [row | {"patient": f"train{59 - n}"} for n, row in enumerate(EXPORT[:60])]
    for export in (renamed(EXPORT, 6), shuffled + HELD_OUT):
        (found,) = findings(b, export)
        assert not found.ok
        assert "Export them as before" in str(found)

    b.state.known_notes_file.write_text("{")
    assert b.refusal(EXPORT) == REFUSED
    assert "is damaged. Restore it" in str(findings(b, EXPORT))


def test_short_texts_and_forms_that_many_patients_have_identify_nobody(hospital):
    forms = [
        row | {"text": spelt(n % 10) + FILLER} for n, row in enumerate(rows("train", range(30)))
    ]
    short = [row | {"text": spelt(row["id"][5:])} for row in rows("train", range(30, 60))]
    export = forms + short + HELD_OUT
    b = hospital(export)
    b.run()
    assert findings(b, renamed(export)) == []


def test_public_notes_may_be_numbered_anew(hospital):
    b = hospital(policy="open-data")
    assert b.run() == b.run(renamed(EXPORT)) == 60
