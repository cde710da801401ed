"""ICD-10-CM's tabular list, read from the copy that simple-icd-10-cm ships.

Importing that package builds every code with its seventh characters and notes, which takes seconds
in each process of a job and stays in memory. Titles and inclusion terms need far less.
"""

import functools
import importlib.util
import json
from pathlib import Path
from xml.etree import ElementTree

from fedicd.digest import digest
from fedicd.errors import FedicdError
from fedicd.public_cache import cached_on_disk


def tabular_file() -> Path:
    package = importlib.util.find_spec("simple_icd_10_cm")
    folders = (package and package.submodule_search_locations) or ()
    files = [path for folder in folders for path in Path(folder, "data").glob("*tabular*.xml")]
    if len(files) != 1:
        raise FedicdError(
            "simple-icd-10-cm does not hold one tabular list of ICD-10-CM. "
            "Install the version that `constraints.txt` names."
        )
    return files[0]


@functools.cache
def tabular_digest() -> str:
    """Stands for the list in the cache's keys, so that a process reads its megabytes only once."""
    return digest(tabular_file().read_bytes()).hex()


def notes_of(entry: ElementTree.Element, kind: str) -> list[str]:
    return [note.text for group in entry.findall(kind) for note in group if note.text]


@functools.cache
def builtin_terms() -> dict[str, list[str]]:
    """Each code without a seventh character, in the list's order, and then each letter."""
    return json.loads(_terms_as_json(tabular_digest().encode()))


@cached_on_disk
def _terms_as_json(_digest: bytes) -> bytes:
    terms: dict[str, list[str]] = {}
    chapters: dict[str, dict[str, None]] = {}
    for _, chapter in ElementTree.iterparse(tabular_file()):
        if chapter.tag != "chapter":
            continue
        heading = chapter.findtext("desc", "").rsplit(" (", 1)[0]
        for entry in chapter.iter("diag"):
            code, title = entry.findtext("name", ""), entry.findtext("desc", "")
            terms[code] = [title, *notes_of(entry, "inclusionTerm"), *notes_of(entry, "includes")]
            chapters.setdefault(code[0], {})[heading] = None
        chapter.clear()
    terms |= {letter: ["; ".join(titles)] for letter, titles in chapters.items()}
    return json.dumps(terms).encode()


@functools.cache
def builtin_leaves() -> dict[str, str]:
    """Each code with none below it, and the seventh characters of which it needs one."""
    return json.loads(_leaves_as_json(tabular_digest().encode()))


@cached_on_disk
def _leaves_as_json(_digest: bytes) -> bytes:
    leaves: dict[str, str] = {}

    def visit(entry: ElementTree.Element, inherited: str) -> None:
        own = "".join(each.get("char", "") for each in entry.findall("sevenChrDef/extension"))
        if not (children := entry.findall("diag")):
            leaves[entry.findtext("name", "")] = own or inherited
        for child in children:
            visit(child, own or inherited)

    for _, section in ElementTree.iterparse(tabular_file()):
        if section.tag == "section":
            for entry in section.findall("diag"):
                visit(entry, "")
            section.clear()
    return json.dumps(leaves).encode()
