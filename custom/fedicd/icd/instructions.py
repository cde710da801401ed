"""The instructions in ICD-10-CM's tabular list: Excludes1, "code first", "use additional code"."""

import functools
import json
import re
import string
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any, Literal, get_args
from xml.etree import ElementTree

from fedicd.icd.codes import undotted, within
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.tabular import notes_of, tabular_digest, tabular_file
from fedicd.public_cache import cached_on_disk

Kind = Literal["excludes1", "codeFirst", "useAdditionalCode", "codeAlso", "includes"]

_CODE = r"[A-Z]\d[0-9A-Z](?:\.[0-9A-Z]*)?"
_RANGE = re.compile(rf"\b({_CODE})(?:\.?-? ?(?:-|to) ?({_CODE}))?")
_ORDINALS = {"fourth": 4, "4th": 4, "fifth": 5, "5th": 5, "sixth": 6, "6th": 6}
_NARROWING = re.compile(r"with (?:\.(\d+)|(.*?)characters? -?(\d[-\d, or]*))")
_PREFIXES = sorted(
    ["QA", *(letter + digit for letter in string.ascii_uppercase for digit in ("", *string.digits))]
)


@dataclass(frozen=True)
class Instruction:
    holder: str
    """The code, block or chapter under which it stands."""
    text: str
    ranges: tuple[tuple[str, str], ...]
    narrowing: re.Pattern[str] | None
    """As in "E08-E13 with .41"."""
    prefixes: frozenset[str]
    """The first two characters of the codes that it may name. They rule out most codes."""

    def names(self, code: str) -> bool:
        if code[:2] not in self.prefixes:
            return False
        own = undotted(code)
        for low, high in self.ranges:
            if within(own, low, high):
                return not self.narrowing or bool(self.narrowing.match(own))
        return False

    @functools.cached_property
    def words(self) -> str:
        return _RANGE.sub("", self.text)


def _instruction(holder: str, text: str) -> Instruction:
    ranges = tuple((undotted(low), undotted(high or low)) for low, high in _RANGE.findall(text))
    prefixes: list[str] = []
    for low, high in ranges:
        prefixes += _PREFIXES[bisect_left(_PREFIXES, low[:2]) : bisect_right(_PREFIXES, high[:2])]
    return Instruction(holder, text, ranges, _narrowing(text), frozenset(prefixes))


def _narrowing(text: str) -> re.Pattern[str] | None:
    if not (found := _NARROWING.search(text)):
        return None
    if found[1]:
        return re.compile(f"...{found[1]}")
    values = "|".join(
        f"[{value}]" if "-" in value else value for value in re.findall(r"\d-\d|\d+", found[3])
    )
    places = [place for word, place in _ORDINALS.items() if word in found[2]]
    if not places:
        return re.compile(f".*(?:{values})$")
    # A placeholder in the fifth place moves the character to the sixth.
    return re.compile(
        f".{{{min(places) - 1},{max(places) - 1}}}(?:{values})[A-Z]?" + "$" * (" or " in found[2])
    )


@functools.cache
def _tabular() -> dict[str, Any]:
    return json.loads(_as_json(tabular_digest().encode()))


@cached_on_disk
def _as_json(_digest: bytes) -> bytes:
    root = ElementTree.parse(tabular_file()).getroot()
    notes, blocks, sevenths = {}, {}, {}
    for chapter in root.findall("chapter"):
        holders = {f"chapter {chapter.findtext('name')}": chapter}
        (name,) = holders
        for section in chapter.findall("section"):
            holders[block := f"block {section.get('id')}"] = section
            for category in section.findall("diag"):
                blocks[category.findtext("name")] = [block, name, section.findtext("desc")]
        holders |= {entry.findtext("name", ""): entry for entry in chapter.iter("diag")}
        for holder, entry in holders.items():
            if own := {kind: found for kind in get_args(Kind) if (found := notes_of(entry, kind))}:
                notes[holder] = own
            if defined := entry.findall("sevenChrDef/extension"):
                sevenths[holder] = {each.get("char"): each.text for each in defined}
    return json.dumps({"notes": notes, "blocks": blocks, "sevenths": sevenths}).encode()


def block_title(code: str) -> str:
    return str(_tabular()["blocks"].get(code[:3], [""])[-1])


def seventh_titles(stem: str) -> dict[str, str]:
    defined = _tabular()["sevenths"]
    return next((defined[above] for above in DIAGNOSES.lineage(stem) if above in defined), {})


@functools.lru_cache(maxsize=1 << 14)
def instructions(code: str, kind: Kind) -> tuple[Instruction, ...]:
    """Its own, and those of all that it stands under, nearest first."""
    found: tuple[Instruction, ...] = ()
    for holder in _holders(code):
        if kind in _tabular()["notes"][holder]:
            found += _held(holder, kind)
    return found


@functools.lru_cache(maxsize=1 << 14)
def _holders(code: str) -> list[str]:
    tabular = _tabular()
    above = (*DIAGNOSES.lineage(code), *tabular["blocks"].get(code[:3], ())[:2])
    return [holder for holder in above if holder in tabular["notes"]]


@functools.cache
def _held(holder: str, kind: Kind) -> tuple[Instruction, ...]:
    return tuple(_instruction(holder, text) for text in _tabular()["notes"][holder][kind])


def instruction_on(code: str, kind: Kind, other: str) -> Instruction | None:
    """The one by which `code` names `other`."""
    return _naming(code, kind, other) if other[:2] in prefixes_named(code, kind) else None


@functools.lru_cache(maxsize=1 << 15)
def _naming(code: str, kind: Kind, other: str) -> Instruction | None:
    for own in instructions(code, kind):
        if own.names(other):
            return own
    return None


@functools.lru_cache(maxsize=1 << 14)
def prefixes_named(code: str, kind: Kind) -> frozenset[str]:
    """Those of all its instructions."""
    return frozenset().union(*[own.prefixes for own in instructions(code, kind)])


@functools.cache
def codes_with(kind: Kind, words: str) -> list[str]:
    """Those that have such an instruction themselves."""
    notes = _tabular()["notes"].items()
    return [code for code, own in notes if any(words in text for text in own.get(kind, ()))]
