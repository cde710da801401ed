"""The titles in ClaML, the XML in which the WHO and BfArM publish their editions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, parse

from fedicd.errors import InputError
from fedicd.icd.codes import LONGEST, parse_code, undotted
from fedicd.tables.text import open_bytes

Modifiers = dict[str, dict[str, str]]
"""For each modifier, the characters that it may add to a code, and their titles."""


def is_claml(path: Path) -> bool:
    with open_bytes(path) as file:
        return re.search(rb"<ClaML[\s>]", file.read(2000).replace(b"\0", b"")) is not None


def claml_titles(path: Path) -> Iterator[tuple[str, str, str]]:
    """The place, code and title of each category, with those that modifiers make of it."""
    try:
        with open_bytes(path) as file:
            root = parse(file).getroot()
    except (ParseError, ValueError) as error:
        raise InputError(f"{path} is not whole XML: {error}. Download it again.") from None
    classes = {each.get("code", ""): each for each in root.iter("Class")}
    modifiers: Modifiers = defaultdict(dict)
    for each in root.iter("ModifierClass"):
        modifiers[each.get("modifier", "")][each.get("code", "")] = _title(each)
    for written, own in classes.items():
        if own.get("kind") != "category":
            continue
        place, level = f"class {written[:20]}", [(written, _title(own))]
        yield place, *level[0]
        for additions in [] if own.findall("SubClass") else _additions(own, classes, modifiers):
            level = [
                (longer, f"{title}: {more}")
                for code, title in level
                for characters, more in additions.items()
                if characters and (longer := parse_code(undotted(code + characters)))
            ]
            yield from ((place, code, title) for code, title in level)


def _additions(
    leaf: Element, classes: dict[str, Element], modifiers: Modifiers
) -> list[dict[str, str]]:
    """A modifier holds for all classes below the one that names it, unless one excludes it."""
    lineage = [leaf]
    while len(lineage) < 2 * LONGEST and (above := lineage[-1].find("SuperClass")) is not None:
        if above.get("code") not in classes:
            break
        lineage.append(classes[above.get("code", "")])
    found: dict[str, dict[str, str]] = {}
    for own in reversed(lineage):
        for excluded in own.findall("ExcludeModifier"):
            found.pop(excluded.get("code", ""), None)
        for each in own.findall("ModifiedBy"):
            name = each.get("code", "")
            valid = {value.get("code") for value in each.findall("ValidModifierClass")}
            found[name] = {c: t for c, t in modifiers[name].items() if not valid or c in valid}
    # The fourth character comes first, and has the dot.
    return sorted(filter(None, found.values()), key=lambda own: not next(iter(own)).startswith("."))


def _title(own: Element) -> str:
    for kind in ("preferredLong", "preferred"):
        if (label := own.find(f"Rubric[@kind='{kind}']/Label")) is not None:
            for reference in label.iter("Reference"):
                reference.text = " "
            return " ".join("".join(label.itertext()).split())
    return ""
