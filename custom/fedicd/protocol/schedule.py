"""The order of a stage's sums, as one table that follows from the job's settings.

The server walks the table. Each site walks its own copy, and moves on only by totals that it opened
itself. The budget counts the same rows.

A server has just two ways off that path, and no sum opens unless all sites were sent the same one:
it can start the stage again, or regroup at a `resumable` row. Under DP a repeat is charged again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fedicd.corpus.notes import SplitName
from fedicd.corpus.splits import SPLITS
from fedicd.head_specs import HEADS
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import (
    Accepted,
    Census,
    CountTable,
    Done,
    FinalScores,
    LabelList,
    Reply,
    RoundScores,
    WordCount,
)
from fedicd.settings import Settings


@dataclass(frozen=True)
class Row:
    purpose: str
    """With a round's number, it names the step in tasks, ledgers and audit logs."""
    sum: str
    """Its name in a site's table of sums."""
    releases: type[Reply] | None
    """What each site answers once it has opened the total. None for an update, which it signs."""
    rounds: tuple[int, ...] = (0,)
    """The numbers that its task may carry. Only `final` has several: the server picks the best."""
    split: SplitName | None = None
    """The patients that it trains on or scores. Under DP, it is one release on their budget."""
    repeats: bool = False
    """Whether it comes again, with the next number, for as long as the sites answer `Done`."""
    takes_model: bool = False
    """Whether its task brings the shared model, or names one that the sites hold."""
    place: int = 0

    @property
    def round(self) -> int:
        (only,) = self.rounds
        return only

    def at(self, number: int) -> "Row":
        return replace(self, rounds=(number,))


def _opening(job: Settings) -> Iterator[Row]:
    """A preflight costs no budget, so it counts neither notes nor codes."""
    exact = not (job.private or job.preflight)
    yield Row("census", "notes" if exact else "patients", Census)
    if job.stage == "head" and exact:
        yield Row("labels", "counted_labels", LabelList, repeats=True)
    elif job.stage == "head" and job.private:
        yield Row("labels", "listed_labels", LabelList)


def _statistics(job: Settings) -> Iterator[Row]:
    """Under DP, noise takes the place of shared words."""
    if job.stage != "evaluate" and not job.private:
        yield Row("words", "shared_words", WordCount, repeats=True)
    for statistic in job.statistics:
        if statistic.sized_by:
            yield Row(statistic.sized_by, statistic.name, Done)
        yield Row(statistic.name, statistic.name, CountTable)


def _rounds(job: Settings) -> Iterator[Row]:
    """Pretraining is also validated before it starts."""
    scored = job.evaluated_rounds
    for number in range(0 if job.pretrains else 1, job.rounds + 1):
        if number:
            yield Row("update", "update", None, (number,), "train")
        if number in scored:
            yield Row(
                "validation", "validation", RoundScores, (number,), "validation", takes_model=True
            )
        else:
            yield Row("validation", "same_model", Done, (number,), takes_model=True)


def _closing(job: Settings) -> Iterator[Row]:
    trained = job.stage != "evaluate"
    rounds = tuple(sorted(job.evaluated_rounds - {0})) if trained else (0,)
    if job.pretrains:
        yield Row("final", "encoder", Accepted, rounds, takes_model=True)
    elif job.private:
        yield Row("final", "final_scores", FinalScores, rounds, "test", takes_model=trained)
    else:
        yield Row("final", "final_scores", Done, rounds, "test", takes_model=trained)
        yield Row("codes", "final_scores", FinalScores, repeats=True)


def is_purpose(name: str) -> bool:
    """Whether any job has a step of this name."""
    pooled = (statistic for spec in HEADS.values() for statistic in spec.statistics)
    return name in ("census", "labels", "words", "update", "validation", "final", "codes") or any(
        name in (statistic.name, statistic.sized_by) for statistic in pooled
    )


def is_relayed(purpose: str, number: int, sites: int) -> bool:
    """Whether each site's vector goes to one other site, in place of being added.

    The first sum of `words` finds the lists' length, and each list then goes once around the sites.
    """
    return purpose == "words" and 1 <= number <= sites


class Schedule:
    """Of one stage. A pipeline has one for each of `Settings.stages`."""

    def __init__(self, job: Settings) -> None:
        opening, statistics = list(_opening(job)), list(_statistics(job))
        rounds = [] if job.stage == "evaluate" else list(_rounds(job))
        rows = [*opening, *statistics, *rounds, *_closing(job)]
        self.planned = [replace(row, place=place) for place, row in enumerate(rows)]
        """With the rows that a preflight only checks and prices."""
        self.rows = self.planned[: len(opening)] if job.preflight else self.planned
        agreed = len(opening) + len(statistics) if job.has_rounds else len(self.rows)
        self.opening = self.rows[:agreed]
        """All that comes before the rounds, if there are any. A fault repeats it whole."""
        self.resumable = [row for row in self.rows[agreed:] if not row.repeats]
        """The rows from which a stage can go on after a fault."""
        self._by_step = {(row.purpose, n): row for row in self.resumable for n in row.rounds}

    def after(self, row: Row, reply: Reply | None = None) -> Row | None:
        """`reply` is what the sites answered to `row`. None is the end."""
        if row.repeats and isinstance(reply, Done):
            return row.at(row.round + 1)
        return self.rows[row.place + 1] if row.place + 1 < len(self.rows) else None

    def ends_opening(self, row: Row, reply: Reply) -> bool:
        """Whether the rounds come next."""
        return bool(self.resumable) and self.after(row, reply) == self.resumable[0]

    def resuming_at(self, purpose: str, number: int) -> Row:
        if (purpose, number) not in self._by_step:
            raise Refused("out_of_order", f"the job has no {purpose} {number}")
        return self._by_step[purpose, number].at(number)

    @property
    def splits(self) -> list[SplitName]:
        used = {row.split for row in self.planned}
        return [split for split in SPLITS if split in used]

    def releases(self, split: SplitName, before: int | None = None) -> int:
        """Of that split's patients: in the whole stage, or before the row at this place."""
        return sum(row.split == split for row in self.planned[:before])


class Turn:
    """A site's place in its own schedule. Once a row is taken, none is next until that is done."""

    def __init__(self, schedule: Schedule, *, resumed: bool) -> None:
        self._schedule = schedule
        self._next = None if resumed else schedule.rows[0]
        self._after_census: Row | None = None
        self.finished = False

    def take(self, purpose: str, number: int) -> Row:
        row = self._next
        if row is None or purpose != row.purpose or number not in row.rounds:
            raise Refused("out_of_order", f"{purpose} {number} is not the next step")
        self._next = None
        return row.at(number)

    def complete(self, row: Row, reply: Reply | None = None) -> None:
        self._next = self._after_census or self._schedule.after(row, reply)
        self._after_census, self.finished = None, self._next is None

    def halt(self) -> None:
        self._next, self._after_census, self.finished = None, None, False

    def regroup(self, row: Row) -> None:
        """The sites count themselves again, and then go on from `row`."""
        self._next, self._after_census = self._schedule.rows[0], row
