"""A sheet in the making: its codes, and what became of every code that it has had."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fedicd.filing.terms import Mention


@dataclass(frozen=True)
class Fate:
    rule: str
    by: str | None = None
    replaced: bool = False


@dataclass
class Line:
    fate: Fate
    """Why it is on the sheet, if the model did not suggest it."""
    mentions: list[Mention] = field(default_factory=list)


class Draft:
    def __init__(self) -> None:
        self.lines: dict[str, Line] = {}
        self.gone: dict[str, Fate] = {}

    def __iter__(self) -> Iterator[str]:
        """Over the codes as they are now, skipping any that are removed meanwhile."""
        return (code for code in sorted(self.lines) if code in self.lines)

    def __contains__(self, code: str) -> bool:
        return code in self.lines

    def add(self, code: str, rule: str, mentions: Iterable[Mention], by: str | None = None) -> None:
        line = self.lines.setdefault(code, Line(Fate(rule, by)))
        line.mentions += [mention for mention in mentions if mention not in line.mentions]

    def remove(self, code: str, rule: str, by: str | None = None) -> None:
        del self.lines[code]
        self.gone[code] = Fate(rule, by)

    def replace(self, code: str, new: str, rule: str) -> None:
        self.add(new, rule, self.lines.pop(code).mentions)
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
