"""The site executor: the only class that a job may name at a site."""

from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FilterKey, FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedicd.flare.housekeeping import start_housekeeping
from fedicd.flare.release import ReleaseFilter, audited_refusal, kit_of
from fedicd.flare.simulator import SimulatorFilter, in_simulator
from fedicd.garbage import space_out_full_collections


class SiteExecutor(Executor):
    """It takes no arguments, so a job's configuration has no say at a site. Settings come in the
    first task, where the site checks them against its policy."""

    def __init__(self) -> None:
        super().__init__()
        start_housekeeping()
        space_out_full_collections()
        self._stand_in = SimulatorFilter()

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        simulated = in_simulator(fl_ctx)
        release = self._stand_in if simulated else _site_filter(fl_ctx)
        site = release.site(fl_ctx) if release else None
        if release is None or site is None:
            return audited_refusal("not_configured", kit_of(fl_ctx), fl_ctx.get_job_id())
        reply = Shareable(site.answer(shareable, lambda: bool(abort_signal.triggered)))
        return release.process(reply, fl_ctx) if simulated else reply


def _site_filter(fl_ctx: FLContext) -> ReleaseFilter | None:
    """The release filter, if it is the last of the site's own filters to see a reply."""
    scope = fl_ctx.get_prop(FLContextKey.SCOPE_OBJECT)
    filters = scope.task_result_filters[FilterKey.OUT] if scope else []
    return filters[-1] if filters and type(filters[-1]) is ReleaseFilter else None
