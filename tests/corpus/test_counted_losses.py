"""Whatever reading drops shows in `data check`'s counts."""

import base64
import json
import random

import pytest

from tests.corpus.exports import TEXT, as_csv, pdf, write, write_parquet, write_workbook
from tests.scenes import read_rows, succeed, write_rows

GOOD = ["I10", "E11.9", "J18.9", "N39.0", "C61", "R50.9"]
BAD = ["HTA", "401.9", "8000/3", "0DTJ4ZZ", "A00-A09", "38341003", "ICD9:V70.0"]


def stays(dice):
    """Each has an id, a text or none, and entries. One without a note has only those."""
    for number in range(12):
        entries = dice.sample(GOOD, 3) + dice.sample(BAD, dice.randint(0, 2))
        dice.shuffle(entries)
        yield f"e{number}", TEXT if number < 2 or dice.random() < 0.7 else None, entries


def wide(folder, own, dice):
    header = ["id", "text", *(f"D{n}" for n in range(1, 6))]
    rows = [[name, text, *entries, None, None][:7] for name, text, entries in own]
    columns = dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
    path = dice.choice(
        [
            lambda: write(folder / "n.csv", as_csv([header, *rows])),
            lambda: write_workbook(folder / "n.xlsx", {"A": [header, *rows]}),
            lambda: write_parquet(folder / "n.parquet", columns),
            lambda: write_rows(
                folder / "n.jsonl", [dict(zip(header, r, strict=True)) for r in rows]
            ),
        ]
    )()
    # A row without text is counted once, with its codes.
    return [path], sum(1 + len(entries) * bool(text) for _, text, entries in own)


def two_files(folder, own, dice):
    rows = [[name, entry] for name, _, entries in own for entry in entries]
    dice.shuffle(rows)
    coded = write(folder / "codes.csv", as_csv([["id", "code"], *rows]))
    if dice.random() < 0.5:
        notes = write(folder / "n.csv", as_csv([["id", "text"], *(stay[:2] for stay in own)]))
    else:
        notes = folder / "notes"
        for name, text, _ in own:
            write(notes / f"{name}.pdf", pdf(text or ""))
    return [notes, "--codes", coded], len(own) + len(rows)


def fhir(folder, own, dice):
    resources = []
    for name, text, entries in own:
        stay = {"reference": f"Encounter/{name}"}
        content = {"data": base64.b64encode(text.encode()).decode()} if text else {"url": "a"}
        about = {"context": {"encounter": [stay]}, "content": [{"attachment": content}]}
        resources.append({"resourceType": "DocumentReference", "id": name} | about)
        for entry in entries:
            coding = {"system": "http://hl7.org/fhir/sid/icd-10-cm", "code": entry}
            status = dice.choice(["confirmed"] * 5 + ["refuted", "differential"])
            about = {"code": {"coding": [coding]}, "verificationStatus": status}
            link = {"encounter": stay} if dice.random() < 0.9 else {}
            resources.append({"resourceType": "Condition"} | about | link)
    dice.shuffle(resources)
    return [write_rows(folder / "export.ndjson", resources)], len(resources)


@pytest.mark.parametrize("export", [wide, two_files, fhir])
def test_every_note_and_entry_is_either_read_or_counted(tmp_path, export):
    for seed in range(12):
        dice, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        given, total = export(folder, list(stays(dice)), dice)
        succeed("data", "convert", *given, "--out", folder / "out.jsonl")
        kept = sum(1 + len(row.get("codes", ())) for row in read_rows(folder / "out.jsonl"))
        left_out = json.loads(succeed("data", "check", *given, "--json"))["left_out"]
        assert total - kept == sum(own["count"] for own in left_out.values()) > 0, seed
