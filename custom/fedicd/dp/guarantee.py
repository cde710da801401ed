"""What a model or an encoder promises about the patients behind it."""

import functools
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedicd.documents import Document
from fedicd.dp.renyi import ORDERS, Curve, epsilons, no_cost, rounded_up

Unit = Literal["patient", "note"]
RunId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
StoredCurve = Annotated[
    list[Annotated[float, Field(ge=0)]], Field(min_length=len(ORDERS), max_length=len(ORDERS))
]


class Guarantee(Document):
    """With no `epsilon`, it promises nothing."""

    format: Literal[1] = 1
    epsilon: float | None = None
    delta: float | None = None
    unit: Unit | None = None
    runs: dict[RunId, StoredCurve] = Field(default_factory=dict)
    """For each job in the model's ancestry, the most that it cost any patient at each order."""

    @model_validator(mode="after")
    def _whole_or_empty(self) -> Self:
        if len({self.epsilon is None, self.delta is None, self.unit is None, not self.runs}) > 1:
            raise ValueError("states only part of a guarantee. Restore the file")
        return self

    def summary(self) -> dict[str, Any]:
        return {"epsilon": self.epsilon, "delta": self.delta} | (
            {"unit": self.unit} if self.unit else {}
        )

    def joined(self, other: "Guarantee") -> "Guarantee":
        """What holds for the patients of both, where each covers some of one model's sites."""
        if self.epsilon is None or other.epsilon is None:
            return UNBOUNDED
        runs = _largest([*self.runs.items(), *other.runs.items()])
        return Guarantee(
            epsilon=max(self.epsilon, other.epsilon),
            delta=max(self.delta or 0, other.delta or 0),
            unit="note" if "note" in (self.unit, other.unit) else "patient",
            runs={name: curve.tolist() for name, curve in runs.items()},
        )


UNBOUNDED = Guarantee()


def guarantee_of(
    run: str, curves: Curve, delta: float, unit: Unit, ancestors: Sequence[Guarantee]
) -> Guarantee:
    """`curves` has a row for each group of patients, with all that `run` costs that group."""
    if any(ancestor.epsilon is None for ancestor in ancestors):
        return UNBOUNDED
    # One run can be an ancestor twice: through a bundle, and through that bundle's encoder.
    runs = _largest(item for ancestor in ancestors for item in ancestor.runs.items())
    # The first stage of a pipeline belongs to this same run, so `curves` already holds it.
    earlier = sum((curve for name, curve in runs.items() if name != run), no_cost())
    runs = _largest([*runs.items(), (run, curves.max(axis=0))])
    by_note = "note" in (unit, *(ancestor.unit for ancestor in ancestors))
    own = Guarantee(
        epsilon=rounded_up(epsilons(curves + earlier, delta).max()),
        delta=delta,
        unit="note" if by_note else "patient",
        runs={name: curve.tolist() for name, curve in runs.items()},
    )
    # A site that left in the first stage has no row in `curves`.
    return functools.reduce(Guarantee.joined, (a for a in ancestors if run in a.runs), own)


def _largest(runs: Iterable[tuple[str, Sequence[float] | Curve]]) -> dict[str, Curve]:
    merged: dict[str, Curve] = {}
    for name, curve in runs:
        merged[name] = np.maximum(merged.get(name, no_cost()), curve)
    return dict(sorted(merged.items()))
