"""Who signed the job that was deployed at a site. The server's word on that is never read."""

import shutil
import tempfile
from pathlib import Path

from nvflare.lighter.utils import verify_folder_signature_and_get_signers

from fedicd.documents import read_mapping
from fedicd.errors import InputError
from fedicd.files import read_text
from fedicd.job import DIGEST_FILE, SETTINGS_FILE
from fedicd.printable import printable
from fedicd.settings import job_settings
from fedicd.site.approval.submitter import SignedJob

# The server's and the sites' certificates come from the same root, and have none of these.
_ROLES = {"project_admin": "admin", "org_admin": "admin", "lead": "researcher"}


def signed_job(config: Path, root: Path) -> SignedJob | None:
    """`config` is the deployed job's folder of that name, and `root` the kit's root certificate."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            # The server could deploy other files between the check and the reading.
            copy = shutil.copytree(config, Path(scratch, "config"), symlinks=True)
            verified, signers = verify_folder_signature_and_get_signers(str(copy), str(root))
            if not verified or len(signers) != 1 or signers[0][2] not in _ROLES:
                return None
            name, _, role = signers[0]
            return SignedJob(
                printable(" ".join(name.split())),
                _ROLES[role],
                job_settings(read_mapping(copy / SETTINGS_FILE), SETTINGS_FILE),
                read_text(copy / DIGEST_FILE).strip() if (copy / DIGEST_FILE).exists() else None,
            )
    except (OSError, InputError):
        return None
