"""The release filter. It belongs in the site's own `privacy.json`, where no job can remove it."""

import contextlib
import functools
from pathlib import Path

from nvflare.apis.filter import Filter
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedicd.errors import FedicdError
from fedicd.flare.kit import Kit
from fedicd.flare.signature import signed_job
from fedicd.protocol.replies import Refusal
from fedicd.site.gate import Gate
from fedicd.site.session import Site
from fedicd.site.state_folder import SiteState


def kit_of(fl_ctx: FLContext) -> Kit:
    return Kit(Path(fl_ctx.get_engine().get_workspace().get_root_dir()))


def audited_refusal(rule: str, kit: Kit, job: str) -> Shareable:
    """For a site that is not whole enough to have a gate of its own."""
    with contextlib.suppress(FedicdError):
        return Shareable(Gate(1, kit.site_state().audit, job).refuse(rule))
    return Shareable(Refusal(rule=rule).pack())


class ReleaseFilter(Filter):
    """Owns the site's protocol state, and rebuilds from it the only replies that it passes."""

    def __init__(self) -> None:
        super().__init__()
        self._site: Site | None = None

    def site(self, fl_ctx: FLContext) -> Site | None:
        """None when the site's policy, pins or keys are missing."""
        if self._site is None:
            site_state = None
            try:
                site_state = self._site_state(fl_ctx)
                self._site = self._open(site_state, fl_ctx)
            except FedicdError as error:
                with contextlib.suppress(OSError):
                    if site_state is not None:
                        site_state.log(f"start: refused by not_configured. {error}")
        return self._site

    def _site_state(self, fl_ctx: FLContext) -> SiteState:
        return kit_of(fl_ctx).site_state()

    def _open(self, site_state: SiteState, fl_ctx: FLContext) -> Site:
        kit = kit_of(fl_ctx)
        job_id = fl_ctx.get_job_id()
        config = Path(fl_ctx.get_engine().get_workspace().get_app_dir(job_id), "config")
        signature = functools.cache(lambda: signed_job(config, kit.startup / "rootCA.pem"))
        return Site(site_state, kit.identity(), kit.root(), job_id, signature=signature)

    def process(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        site = self.site(fl_ctx)
        if site is None:
            return audited_refusal("not_configured", kit_of(fl_ctx), fl_ctx.get_job_id())
        return Shareable(site.gate.release(shareable))
