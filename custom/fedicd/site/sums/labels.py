"""The label set: counted from the sites' patients or, under DP, taken from the job."""

from dataclasses import replace

from fedicd.icd.labels import HEAD_VERSION, LabelSet
from fedicd.job import Job
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import Done, LabelList
from fedicd.protocol.tasks import Contribute
from fedicd.secagg.contribution import Residues
from fedicd.site.sums.label_walk import JobWalk, can_learn
from fedicd.site.sums.sum import BlindSum, EmptySum, Protection, Totals


class CountedLabels(BlindSum):
    protection = Protection.EXACT
    carrier = Residues

    def contribute(self, task: Contribute) -> Totals:
        state = self.state
        if task.round == 0:
            self._walk = JobWalk(
                Job.with_tables_of(state.job.start, state.settings),
                state.job.coded["train"],
                state.population.floor,
                state.population.notes["train"],
            )
        return self._walk.counts()

    def release(self, task: Contribute, totals: Totals) -> Done | LabelList:
        self._walk.advance(totals)
        if not self._walk.finished:
            return Done()
        labels = self._walk.label_set()
        if not can_learn(self.state.settings, labels):
            raise Refused("empty_label_set")
        self.state.use_labels(labels)
        return LabelList(labels=labels)


class ListedLabels(EmptySum):
    """There is nothing to count: the label set is the job's list, or the whole catalogue."""

    def release(self, task: Contribute, totals: Totals) -> LabelList:
        state, settings = self.state, self.state.settings
        system, level = settings.labels.label_system, settings.labels.level
        listed = system.listed(state.job.start.label_list)
        codes = sorted(system.all_at_level(listed or (), level))
        if not codes and (listed is not None or not settings.head_spec.knows_catalogue):
            raise Refused("empty_label_set")
        floor = state.population.floor
        labels = LabelSet(
            level, codes, {}, floor, closed=bool(codes), private=True, head_version=HEAD_VERSION
        )
        # Nobody may count whether the notes have procedures, so a table of them stands for that.
        if (
            state.job.start.procedure_titles
            and settings.learns_procedures
            and settings.head_spec.knows_catalogue
        ):
            procedures = replace(labels, level="full", codes=[], closed=False)
            labels = replace(labels, procedures=procedures)
        state.use_labels(labels)
        return LabelList(labels=labels)
