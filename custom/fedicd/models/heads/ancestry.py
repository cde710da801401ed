"""The labels above the job's level, which a head scores beside its codes under `hierarchy`."""

from collections.abc import Iterable

from fedicd.icd.codes import Level, at_level

LEVELS_ABOVE: dict[Level, tuple[Level, ...]] = {
    "letter": (),
    "category": ("letter",),
    "full": ("category", "letter"),
}
# I10 is a full code and also a category. ICD writes "any code under I10" as I10.-
ANY_BELOW = ".-"


def ancestors_of(code: str, level: Level) -> list[str]:
    """One for each level above `level`, nearest first."""
    return [at_level(code, above) + ANY_BELOW for above in LEVELS_ABOVE[level]]


def with_ancestors(codes: Iterable[str], level: Level) -> list[str]:
    """The codes, then their ancestors. Those of a supported code reach the floor as it does."""
    codes = list(codes)
    return codes + sorted({above for code in codes for above in ancestors_of(code, level)})
