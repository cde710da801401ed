import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fedicd
from fedicd import lanes
from fedicd.models.heads.mention.title_match import Rows, transposed


def test_no_compiled_loop_uses_a_name_from_another_file_whose_change_its_cache_would_miss():
    loops = 0
    for path in Path(fedicd.__file__).parent.rglob("*.py"):
        if "@compiled" not in (source := path.read_text()):
            continue
        body = ast.parse(source).body
        imports = [n for n in body if isinstance(n, ast.ImportFrom) and "fedicd" in n.module]
        imported = {alias.name for node in imports for alias in node.names}
        # What changes its meaning there gets a new name.
        imported -= vars(lanes).keys()
        for node in body:
            if any("compiled" in ast.dump(own) for own in getattr(node, "decorator_list", ())):
                loops += 1
                used = {n.id for own in node.body for n in ast.walk(own) if isinstance(n, ast.Name)}
                assert not used & imported, f"{node.name} in {path.name}"
    assert loops


def test_a_position_outside_its_array_is_an_error():
    with pytest.raises(IndexError):
        transposed(Rows(np.uint32([0, 1]), np.uint32([50]), np.float32([1])), 3)


def test_a_loop_runs_where_no_folder_can_keep_it(tmp_path):
    (tmp_path / "__pycache__").touch()
    loop = "@compiled\ndef twice(n):\n    return 2 * n\nprint(twice(21))"
    (tmp_path / "loop.py").write_text(f"from fedicd.compiled import compiled\n{loop}")
    env = {"XDG_CACHE_HOME": "/dev/null", "PYTHONPATH": str(Path(fedicd.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, tmp_path / "loop.py"], env=env) == b"42\n"
