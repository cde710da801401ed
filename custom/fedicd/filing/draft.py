"""A sheet in the making: its codes, and what became of every code that it has had."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fedicd.filing.terms import Mention
from fedicd.icd.instructions import Instruction


@dataclass(slots=True)
class Fate:
    rule: str
    by: str | None = None
    replaced: bool = False


@dataclass(slots=True)
class Line:
    fate: Fate
    """Why it is on the sheet, if the model did not suggest it."""
    mentions: list[Mention]


class Draft:
    def __init__(self) -> None:
        self.lines: dict[str, Line] = {}
        self.gone: dict[str, Fate] = {}
        self.reconciled: set[str] = set()
        """Codes of which none says what another does, or excludes it."""
        self._by_prefix: dict[str, list[str]] = {}
        self._prefixes: set[str] = set()

    def __iter__(self) -> Iterator[str]:
        """Over the codes as they are now, skipping any that are removed meanwhile."""
        return filter(self.lines.__contains__, sorted(self.lines))

    def __contains__(self, code: str) -> bool:
        return code in self.lines

    def starting_with(self, prefixes: frozenset[str]) -> list[str]:
        """In order, the codes whose first two characters are among these."""
        found: list[str] = []
        for prefix in prefixes & self._prefixes:
            found += self._by_prefix[prefix]
        return sorted(found)

    def answers(self, instruction: Instruction) -> bool:
        """Whether it has a code that the instruction names."""
        return any(map(instruction.names, self.starting_with(instruction.prefixes)))

    def add(self, code: str, rule: str, mentions: Iterable[Mention], by: str | None = None) -> None:
        if line := self.lines.get(code):
            line.mentions += [mention for mention in mentions if mention not in line.mentions]
        else:
            self.lines[code] = Line(Fate(rule, by), list(mentions))
            self._by_prefix.setdefault(code[:2], []).append(code)
            self._prefixes.add(code[:2])

    def remove(self, code: str, rule: str, by: str | None = None) -> None:
        del self.lines[code]
        self._by_prefix[code[:2]].remove(code)
        self.gone[code] = Fate(rule, by)

    def replace(self, code: str, new: str, rule: str) -> None:
        mentions = self.lines[code].mentions
        self.remove(code, rule)
        self.add(new, rule, mentions)
        self.gone[code] = Fate(rule, new, replaced=True)

    def fate(self, code: str) -> Fate:
        """Of a code that is gone, followed to the one that stands for it in the end."""
        first = fate = self.gone[code]
        for _ in self.gone:
            if not fate.replaced or fate.by in self.lines or fate.by not in self.gone:
                break
            fate = self.gone[fate.by]
        if fate.by not in self.lines:
            return Fate(fate.rule)
        return Fate(first.rule, fate.by, replaced=True) if fate.replaced else fate
