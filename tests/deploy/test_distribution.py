"""What users install: the wheel, and the offline folder."""

import importlib
import os
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from fedicd import FedicdError
from fedicd.deploy.offline import seal, write_offline_folder
from tests.scenes import REPOSITORY

pytestmark = pytest.mark.slow


def test_the_wheel_holds_the_assets_and_no_key(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        REPOSITORY, source, ignore=shutil.ignore_patterns(".venv", ".git", "runs", ".*_cache")
    )
    for planted in (
        "provisioning/rootCA.key",
        "provisioning/kits/a/site.yaml",
        "jobs/icd-head/a.pem",
    ):
        (source / planted).parent.mkdir(parents=True, exist_ok=True)
        (source / planted).write_text("planted")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert not any(wheel.read(name) == b"planted" for name in wheel.namelist())
        for path in (path for path in (source / "monitoring").rglob("*") if path.is_file()):
            assert f"fedicd/shipped/{path.relative_to(source)}" in wheel.namelist()
        wheel.extractall(tmp_path / "installed")
    script = "import fedicd.cli.main as m; assert 'installed' in m.__file__; m.main()"
    for command in (
        ["job", "new", "preflight", "--out=job"],
        ["provision", "template"],
        ["data", "sample", "--out=notes"],
    ):
        subprocess.run(
            [sys.executable, "-c", script, *command], cwd=tmp_path / "installed", check=True
        )


def write_wheel(folder, name, version, metadata=""):
    folder.mkdir(parents=True, exist_ok=True)
    wheel, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{name}.py", "def main(): print('installed')")
        archive.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        )
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        archive.writestr(f"{info}/RECORD", "")
    return wheel


@pytest.fixture
def collect_beside(tmp_path, monkeypatch):
    """Writes an offline folder where one build of torch is installed, and pip is offered three."""
    # On import it reads the list of installed packages, which is replaced below.
    importlib.import_module("fedicd.models.encoders.importing")
    for build in ("2.13.0", "2.13.0+cpu", "2.13.0+cu126"):
        write_wheel(tmp_path / "index", "torch", build)
    package = write_wheel(tmp_path, "fedicd", "1", "Requires-Dist: torch\n")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))

    def collect(build):
        installed = [SimpleNamespace(name="torch", version=build)]
        monkeypatch.setattr("importlib.metadata.distributions", lambda **_: installed)
        write_offline_folder(package, [], tmp_path / "out", print)
        return (tmp_path / "out/requirements.txt").read_text()

    return collect


@pytest.mark.parametrize("build", ["2.13.0", "2.13.0+cpu"])
def test_the_offline_folder_keeps_the_build_of_torch(collect_beside, build):
    assert f"torch=={build} --hash" in collect_beside(build)


def test_no_other_build_of_torch_stands_in_for_one_that_the_index_lacks(collect_beside):
    with pytest.raises(FedicdError, match=r"PIP_EXTRA_INDEX_URL=\S+/cu130"):
        collect_beside("2.13.0+cu130")


def test_the_offline_folder_installs_without_an_index_and_not_once_changed(tmp_path):
    wheel = write_wheel(tmp_path / "folder/wheels", "fedicd", "1")
    seal(tmp_path / "folder")

    def install(target):
        command = [
            "env",
            f"PYTHON={sys.executable}",
            "sh",
            tmp_path / "folder/install.sh",
            tmp_path / target,
        ]
        return subprocess.run(command, capture_output=True, text=True)

    assert install("first").stdout == "installed\n"
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    assert (install("second").returncode, (tmp_path / "second").exists()) == (2, False)
