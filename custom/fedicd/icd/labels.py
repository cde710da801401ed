"""The label set that the sites agreed on."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedicd.icd.codes import Level


@dataclass(frozen=True)
class LabelSet:
    level: Level
    codes: list[str]
    """Sorted. A public list can bring codes that are under the floor."""
    patients: Mapping[str, int]
    """Pooled training patients, for just the codes that reach the floor."""
    floor: int
    closed: bool
    """Whether a head must keep to `codes`, or may also suggest the rest of the catalogue."""

    @property
    def supported(self) -> list[str]:
        """The only codes that may have weights or counts of their own."""
        return sorted(self.patients)
