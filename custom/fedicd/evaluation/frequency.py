"""Scores of rare codes beside those of common ones."""

import bisect
import itertools
from collections.abc import Iterable, Mapping

from fedicd.evaluation.scores import CodeRow

_STARTS = (0, 1, 5, 20, 100, 500)
BANDS = [
    f"{start} to {end - 1}" if end - start > 1 else str(start)
    for start, end in itertools.pairwise(_STARTS)
] + [f"{_STARTS[-1]} or more"]


def f1_by_frequency(rows: Iterable[CodeRow], counts: Mapping[str, int]) -> dict[str, float]:
    """Micro-F1 over the codes whose count lies in each band, where any of them is gold."""
    members: list[list[CodeRow]] = [[] for _ in BANDS]
    for row in rows:
        members[bisect.bisect_right(_STARTS, counts.get(row.code, 0)) - 1].append(row)
    return {
        band: CodeRow(
            band, 0, *(sum(getattr(r, n) for r in own) for n in ("true", "false", "missed"))
        ).f1
        for band, own in zip(BANDS, members, strict=True)
        if any(row.patients for row in own)
    }
