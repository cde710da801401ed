"""The label systems that there are, and the label set that the sites agreed on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Literal

from fedicd.icd.classes import Classes
from fedicd.icd.codes import Level
from fedicd.icd.diagnoses import DIAGNOSES, Diagnoses
from fedicd.icd.label_system import LabelSystem
from fedicd.icd.pcs import Procedures

SYSTEMS: list[type[LabelSystem]] = [Diagnoses, Classes, Procedures]
HEAD_VERSION: Final = 2


def system_for(classes: Sequence[str]) -> LabelSystem:
    """That of a job which lists these classes, or none."""
    return Classes(classes) if classes else DIAGNOSES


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
    head_version: Literal[1, 2] = 1
    """A model, or an unfinished job, goes on with the head that it began with. At 1 the `mention`
    head learns no weights for phrases, and does not read a note's layout, and no model learns a
    principal diagnosis."""
    procedures: "LabelSet | None" = None
    """Those of a second head, if the model has one."""

    def __post_init__(self) -> None:
        if self.private and self.patients:
            raise ValueError("counts patients under differential privacy")
        if not (
            self.patients.keys() <= set(self.codes)
            and all(0 < n < 2**31 for n in self.patients.values())
        ):
            raise ValueError("counts patients for a code that it does not list")
        if not any(all(map(system.is_label, self.codes)) for system in SYSTEMS):
            raise ValueError("lists something that is not a code")
        if (second := self.procedures) and (
            second.procedures
            or (second.level, second.floor, second.private) != ("full", self.floor, self.private)
            or not all(map(Procedures.is_label, second.codes))
        ):
            raise ValueError("has procedures that do not go with it")

    @property
    def supported(self) -> list[str]:
        """The only codes that may have weights or counts of their own."""
        return self.codes if self.private else sorted(self.patients)
