"""The folders that ship with the code: in the wheel, or beside `custom/` in a checkout."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent


def asset_folder(
    kind: Literal["jobs", "monitoring", "policies", "provisioning", "studies"],
) -> Path:
    shipped = _PACKAGE / "shipped"
    return (shipped if shipped.is_dir() else _PACKAGE.parents[1]) / kind
