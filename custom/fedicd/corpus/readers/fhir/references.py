"""What a reference points to. Two things are the same only where FHIR says that they are."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from fedicd.corpus.readers.fhir.files import Found

_LITERAL = re.compile(
    r"(?:(?P<base>.*)/)?(?P<kind>[A-Z][A-Za-z]+)/(?P<id>(?!_history/)[^/]+)(?:/_history/[^/]+)?"
)
_CONDITIONAL = re.compile(r"(?:.*/)?([A-Z][A-Za-z]+)\?identifier=(?:([^|&]*)\|)?([^&]+)")
_UUID = "urn:uuid:"


class Key(NamedTuple):
    kind: str
    scope: str
    """A server's base, a system of identifiers and then `|`, or `#` and a containing resource."""
    name: str

    @property
    def is_contained(self) -> bool:
        return self.scope.startswith("#")

    @property
    def is_literal(self) -> bool:
        return not (self.is_contained or self.scope.endswith("|"))


def _base(found: Found) -> str:
    match = _LITERAL.fullmatch((found.container or found).entry.get("fullUrl") or "")
    return (match and match["base"]) or ""


def _scope_within(found: Found) -> str:
    outer = found.container or found
    return f"#{outer.path} {outer.line}"


def key_of(found: Found) -> Key:
    """A resource without an id is known by its URL in the Bundle, or else by its place."""
    name, url = (found.resource.get("id") or "").strip(), found.entry.get("fullUrl") or ""
    if found.container:
        return Key(found.kind, _scope_within(found), name)
    if not name and (match := _LITERAL.fullmatch(url)):
        name = match["id"]
    return Key(
        found.kind,
        _base(found),
        name or url.removeprefix(_UUID) or f"{found.path.parent.name}/{found.place}",
    )


def _identified(kind: str, identifier: Any) -> Key | None:
    value = (identifier or {}).get("value")
    return Key(kind, f"{identifier.get('system') or ''}|", value) if value else None


def as_written(reference: Any, kind: str, holder: Found) -> Key | None:
    """`kind` is taken where the reference does not say."""
    if not reference:
        return None
    text, kind = reference.get("reference") or "", reference.get("type", kind).rpartition("/")[2]
    if text.startswith("#"):
        if text == "#" and holder.container:
            return key_of(holder.container)
        inner = (holder.container or holder).resource.get("contained") or ()
        kinds = (own["resourceType"] for own in inner if own.get("id") == text[1:])
        return Key(next(kinds, kind), _scope_within(holder), text[1:])
    if match := _CONDITIONAL.fullmatch(unquote(text)):
        return Key(match[1], f"{match[2] or ''}|", match[3])
    if match := _LITERAL.fullmatch(text.partition("?")[0]):
        return Key(match["kind"], match["base"] or _base(holder), match["id"])
    if text:
        return Key(kind, "", text.removeprefix(_UUID))
    return _identified(kind, reference.get("identifier"))


def last_of(key: Key, links: Mapping[Key, Key]) -> Key:
    """The end of a chain, which in a faulty export may be a circle."""
    seen = set()
    while key in links and key not in seen:
        seen.add(key)
        key = links[key]
    return key


class References:
    """It first learns from the whole export, and then resolves."""

    def __init__(self) -> None:
        self._bases: dict[str, set[str]] = defaultdict(set)
        self._by_uuid: dict[str, Key] = {}
        self._by_identifier: dict[Key, set[Key]] = defaultdict(set)
        self._identifiers: dict[Key, Key] = {}

    def note(self, key: Key) -> Key:
        if key.scope and key.is_literal:
            self._bases[key.kind].add(key.scope)
        return key

    def learn(self, found: Found) -> Key:
        key, url = self.note(key_of(found)), found.entry.get("fullUrl") or ""
        if url.startswith("urn:"):
            self._by_uuid[url.removeprefix(_UUID)] = key
        for identifier in _identifiers(found):
            if key.is_contained and key.kind in ("Patient", "Encounter"):
                self._identifiers.setdefault(key, identifier)
            else:
                self._by_identifier[identifier].add(key)
        return key

    def learn_reference(self, reference: Any, kind: str, holder: Found) -> Key | None:
        """One that gives both an id and an identifier shows that they are the same."""
        if key := as_written(reference, kind, holder):
            if key.is_literal and (
                identifier := _identified(key.kind, reference.get("identifier"))
            ):
                self._by_identifier[identifier].add(key)
            self.note(key)
        return key

    def resolve(self, key: Key) -> Key:
        key = self._identifiers.get(key, key)
        if len(holders := {*map(self.relative, self._by_identifier.get(key, ()))}) == 1:
            return holders.pop()
        return self.relative(key if key.scope else self._by_uuid.get(key.name, key))

    def spelt(self, key: Key) -> Key:
        """As the export writes it: a hospital's list of patients has their identifiers."""
        return self.relative(self._identifiers.get(key, key))

    def relative(self, key: Key) -> Key:
        """With one server in the export, a relative reference is to that one."""
        own = key.is_literal and self._bases[key.kind] <= {key.scope}
        return key._replace(scope="") if own else key


def _identifiers(found: Found) -> Iterator[Key]:
    if found.kind in ("Patient", "Encounter", "Condition", "Procedure", "DocumentReference"):
        for each in found.resource.get("identifier") or ():
            if key := _identified(found.kind, each):
                yield key
