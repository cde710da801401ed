"""What users install: the wheel, and the offline folder."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from fedicd.ops.offline import seal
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


def test_the_offline_folder_installs_without_an_index_and_not_once_changed(tmp_path):
    wheel = tmp_path / "folder/wheels/fedicd-1-py3-none-any.whl"
    wheel.parent.mkdir(parents=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("fedicd.py", "def main(): print('installed')")
        archive.writestr(
            "fedicd-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: fedicd\nVersion: 1\n"
        )
        archive.writestr(
            "fedicd-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        archive.writestr(
            "fedicd-1.dist-info/entry_points.txt", "[console_scripts]\nfedicd = fedicd:main\n"
        )
        archive.writestr("fedicd-1.dist-info/RECORD", "")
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
