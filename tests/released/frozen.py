"""Copies of the first release's files, bound to a scratch folder and to keys made now."""

import contextlib
import json
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest

from fedicd.deploy.processes import free_port
from tests.scenes import read_rows, small_catalogue, succeed

RELEASED = Path(__file__).with_name("1")
_PORT = "8002"


def copy(source, target):
    """With today's dates, because a checkpoint that looks 90 days old is forgotten."""
    return shutil.copytree(source, target, copy_function=shutil.copy, dirs_exist_ok=True)


def unpack(folder):
    for path in copy(RELEASED, folder).rglob("*"):
        if path.is_dir():
            # Git keeps no such mode, and a state folder was its owner's alone.
            path.chmod(0o700)
            path.touch()
        elif path.name in ("site.yaml", "fedicd.json"):
            path.write_text(path.read_text().replace("/RELEASED", str(folder)))
    return folder


@contextlib.contextmanager
def frozen_catalogue():
    terms = json.loads((RELEASED / "notes/terms.json").read_text())
    with mock.patch("tests.scenes.small_terms", return_value=terms), small_catalogue():
        yield


def _copy_kit(kits, site):
    """Only a's kit is frozen. Another site's differed from it in the name alone."""
    kit = copy(kits / "a", kits / site)
    for file, words in {
        "startup/fed_client.json": '"fqsn": "{0}"',
        "startup/sub_start.sh": "uid={0} org={0}",
        "local/fedicd.json": "sites/{0}",
    }.items():
        text = (kit / file).read_text()
        assert words.format("a") in text
        (kit / file).write_text(text.replace(words.format("a"), words.format(site)))


def give_keys(released):
    """Makes the frozen kits whole: new keys and a free port, and nothing else that is new."""
    kits, port = released / "kits", str(free_port())
    for site in "bc":
        _copy_kit(kits, site)
    for path in (kits / "federation.yaml", *kits.glob("*/startup/fed_*.json")):
        path.write_text(path.read_text().replace(_PORT, port))
    coordinator = released / "coordinator"
    succeed("provision", "central", kits / "federation.yaml", "--out", coordinator)
    for kit in kits.glob("*/"):
        for path in (coordinator / "kits" / kit.name / "startup").iterdir():
            if path.suffix in (".key", ".crt", ".pem"):
                shutil.copy(path, kit / "startup")
    for state in released.glob("federations/*/sites/*/"):
        shutil.copy(coordinator / "members.yaml", state / "peers.yaml")
    return kits


def assert_holds(found, expected, tolerance, where="it"):
    """Whatever the release gave is still given. A later release may add fields."""
    if isinstance(expected, dict):
        assert found.keys() >= expected.keys(), where
        for key, value in expected.items():
            assert_holds(found[key], value, tolerance, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for number, value in enumerate(expected):
            assert_holds(found[number], value, tolerance, f"{where}[{number}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance), where
    else:
        assert found == expected, where


def assert_predicts(notes, found, expected, tolerance):
    """Another processor rounds otherwise, so codes whose scores nearly tie may change places."""
    texts = {row["id"]: row["text"] for row in read_rows(notes)}
    for row, before in zip(read_rows(found), read_rows(expected), strict=True):
        codes, earlier = row.pop("codes"), before.pop("codes")
        assert_holds(row, before, tolerance)
        assert_holds([c["score"] for c in codes], [c["score"] for c in earlier], tolerance)
        by_code = {entry["code"]: entry for entry in codes}
        for entry in earlier:
            if entry["code"] in by_code or entry["score"] > earlier[-1]["score"] + tolerance:
                now = by_code[entry["code"]]
                assert_quotes(now.pop("evidence"), entry.pop("evidence"), texts[row["id"]])
                assert_holds(now, entry, tolerance, f"{row['id']}")


def assert_quotes(found, expected, text):
    """The same words, and with them only such as "sin" and what stands between."""
    for now, before in zip(found, expected, strict=True):
        assert now["start"] <= before["start"] < before["end"] <= now["end"]
        added = text[now["start"] : before["start"]] + text[before["end"] : now["end"]]
        assert not added or re.match(r"(?i)(no|sin|ni|niega|se descarta)\b", added), added
