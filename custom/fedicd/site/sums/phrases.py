"""The mention head's table of phrases: first its size, and then its counts of patients."""

from fedicd.models.heads.head import Table
from fedicd.protocol.refusals import Refused
from fedicd.protocol.replies import CountTable, Done
from fedicd.protocol.tasks import Contribute
from fedicd.secagg import sparse
from fedicd.site.floor import respects_floor
from fedicd.site.sums.sum import BlindSum, Protection, Totals

_NAME = "phrases"
# The server is sent this table in the end, so a close fit tells it nothing.
_WIDTHS_PER_DOUBLING = 16


class Phrases(BlindSum):
    """A site adds only the counts that reach the floor among its own patients."""

    protection = Protection.EXACT
    _own: Table
    _width: int

    def contribute(self, task: Contribute) -> Totals:
        if task.purpose != _NAME:
            notes = self.state.job.coded["train"]
            self._own = self.state.coding.count(_NAME, notes, self.state.pulse)
            return sparse.sketch(self._own["keys"], self._own["counts"])
        return sparse.pack(self._own["keys"], self._own["counts"], self._width)

    def release(self, task: Contribute, totals: Totals) -> Done | CountTable:
        if task.purpose != _NAME:
            self._width = sparse.width_for(sparse.distinct_keys(totals), _WIDTHS_PER_DOUBLING)
            return Done()
        keys, counts = sparse.unpack(totals)
        table = CountTable.of(keys, counts)
        # The gate will see only this site's part.
        if not respects_floor(table, self.state.policy.min_support):
            raise Refused("unapproved_release", "the pooled table has a count under the floor")
        self.state.use_statistic(_NAME, {"keys": keys, "counts": counts})
        sites = sorted(self.state.sites)
        return table.part(sites.index(self.state.name), len(sites))
