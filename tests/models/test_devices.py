"""Runs `device_cases.py` on each device, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.scenes import REPOSITORY

pytestmark = pytest.mark.slow

_no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["pretend", pytest.param("cuda", marks=_no_gpu)])
def test_every_head_tuning_dp_and_resuming_work_away_from_the_cpu(tmp_path, device):
    cases = Path(__file__).with_name("device_cases.py")
    options = ["--quiet", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, cases],
        cwd=REPOSITORY,
        env=os.environ | {"FEDICD_TEST_DEVICE": device},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
