"""The device and threads that a site's own settings choose. No job has a say."""

from fedicd.models.hardware import Hardware, limit_threads
from fedicd.site.state_folder import SiteState


def site_hardware(site_state: SiteState) -> Hardware:
    config = site_state.config()
    if config.threads:
        limit_threads(config.threads)
    return Hardware.choose(config.device, config.precision, config.gradient_checkpointing)
