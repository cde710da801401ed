"""A checksummed folder of wheels and encoders, for hospitals that have no internet."""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from cryptography.hazmat.primitives import hashes

from fedicd.assets import asset_folder
from fedicd.errors import FedicdError, InputError
from fedicd.files import atomic_folder, write_file
from fedicd.models.encoders.store import default_name, folder_name


def _sha256(path: Path) -> str:
    state = hashes.Hash(hashes.SHA256())
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            state.update(block)
    return state.finalize().hex()


def write_offline_folder(
    package: Path, encoders: Sequence[str], out: Path, announce: Callable[[str], None]
) -> str:
    """Returns the SHA-256 of SHA256SUMS, which vouches for everything else."""
    from fedicd.models.encoders.importing import import_checkpoint

    if not (
        (package / "pyproject.toml").is_file() or (package.suffix == ".whl" and package.is_file())
    ):
        raise InputError(f"{package} is neither fedicd's wheel nor its checkout. Give one of them.")
    with atomic_folder(out) as draft:
        for source in encoders:
            announce(f"Adding the encoder {source}")
            import_checkpoint(source, draft / "encoders" / folder_name(default_name(source)))
        build = importlib.metadata.version("torch")
        announce(f"Collecting wheels, at the versions installed here, with PyTorch {build}")
        _collect_wheels(package, draft / "wheels")
        return seal(draft)


def _collect_wheels(package: Path, folder: Path) -> None:
    installed = {
        d.name: d.version for d in importlib.metadata.distributions() if d.name != "fedicd"
    }
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        constraints.writelines(f"{_pin(name, version)}\n" for name, version in installed.items())
        constraints.flush()
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", str(folder)]
        command += ["--constraint", constraints.name, str(package.resolve())]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        reason = "\n".join(done.stderr.strip().splitlines()[-3:])
        remedy = "Check its index."
        if label := installed.get("torch", "").partition("+")[2]:
            remedy += (
                f" PyPI lacks PyTorch {installed['torch']}, which is installed here. To add its "
                f"index, set PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/{label}"
            )
        raise FedicdError(f"pip could not collect the wheels. {remedy}\n{reason}")


def _pin(name: str, version: str) -> str:
    # A label such as +cpu or +cu126 decides which GPUs PyTorch can use. For a version without one,
    # == would take any label.
    return f"{name}==={version}" if name == "torch" else f"{name}=={version.partition('+')[0]}"


def seal(folder: Path) -> str:
    requirements = [
        "{}=={} --hash=sha256:{}\n".format(*wheel.name.split("-")[:2], _sha256(wheel))
        for wheel in sorted(folder.glob("wheels/*.whl"))
    ]
    write_file(folder / "requirements.txt", "".join(requirements))
    shutil.copyfile(asset_folder("provisioning") / "install.sh", folder / "install.sh")
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    write_file(
        folder / "SHA256SUMS", "".join(f"{_sha256(p)}  {p.relative_to(folder)}\n" for p in files)
    )
    return _sha256(folder / "SHA256SUMS")
