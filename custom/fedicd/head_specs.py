"""The heads that a job may name, and all that the rest of fedicd needs to know of each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Statistic:
    """A table of patient counts, by key, that the sites pool for a head before the rounds."""

    name: str
    """Of its step in a job, of its sum at a site, and of its tensors in a bundle."""
    sized_by: str | None = None
    """The step before it, if the sites must first agree on the table's size."""
    under_dp: bool = False
    """Whether the head cannot do without it under differential privacy. A site then refuses the
    job, until the statistic has a noised sum and a price in the budget."""


@dataclass(frozen=True)
class HeadSpec:
    builder: str
    """Takes labels, catalogue, encoder and settings. It is a name, since it brings torch."""
    needs_encoder: bool = True
    knows_catalogue: bool = False
    """Whether it can suggest a code that has no weights of its own, by the code's title."""
    reads_titles: bool = False
    reads_language: bool = False
    """Whether `language` and `labels.synonyms` mean anything to it."""
    has_hidden_size: bool = False
    statistics: tuple[Statistic, ...] = ()
    joins_statistics: bool = False
    """Whether two such heads can pool their statistics in one table."""

    @property
    def learns_procedures(self) -> bool:
        """By a second head of its kind."""
        return self.joins_statistics or not self.statistics


HEADS = {
    "mention": HeadSpec(
        "fedicd.models.heads.mention.levels:build_mention_head",
        needs_encoder=False,
        knows_catalogue=True,
        reads_titles=True,
        reads_language=True,
        statistics=(Statistic("phrases", sized_by="phrase_sizes"),),
        joins_statistics=True,
    ),
    "attention": HeadSpec("fedicd.models.heads.attention:AttentionHead.build", reads_titles=True),
    "linear": HeadSpec("fedicd.models.heads.linear:LinearHead.build"),
    "mlp": HeadSpec("fedicd.models.heads.mlp:MlpHead.build", has_hidden_size=True),
    "bigru": HeadSpec("fedicd.models.heads.bigru:BiGruHead.build", has_hidden_size=True),
}
