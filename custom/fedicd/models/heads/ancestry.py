"""The labels above the job's level, which a head scores beside its codes under `hierarchy`."""

from collections.abc import Iterable

from fedicd.icd.label_system import LabelSystem

# I10 is a full code and also a category. ICD writes "any code under I10" as I10.-
ANY_BELOW = ".-"


def ancestors_of(code: str, system: LabelSystem, level: str) -> list[str]:
    """One for each level above `level`, nearest first."""
    return [system.at_level(code, above) + ANY_BELOW for above in system.levels_above(level)]


def with_ancestors(codes: Iterable[str], system: LabelSystem, level: str) -> list[str]:
    """The codes, then their ancestors. Those of a supported code reach the floor as it does."""
    codes = list(codes)
    return codes + sorted({above for code in codes for above in ancestors_of(code, system, level)})
