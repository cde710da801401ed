"""A whole sum: the patients of each code of the label set, as one dense vector."""

import numpy as np

from fedicd.protocol.replies import CountTable
from fedicd.site.sums.sum import BlindSum, Protection


class Prevalence(BlindSum):
    protection = Protection.EXACT

    def contribute(self, task):
        own = self.state.coding.count("prevalence", self.state.job.coded["train"], self.state.pulse)
        counts = np.zeros(len(self.state.labels.supported), np.int64)
        counts[own["keys"]] = own["counts"]
        return counts

    def release(self, task, totals):
        keys = np.flatnonzero(totals).astype(np.uint64)
        self.state.use_statistic("prevalence", {"keys": keys, "counts": totals[keys]})
        return CountTable.of(keys, totals[keys])
