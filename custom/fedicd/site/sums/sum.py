"""What every sum is: a site's contribution, and what the site releases of the total."""

import enum
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fedicd.protocol.replies import Reply
from fedicd.protocol.tasks import Contribute
from fedicd.secagg.contribution import Counts
from fedicd.secagg.fixed_point import Tensors
from fedicd.site.stage_state import StageState

Totals = NDArray[np.int64]


class Protection(enum.Enum):
    """A sum declares one. The stage does the charging, and adds the noise to counts."""

    PUBLIC = enum.auto()
    """It rests only on the job, the site's policy and plan, and each split's number of patients."""
    EXACT = enum.auto()
    """Its patients are charged an unbounded ε before it starts."""
    NOISED = enum.auto()
    """Each patient adds a vector no longer than `UNIT`, or a clipped gradient, and is charged."""


class BlindSum(ABC):
    """Only the sites can open it.

    One object serves all of a stage's rows that name it, in the schedule's order. So it may keep
    what one row found for the next.
    """

    protection: ClassVar[Protection]
    carrier: type[Counts] = Counts
    """Of what `contribute` last gave. With `Counts`, no total may pass 64 bits."""

    def __init__(self, state: StageState) -> None:
        self.state = state

    @abstractmethod
    def contribute(self, task: Contribute) -> Totals: ...

    @abstractmethod
    def release(self, task: Contribute, totals: Totals) -> Reply:
        """Any site could give it, so nothing in it may rest on this site's own notes."""


class EmptySum(BlindSum):
    """It carries nothing. That it opens shows that every site was given the same task and model."""

    protection = Protection.PUBLIC

    def contribute(self, task: Contribute) -> Totals:
        return np.zeros(1, np.int64)


class OpenSum(ABC):
    """The server opens it, as an average in which each site weighs by its share of the notes."""

    protection: ClassVar[Protection]

    def __init__(self, state: StageState) -> None:
        self.state = state

    @abstractmethod
    def contribute(self, task: Contribute) -> Tensors: ...


Sum = BlindSum | OpenSum
