"""Staff edit the policy and the peers by hand, so the site logs a change when it next sees one."""

import contextlib

from fedicd.errors import InputError
from fedicd.site.events import PeersChanged, PolicyChanged
from fedicd.site.state_folder import SiteState


def notice_changes(site_state: SiteState) -> None:
    """Never raises. No job runs on a file that cannot be read, or without the audit log."""
    with contextlib.suppress(InputError, OSError):
        policy = site_state.policy().model_dump(mode="json")
        site_state.audit.record_if_changed(PolicyChanged(policy=policy))
    with contextlib.suppress(InputError, OSError):
        site_state.audit.record_if_changed(PeersChanged(sites=site_state.peers().sites))
