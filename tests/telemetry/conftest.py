import shutil

import pytest

from fedicd.deploy.kits import Federation, ServerAddress, build_kits
from fedicd.deploy.processes import free_port
from fedicd.flare.kit import Kit, Pointer
from tests.telemetry.statuses import new_site_state


@pytest.fixture(scope="session")
def new_kits(tmp_path_factory):
    """Makes a server's kit and that of the site `a`, each with a state folder of its own."""
    address = ServerAddress(host="localhost", port=free_port())
    federation = Federation(name="f", server=address, sites=["a", "b"], admins=["a@b.example"])
    built = build_kits(federation, ["localhost", "a"], tmp_path_factory.mktemp("kits"))

    def copy(policy="standard"):
        folder = tmp_path_factory.mktemp("copy")
        server, site = (Kit(shutil.copytree(k.folder, folder / n)) for n, k in built.items())
        site.point_to(Pointer(state=new_site_state(folder / "state", policy).folder))
        return server, site

    return copy
