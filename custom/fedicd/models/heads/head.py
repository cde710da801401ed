"""What every coding head offers to the training loop, the evaluation and the coder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedicd.corpus.notes import Note
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.hardware import one_thread
from fedicd.models.heads.example import Ancestor, Example, Span
from fedicd.models.heads.title_space import TitleSpace
from fedicd.models.pulse import Pulse
from fedicd.models.readings import Readings
from fedicd.models.shared_words import SharedWords, whole_words
from fedicd.models.shelf import Shelf
from fedicd.models.training.clipping import Gradients
from fedicd.settings import Settings

Table = Mapping[str, NDArray[Any]]
"""A statistic: its `keys`, and their `counts` of patients."""


class Lessons(ABC):
    """Training that a head does by itself, in each round of the common loop."""

    notes: Sequence[Note]
    """Those of the site's that the common loop is to train on."""
    held_notes: Sequence[Note]
    """Those on which the head checks what it has learnt."""
    most_notes: int | None = None
    """That `notes` would have at a site of any size."""

    @abstractmethod
    def given(
        self,
        examples: Sequence[tuple[Example, NDArray[np.bool_]]],
        settings: Settings,
        number: int,
        pulse: Pulse,
    ) -> AbstractContextManager[None]:
        """The common loop runs inside it. `examples` are those of `held_notes`, with targets."""

    @abstractmethod
    def stay_near(self) -> None:
        """From now on the weights as they stand are the prior, as for a site's own model."""


class Head(torch.nn.Module, ABC):
    """Its parameters are what the sites train and the server averages. Its buffers are derived
    from public input at each site, and travel only in the bundle."""

    codes: list[str]
    default_learning_rate: float
    light = True
    """Whether its own work is too small to gain from more than one thread."""
    reads_words = True
    """Whether `forward` reads the encoder's states, and not just what the example holds."""
    shared_words: SharedWords | None = None
    """None under DP, for public notes, and for a model that stays at its site."""
    shelf = Shelf()
    """For what it keeps of each training note."""
    readings: Readings | None = None
    """Its site's, while it trains."""
    cores = 1
    """How many it may use while it trains."""
    clips_at_once = False
    """Whether it has a `clipped_sum`, for use while its encoder is frozen."""
    reads_apart = False
    """Whether its examples can be made in a copy of this process, as `workers` says."""

    @property
    def scores_apart(self) -> bool:
        """Whether `logits` and `evidence` can be worked out in one too."""
        return False

    def expect(self, notes: Sequence[Note], pulse: Pulse) -> None:
        """The training notes, which it is about to be asked about one at a time."""

    def count(self, statistic: str, notes: Sequence[Note]) -> Table:
        """This site's part of a statistic that the head's spec lists, with the floor applied."""
        raise NotImplementedError

    def use(self, statistic: str, pooled: Table) -> None:
        """Raises ValueError if it is no such table."""
        raise NotImplementedError

    def statistic(self, name: str) -> Table:
        """As `use` was given it, or empty."""
        raise NotImplementedError

    def of_other_sites(self, statistic: str, labels: LabelSet) -> Table:
        """What was pooled, less this site's part, keyed for a head with these labels."""
        raise NotImplementedError

    def joined(self, statistic: str, own: Table, second: Table) -> Table:
        """Its table and that of a second head of its kind, on the same notes, as one."""
        raise NotImplementedError

    def parted(self, statistic: str, joined: Table) -> tuple[Table, Table]:
        raise NotImplementedError

    def lessons(self, notes: Sequence[Note]) -> Lessons | None:
        """For the training notes, which it has counted."""
        return None

    def continue_from(self, labels: LabelSet, tensors: Mapping[str, NDArray[Any]]) -> set[str]:
        """Takes from an earlier model what is not matched by name and code, and names that.

        Raises KeyError or ValueError if the tensors do not fit.
        """
        return set()

    @abstractmethod
    def example(self, text: str) -> Example: ...

    def words(self, text: str) -> set[str]:
        """Those that it would learn from, if they are shared."""
        return whole_words(text)

    def patients_with(self, words: str) -> int | None:
        """At most how many of those that it counted have these words together, if it counts."""
        return None

    def trainable(self, text: str) -> str:
        """All of a training note that may reach an encoder, or weights that tell words apart."""
        return self.shared_words.kept(text) if self.shared_words else text

    def training_example(self, note: Note) -> Example:
        return self.example(self.trainable(note.text))

    @abstractmethod
    def forward(
        self, batch: Sequence[Example], dropout: np.random.RandomState | None = None
    ) -> list[torch.Tensor]:
        """One logit for each candidate of each example."""

    @torch.no_grad()
    def logits(self, example: Example) -> NDArray[np.float32]:
        with one_thread(self.light):
            return self([example])[0].cpu().numpy()

    def training_logits(
        self, batch: Sequence[Example], dropout: np.random.RandomState
    ) -> torch.Tensor:
        """One for each of each example's `targets`: its candidates, then whatever else trains."""
        return torch.cat(self.forward(batch, dropout))

    def clipped_sum(
        self, batch: Sequence[Example], targets: torch.Tensor, owners: torch.Tensor, clip: float
    ) -> Gradients:
        """Over patients, of the gradient of their notes' mean loss, in closed form.

        `targets` has a row for each example, and `owners` numbers its patient from 0.
        """
        raise NotImplementedError

    @abstractmethod
    def evidence(self, example: Example, chosen: Sequence[int]) -> list[list[Span]]:
        """The words behind each of the `chosen` candidates, strongest first."""

    def ancestors(self, example: Example, chosen: Sequence[int]) -> list[list[Ancestor]]:
        """Of each of the `chosen` candidates, nearest first, if the head scores them."""
        return [[] for _ in chosen]

    def embed_titles(self, catalogue: Catalogue) -> None:
        """Needed before training. A bundle already holds the result."""
        for module in self.modules():
            if isinstance(module, TitleSpace):
                module.embed(catalogue)

    def rows_by_code(self, labels: LabelSet) -> dict[str, list[str]]:
        """The parameters that have a row for each of some codes, and those codes in `labels`."""
        return {}

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": learning_rate, "weight_decay": 0.01}]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(array, device=self.device).float()

    def targets(self, example: Example, gold: frozenset[str]) -> NDArray[np.bool_]:
        return np.array([self.codes[index] in gold for index in example.candidates.tolist()], bool)


def logit_gradients(
    logits: torch.Tensor, targets: torch.Tensor, owners: torch.Tensor
) -> torch.Tensor:
    """Of each patient's mean loss. Every argument has a row for each note."""
    return (logits.sigmoid() - targets) / owners.bincount()[owners, None]


def uniform_parameter(
    random: np.random.RandomState, *shape: int, gain: float = 1
) -> torch.nn.Parameter:
    """numpy freezes RandomState's stream, so every site starts from the same weights."""
    bound = gain * shape[-1] ** -0.5
    return torch.nn.Parameter(torch.tensor(random.uniform(-bound, bound, shape)).float())
