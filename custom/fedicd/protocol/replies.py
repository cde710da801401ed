"""The complete list of what a site can send."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, TypeAdapter

from fedicd.digest import digest
from fedicd.dp.guarantee import UNBOUNDED, Guarantee
from fedicd.errors import SecureSumError
from fedicd.evaluation.scorecard import Duplicates, Part
from fedicd.evaluation.scores import CodeRow, Scores
from fedicd.evaluation.validation import CodeThreshold
from fedicd.icd.labels import LabelSet
from fedicd.protocol.refusals import REQUEST_DIGITS, RULES
from fedicd.protocol.signatures import BundleSignature
from fedicd.protocol.wire import Message, cut, join
from fedicd.secagg.messages import Offer, SiteSignature
from fedicd.settings import ClassNames


def _known_rule(rule: str) -> str:
    if rule not in RULES:
        raise ValueError("unknown rule")
    return rule


class Refusal(Message):
    kind: Literal["refusal"] = "refusal"
    rule: Annotated[str, AfterValidator(_known_rule)]
    request: str | None = Field(None, pattern=f"^[0-9a-f]{{{REQUEST_DIGITS}}}$")
    """The one that the site's staff have not approved."""


class Accepted(Message):
    kind: Literal["accepted"] = "accepted"
    encoder_digest: str | None = Field(pattern="^[0-9a-f]{64}$")
    fewest_sites: int = Field(2, ge=2)
    """The smallest roster that the site's policy accepts."""
    would_wait: bool = False
    """To a preflight: whether the job itself would wait for the site's staff."""


class Done(Message):
    """The site opened a sum, and releases nothing of it."""

    kind: Literal["done"] = "done"


class Offered(Message):
    kind: Literal["offer"] = "offer"
    offer: Offer
    size: int = Field(ge=0)


class Masked(Message):
    kind: Literal["masked_vector"] = "masked_vector"
    sealed_keys: dict[str, bytes] = Field(default_factory=dict)
    """From the roster's first site: the sites' key for this sum, as only each peer can read it."""


class Dealt(Message):
    """For an update those keys go ahead by themselves, since sites tag it as they encode it."""

    kind: Literal["sealed_keys"] = "sealed_keys"
    sealed_keys: dict[str, bytes]


class Seed(Message):
    kind: Literal["seed"] = "seed"
    seed: bytes
    sealed: bytes
    """The site's part of the check on the total, as only the roster's sites can read it."""


class SealedSeeds(Message):
    kind: Literal["sealed_seeds"] = "sealed_seeds"
    sealed: bytes
    """That part, and the seed too."""


class Signed(Message):
    """The site verified a round's total, and signs the model that it gives."""

    kind: Literal["signature"] = "signature"
    signature: SiteSignature


class Census(Message):
    """Pooled notes and patients of each split that reaches the floor."""

    kind: Literal["census"] = "census"
    notes: dict[str, int]
    patients: dict[str, int]
    privacy: Guarantee = UNBOUNDED


class LabelList(Message):
    kind: Literal["label_list"] = "label_list"
    labels: LabelSet


class WordCount(Message):
    """How many words and stems reach the floor at two sites. None if the sites have no floor."""

    kind: Literal["word_count"] = "word_count"
    count: int | None = Field(ge=0)


class CountTable(Message):
    """A head's pooled statistic. Its arrays alternate a key and its count of patients."""

    # Audit logs know it by this name.
    kind: Literal["phrase_counts"] = "phrase_counts"
    whole: bytes = b""
    """If this is one site's part of a table, the digest of all of it."""

    @classmethod
    def of(cls, keys: NDArray[np.uint64], counts: NDArray[np.int64]) -> Self:
        return cls(arrays=cut(np.column_stack([keys, counts.astype(np.uint64)])))

    def part(self, place: int, parts: int) -> Self:
        """All sites know the table, and a copy from each would fill the server's memory."""
        table = join(self.arrays, np.uint64)
        rows = np.array_split(table.reshape(-1, 2), parts)[place]
        return type(self)(arrays=cut(rows), whole=digest(table.data))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        table = join([array for part in parts for array in part.arrays], np.uint64)
        if {part.whole for part in parts} != {digest(table.data)}:
            raise SecureSumError(
                "The sites' parts of a pooled table do not fit together. Compare their versions "
                "with `fedicd site check`."
            )
        return cls(arrays=cut(table))

    def columns(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        table = join(self.arrays, np.uint64).reshape(-1, 2)
        return table[:, 0].copy(), table[:, 1]


class RoundScores(Message):
    kind: Literal["round_scores"] = "round_scores"
    scores: Scores


class FinalScores(Message):
    kind: Literal["final_scores"] = "final_scores"
    split: Literal["validation", "test"]
    scores: Scores
    rows: list[CodeRow]
    parts: list[Part] = Field(default_factory=list)
    classes: ClassNames = ()
    """From the job or its model, which the server may not hold."""
    duplicates: Duplicates | None = None
    thresholds: list[CodeThreshold] = Field(default_factory=list)
    signatures: list[BundleSignature] = Field(default_factory=list)
    """Of the model that was scored, if the job trained it. Each site sends its own."""


Reply = (
    Refusal
    | Accepted
    | Done
    | Offered
    | Dealt
    | Masked
    | Seed
    | SealedSeeds
    | Signed
    | Census
    | LabelList
    | WordCount
    | CountTable
    | RoundScores
    | FinalScores
)
REPLIES: TypeAdapter[Reply] = TypeAdapter(Annotated[Reply, Field(discriminator="kind")])
