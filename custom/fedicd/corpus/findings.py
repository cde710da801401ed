"""What reading detected, left out and noticed. It names rows, and is for the local user only."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

_EXAMPLES = 5


@dataclass
class Tally:
    count: int = 0
    places: list[str] = field(default_factory=list)

    def add(self, place: str, count: int = 1) -> None:
        self.count += count
        if len(self.places) < _EXAMPLES and place not in self.places:
            self.places.append(place)

    def describe(self, what: str) -> str:
        more = ", ..." if len(self.places) == _EXAMPLES < self.count else ""
        return f"{what}: {self.count:,} ({', '.join(self.places)}{more})"


@dataclass
class Findings:
    in_catalogue: Callable[[str], bool] | None = None
    detected: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, Tally] = field(default_factory=dict)
    noticed: dict[str, Tally] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def leave_out(self, reason: str, place: str, count: int = 1) -> None:
        self.left_out.setdefault(reason, Tally()).add(place, count)

    def notice(self, what: str, place: str) -> None:
        self.noticed.setdefault(what, Tally()).add(place)

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def lines(self) -> Iterator[str]:
        """All that the user must be told."""
        for reason, tally in self.left_out.items():
            yield tally.describe(f"Left out {reason}")
        for what, tally in self.noticed.items():
            yield tally.describe(what[0].upper() + what[1:])
        yield from self.warnings

    def as_json(self) -> dict[str, object]:
        return {
            "detected": self.detected,
            "left_out": {reason: vars(tally) for reason, tally in self.left_out.items()},
            "noticed": {what: vars(tally) for what, tally in self.noticed.items()},
            "warnings": self.warnings,
        }
