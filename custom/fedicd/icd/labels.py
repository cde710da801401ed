"""The label set that the sites agreed on."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedicd.icd.codes import Level, is_label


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
    private: bool = False
    """Under differential privacy nothing is counted, and noise takes the place of the floor."""

    def __post_init__(self) -> None:
        if self.private and self.patients:
            raise ValueError("counts patients under differential privacy")
        if not (
            self.patients.keys() <= set(self.codes)
            and all(0 < n < 2**31 for n in self.patients.values())
        ):
            raise ValueError("counts patients for a code that it does not list")
        if any(not is_label(code) for code in self.codes):
            raise ValueError("lists something that is not a code")

    @property
    def supported(self) -> list[str]:
        """The only codes that may have weights or counts of their own."""
        return self.codes if self.private else sorted(self.patients)
