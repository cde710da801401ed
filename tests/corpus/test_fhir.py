import base64
import json

import pytest

from fedicd import InputError
from fedicd.corpus.identifiers import plain_identifier
from fedicd.corpus.notes import Note
from tests.corpus.exports import TEXT, codes, pdf, read, write
from tests.scenes import write_rows

CM, GM = "http://hl7.org/fhir/sid/icd-10-cm", "http://fhir.de/CodeSystem/bfarm/icd-10-gm"


def document(name, attachment, encounter="Encounter/e1", **more):
    if "data" in attachment:
        attachment["data"] = base64.b64encode(attachment["data"]).decode()
    context = {"context": {"encounter": [{"reference": encounter}]}} if encounter else {}
    subject = {"reference": "https://h.example/fhir/Patient/p1/_history/2"}
    content = [{"attachment": attachment}]
    return (
        {"resourceType": "DocumentReference", "id": name, "subject": subject, "content": content}
        | context
        | more
    )


def condition(code, system=CM, status="confirmed", encounter="Encounter/e1", **coding):
    return {
        "resourceType": "Condition",
        "verificationStatus": {"coding": [{"code": status}]},
        "code": {"coding": [{"system": system, "code": code} | coding]},
    } | ({"encounter": {"reference": encounter}} if encounter else {})


def test_a_fhir_export_gives_inline_text_and_confirmed_codes_only(tmp_path):
    html = b"<style>p{}</style><p>Fiebre &amp;\n <b>tos</b></p><script>x</script>Alta<br>hoy"
    documents = [
        document(
            "html", {"contentType": "text/html", "data": html}, "https://h.example/Encounter/e1"
        ),
        document(
            "latin",
            {"contentType": "text/plain; charset=iso-8859-1", "data": TEXT.encode("latin-1")},
            None,
        ),
        document("url", {"contentType": "text/plain", "url": "Binary/1"}),
        document("pdf", {"contentType": "application/pdf", "data": b"%PDF"}),
        document("wrong", {"data": b"x"}, status="entered-in-error"),
    ]
    conditions = [
        condition("I10"),
        condition("I26.99", status="entered-in-error"),
        condition("E14", "http://hl7.org/fhir/sid/icd-10"),
        condition("R05", encounter=None),
        condition("R51", encounter="Encounter/e2"),
    ]
    write_rows(tmp_path / "1.DocumentReference.ndjson", documents)
    write_rows(tmp_path / "2.ndjson", [{"resourceType": "Patient"}, *conditions])
    notes, told = read(tmp_path)
    assert notes == [
        Note("html", "Fiebre & tos\nAlta\nhoy", ("I10",), "p1"),
        Note("latin", TEXT, None, "p1"),
    ]
    assert told.count("Left out") == 7


def test_attachments_that_state_no_encoding_are_read_as_files_are(tmp_path):
    def export(*contents):
        rows = [document(str(n), {"data": data}, None) for n, data in enumerate(contents)]
        return write_rows(tmp_path / "DocumentReference.ndjson", rows).parent

    notes, told = read(export(*(TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16"))))
    assert ([note.text for note in notes], "1252" in told) == ([TEXT] * 3, False)
    notes, told = read(export(TEXT.encode("cp1252")))
    assert (notes[0].text, "1252" in told) == (TEXT, True)
    notes, _ = read(export(TEXT.encode("cp850"), TEXT.encode()), encoding="cp850")
    assert [note.text for note in notes] == [TEXT] * 2
    notes, _ = read(export(TEXT.encode("utf-16-le"), TEXT.encode("utf-16-be")))
    assert [note.text for note in notes] == [TEXT] * 2


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<tr><td>Con<br>fiebre<td>sin<br>tos<tr><td>Alta", "Con\nfiebre sin\ntos\nAlta"),
        ("<ol><li>HTA<li>neumo<span>nía</span></ol>", "HTA\nneumonía"),
        ('<div style="display:flex">tos</div><div style="display:flex">seca</div>', "tos\nseca"),
        ('<?xml version="1.0" encoding="cp1252"?><meta charset="cp1252">años', "años"),
        ("<html><body>Alta</body></html><html><body>Adenda</body></html>", "Alta\nAdenda"),
        pytest.param("<font>" * 300 + "Alta", "Alta", id="deep"),
        pytest.param("<p>Alta</p>" + "<font>" * 3000 + "Adenda", None, id="too deep"),
    ],
)
def test_html_is_read_whole_and_in_order_or_left_out_and_counted(tmp_path, markup, text):
    html = document("html", {"contentType": "text/html", "data": markup.encode()}, None)
    write_rows(tmp_path / "DocumentReference.ndjson", [html, document("plain", {"data": b"x"})])
    notes, told = read(tmp_path)
    assert {note.id: note.text for note in notes}.get("html") == text
    assert ("nest too deeply: 1" in told) == (text is None)


def test_a_fhir_export_in_another_edition_says_which(tmp_path):
    excluded = [
        {
            "url": "http://fhir.de/StructureDefinition/icd-10-gm-diagnosesicherheit",
            "valueCoding": {"code": "A"},
        }
    ]
    write_rows(tmp_path / "DocumentReference.ndjson", [document("1", {"data": b"x"})])
    write_rows(
        tmp_path / "Condition.ndjson",
        [condition("I10.00", GM), condition("I26.9", GM, extension=excluded)],
    )
    with pytest.raises(InputError, match="--system icd10gm"):
        read(tmp_path)
    assert codes(tmp_path, system="icd10gm") == {"1": "I10.00"}


def note(name="d", text=b"x", **more):
    return document(name, {"data": text}, **more)


def exported(folder, *resources, **stated):
    return read(write_rows(folder / "export", list(resources)), **stated)


def version(resource, day=None, number=None):
    time = day and f"2025-01-{day:02}T10:00:00+01:00"
    return resource | {"id": "c", "meta": {"lastUpdated": time, "versionId": number}}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("marks", [((2, "1"), (1, "7")), ((None, "10"), (None, "9"))])
def test_only_the_newest_version_counts_in_any_order(tmp_path, order, marks):
    both = [version(condition("I10"), *marks[0]), version(condition("R05"), *marks[1])]
    (found,), told = exported(tmp_path, *both[::order], note())
    assert (found.codes, "newer or the same version: 1" in told) == (("I10",), True)


def test_two_versions_that_nothing_orders_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 1 and .*line 2.*lastUpdated"):
        exported(tmp_path, version(condition("I10")), version(condition("R05")))


def deletion(*urls, **more):
    entries = [{"request": {"method": "DELETE", "url": url}} for url in urls]
    return {"resourceType": "Bundle", "entry": entries} | more


def test_what_is_deleted_takes_what_depends_on_it_unless_it_was_made_again(tmp_path):
    erased = note("erased") | {"subject": {"reference": "Patient/p2"}}
    again = version(condition("I10"), 9)
    gone = deletion("Patient/p2", "DocumentReference/old", "Encounter/e2", "Condition/c")
    rest = [note(), note("old"), erased, note("e2", encounter="Encounter/e2")]
    rest += [again, condition("R05", encounter="Encounter/e2")]
    notes, _ = exported(tmp_path, gone, *rest)
    assert {n.id: n.codes for n in notes} == {"d": None, "e2": None}
    notes, _ = exported(tmp_path, gone | {"meta": {"lastUpdated": "2025-01-05T00:00:00Z"}}, *rest)
    assert notes[0].codes == ("I10",)


def listing(name, rank=None, use=None):
    return {
        "condition": {"reference": name},
        "rank": rank,
        "use": use and {"coding": [{"code": use}]},
    }


def test_an_encounter_gives_its_listed_diagnoses_and_the_principal_at_discharge(tmp_path):
    problem = {"category": [{"coding": [{"code": "problem-list-item"}]}]}
    stay = {"resourceType": "Encounter", "id": "e1"}
    stay["contained"] = [condition("E11.9", encounter=None) | {"id": "in"}]
    stay["diagnosis"] = [
        listing("Condition/a", 1, "AD"),
        listing("Condition/b", 1, "DD"),
        listing("#in", 2),
        listing("Condition/lost"),
    ]
    done = condition("0DTJ4ZZ", "http://www.cms.gov/Medicare/Coding/ICD10") | {
        "resourceType": "Procedure"
    }
    (found,), told = exported(
        tmp_path,
        stay,
        note(),
        condition("R05", encounter=None) | {"id": "a"},
        condition("J18.9", encounter=None) | {"id": "b"} | problem,
        condition("I10") | problem,
        condition("C34.90", status="differential"),
        done | {"status": "completed"},
        done | {"status": "not-done"},
    )
    assert (found.codes, found.principal) == (("E11.9", "J18.9", "R05"), "J18.9")
    assert (found.procedures, told.count("Left out")) == (("0DTJ4ZZ",), 4)


def test_a_bundle_in_one_json_file_is_joined_by_its_urls(tmp_path):
    subject = {"subject": {"reference": "urn:uuid:1"}}
    resources = [
        {"resourceType": "Patient"},
        {"resourceType": "Encounter", "id": "e1"},
        {"resourceType": "Binary", "contentType": "application/pdf"},
        condition("I10") | subject,
        document("d", {"url": "urn:uuid:3"}, "urn:uuid:2") | subject,
    ]
    resources[2]["data"] = base64.b64encode(pdf("Fiebre")).decode()
    entries = [{"fullUrl": f"urn:uuid:{n}", "resource": r} for n, r in enumerate(resources, 1)]
    path = write(tmp_path / "a.txt", json.dumps(deletion() | {"entry": entries}, indent=1))
    assert read(path) == ([Note("d", "Fiebre", ("I10",), "1")], "")


def test_no_two_patients_merge_and_each_can_still_object(tmp_path):
    def identified(system):
        return {"identifier": {"system": system, "value": "7"}}

    inside = {"resourceType": "Patient", "id": "p"}
    subjects = [
        {"subject": {"reference": "Patient/7"}},
        {"subject": identified("urn:oid:1")},
        {"subject": identified("https://b.example/mrn")},
        {"subject": {"reference": "#p"}, "contained": [inside | {"identifier": [{"value": "8"}]}]},
        {"subject": {"reference": "#p"}, "contained": [inside | {"identifier": [{"value": "9"}]}]},
        {"subject": {"reference": "#p"}, "contained": [inside]},
    ]
    notes, _ = exported(tmp_path, *(note(str(n)) | own for n, own in enumerate(subjects)))
    *named, unnamed = [each.patient for each in notes]
    assert (len(set(named)), unnamed) == (5, None)
    assert list(map(plain_identifier, named)) == list("77789")


def test_forms_replaced_documents_and_repeated_reports_are_no_notes(tmp_path):
    report = {
        "resourceType": "DiagnosticReport",
        "id": "d",
        "subject": {"reference": "Patient/p1"},
        "encounter": {"reference": "Encounter/e1"},
        "presentedForm": [{"data": "eA=="}],
    }
    replaces = [{"code": "replaces", "target": {"reference": "DocumentReference/old"}}]
    notes, told = exported(
        tmp_path,
        note("old", b"y"),
        note(relatesTo=replaces),
        note("form", type={"coding": [{"code": "59284-0"}]}),
        note("hoja", type={"text": "Consentimiento informado"}),
        report | {"id": "r"},
        report | {"presentedForm": [{"data": "eg=="}]},
    )
    assert ([n.text for n in notes], len({n.id for n in notes})) == (["x", "z"], 2)
    assert all(part in told for part in ("directives: 2", "repeat a document: 1", "replaces: 1"))


def test_the_whos_url_is_another_edition_only_if_its_user_says_so(tmp_path):
    rows = [note(), condition("E11.65", "http://hl7.org/fhir/sid/icd-10")]
    rows.append(condition("K86", "http://hl7.org/fhir/sid/icpc-2"))
    with pytest.raises(InputError, match="--system icd10who, or --system icd10cm"):
        exported(tmp_path, *rows)
    assert exported(tmp_path, *rows, system="icd10cm")[0][0].codes == ("E11.65",)


def test_a_wards_note_has_its_stays_codes_and_a_merged_record_is_one_patient(tmp_path):
    ward = {"resourceType": "Encounter", "id": "w", "partOf": {"reference": "Encounter/e1"}}
    link = [{"type": "replaced-by", "other": {"reference": "Patient/p1"}}]
    old = {"subject": {"reference": "Patient/p0"}}
    notes, _ = exported(
        tmp_path,
        ward,
        {"resourceType": "Patient", "id": "p0", "link": link},
        note(),
        note("ward", encounter="Encounter/w") | old,
        condition("I10"),
        condition("R05") | {"subject": {"reference": "Patient/p2"}},
    )
    assert [(each.patient, each.codes) for each in notes] == [("p1", ("I10",))] * 2


@pytest.mark.parametrize("kind", ["condition", "Condition ", None])
def test_a_resource_of_no_known_shape_is_not_skipped_in_silence(tmp_path, kind):
    with pytest.raises(InputError, match=r"line 2.*FHIR's structure"):
        exported(tmp_path, note(), condition("I10") | {"resourceType": kind})
