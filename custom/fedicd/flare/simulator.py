"""Stand-ins for certificates and the site's filter in NVFlare's simulator, which has neither."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

from fedicd.errors import InputError
from fedicd.files import write_file
from fedicd.flare.kit import read_certificate, read_identity
from fedicd.flare.release import ReleaseFilter, kit_of
from fedicd.secagg.identity import Identity
from fedicd.site.session import Site
from fedicd.site.state_folder import SiteState


def in_simulator(fl_ctx: FLContext) -> bool:
    """No job can cause this: NVFlare's own runner sets the flag, and a real site has a key."""
    simulated = fl_ctx.get_prop(FLContextKey.SIMULATE_MODE) is True
    return simulated and not any(kit_of(fl_ctx).startup.glob("*.key"))


def _files(site_state: SiteState) -> tuple[Path, Path, Path]:
    folder = site_state.folder / "simulator"
    return folder / "site.crt", folder / "site.key", folder / "root.pem"


def write_stand_in(site_state: SiteState, identity: Identity, root: x509.Certificate) -> None:
    certificate_file, key_file, root_file = _files(site_state)
    key = identity.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    write_file(key_file, key, private=True)
    write_file(certificate_file, identity.certificate.public_bytes(Encoding.PEM))
    write_file(root_file, root.public_bytes(Encoding.PEM))


class SimulatorFilter(ReleaseFilter):
    """The executor applies it itself, because the simulator runs site filters on the server."""

    def _site_state(self, fl_ctx: FLContext) -> SiteState:
        folder = kit_of(fl_ctx).pointer().simulator_sites.get(fl_ctx.get_identity_name())
        if folder is None:
            raise InputError("This site is not installed. Run `fedicd site install simulator`.")
        return SiteState(folder)

    def _open(self, site_state: SiteState, fl_ctx: FLContext) -> Site:
        certificate, key, root = _files(site_state)
        identity = read_identity(certificate, key)
        return Site(site_state, identity, read_certificate(root), fl_ctx.get_job_id())
