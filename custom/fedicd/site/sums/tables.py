"""Everything that can leave a site: one table without differential privacy, and one with it.

Neither falls back on the other. A sum that nobody has put into `PRIVATE` cannot run under DP.
The names are a `Row`'s `sum`. Logs show its `purpose`, which `protocol/schedule.py` sets beside it.
"""

from fedicd.protocol.refusals import Refused
from fedicd.protocol.schedule import Schedule
from fedicd.settings import Settings
from fedicd.site.sums.census import BudgetCensus, NoteCensus, PatientCensus
from fedicd.site.sums.encoder import KeptEncoder
from fedicd.site.sums.final import ExactFinalScores, NoisedFinalScores
from fedicd.site.sums.labels import CountedLabels, ListedLabels
from fedicd.site.sums.phrases import Phrases
from fedicd.site.sums.sum import OpenSum, Protection, Sum
from fedicd.site.sums.update import ExactUpdate, NoisedUpdate
from fedicd.site.sums.validation import ExactValidation, NoisedValidation, SameModel
from fedicd.site.sums.words import Words

EXACT: dict[str, type[Sum]] = {
    "patients": PatientCensus,
    "notes": NoteCensus,
    "counted_labels": CountedLabels,
    "shared_words": Words,
    "phrases": Phrases,
    "update": ExactUpdate,
    "validation": ExactValidation,
    "final_scores": ExactFinalScores,
    "encoder": KeptEncoder,
}

PRIVATE: dict[str, type[Sum]] = {
    "patients": BudgetCensus,
    "listed_labels": ListedLabels,
    "update": NoisedUpdate,
    "validation": NoisedValidation,
    "same_model": SameModel,
    "final_scores": NoisedFinalScores,
    "encoder": KeptEncoder,
}


def sums_for(stage: Settings) -> dict[str, type[Sum]]:
    """Those that its schedule names. It refuses the job unless each is there, and fits its row."""
    table, barred = (PRIVATE, Protection.EXACT) if stage.private else (EXACT, Protection.NOISED)
    found = {}
    for row in Schedule(stage).planned:
        kind = table.get(row.sum)
        if (
            kind is None
            or kind.protection is barred
            # The budget counts a noised sum by its row's split.
            or (stage.private and (kind.protection is Protection.NOISED) != bool(row.split))
            or issubclass(kind, OpenSum) != (row.releases is None)
        ):
            raise Refused("unlisted_sum", f"`{row.sum}` is not in the table for this job")
        found[row.sum] = kind
    return found
