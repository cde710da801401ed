"""What a head is given of a note, and what it says beside the scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Span = tuple[int, int]


@dataclass(frozen=True, repr=False)
class Example:
    """A note, with the work on it that training does not change already done."""

    text: str
    candidates: NDArray[np.int32]
    """The positions in `Head.codes` that get a score for this note."""
    features: NDArray[Any]


@dataclass(frozen=True)
class Ancestor:
    code: str
    """A category or a letter."""
    score: float
    """That the note has some code under it. It is never lower than any such code's score."""
