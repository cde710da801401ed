import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from fedicd import public_cache
from fedicd.public_cache import cached_on_disk


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "package/deep").mkdir(parents=True)
    monkeypatch.setattr(public_cache, "_PACKAGE", tmp_path / "package")
    monkeypatch.setattr(public_cache, "_LOADED_PROGRAM", public_cache._program())
    return tmp_path / "cache/fedicd/catalogue"


@pytest.fixture
def built():
    return []


@pytest.fixture
def upper(folder, built):
    @cached_on_disk
    def upper(given):
        built.append(given)
        return given.upper()

    return upper


def test_each_function_builds_each_input_once_in_a_private_folder(upper, built, folder):
    @cached_on_disk
    def twice(given):
        return 2 * given

    assert [upper(b"a"), upper(b"b"), upper(b"a"), twice(b"a")] == [b"A", b"B", b"A", b"aa"]
    assert built == [b"a", b"b"]
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


@pytest.mark.parametrize("edited", ["deep/words.py", "languages/es/terms.tsv"])
def test_an_edited_program_reads_no_earlier_entry_and_a_running_one_writes_none(
    upper, built, folder, tmp_path, monkeypatch, edited
):
    def start():
        monkeypatch.setattr(public_cache, "_LOADED_PROGRAM", public_cache._program())

    source = tmp_path / "package" / edited
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text("LONGEST = 40")
    start()
    upper(b"a")
    source.write_text("LONGEST = 41")
    upper(b"b")
    assert len(list(folder.iterdir())) == 1
    start()
    upper(b"a")
    assert built == [b"a", b"b", b"a"]


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old + b"Z"])
def test_a_damaged_entry_is_built_again_and_mended(upper, built, folder, damage):
    upper(b"abc")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (upper(b"abc"), upper(b"abc"), len(built)) == (b"ABC", b"ABC", 2)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_disk_that_takes_no_writes_costs_only_time(upper, built, folder, number):
    upper(b"a")
    error = OSError(number, os.strerror(number))
    with mock.patch("os.fdopen", side_effect=error), mock.patch("os.utime", side_effect=error):
        assert [upper(b"a"), upper(b"b"), upper(b"b")] == [b"A", b"B", b"B"]
    assert (built, len(list(folder.iterdir()))) == ([b"a", b"b", b"b"], 1)


def test_a_file_in_the_folders_place_or_no_home_costs_only_time(upper, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("mine")
    assert upper(b"a") == b"A"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr(Path, "home", mock.Mock(side_effect=RuntimeError))
    assert upper(b"a") == b"A"


def test_it_keeps_the_most_recently_used_within_its_limit(upper, built, folder, monkeypatch):
    monkeypatch.setattr(public_cache, "LIMIT_BYTES", 2500)
    a, b, c, huge = (1000 * letter for letter in (b"a", b"b", b"c", b"xy"))
    for given in (a, b):
        upper(given)
    (folder / ".killed.part").write_bytes(a)
    (folder / "other.txt").write_text("not the cache's")
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    for given in (a, c, huge, a, c):
        assert upper(given) == given.upper()
    assert built == [a, b, c, huge]
    assert sorted(path.suffix for path in folder.iterdir()) == [".entry", ".entry", ".txt"]


def test_writers_that_evict_each_others_entries_all_get_their_own(upper, monkeypatch):
    monkeypatch.setattr(public_cache, "LIMIT_BYTES", 30_000)
    inputs = [10_000 * bytes([letter]) for letter in b"aabbccdd" * 25]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(upper, inputs)) == [given.upper() for given in inputs]
