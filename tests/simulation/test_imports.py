import subprocess
import sys

import pytest

from tests.scenes import site_flags

COMMAND = "import sys; from fedicd.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"


@pytest.mark.slow
def test_a_job_without_an_encoder_or_noise_loads_none_of_their_libraries(tmp_path, few_notes):
    """Each would add a second or more to the start of every site."""
    job = ["simulate", "icd-head", "--engine=inprocess", "--set=encoder=none", "--set=rounds=1"]
    job += ["--set=labels.min_share=0.01", *site_flags(few_notes), "--out", tmp_path / "run"]
    done = subprocess.run([sys.executable, "-c", COMMAND, *job], capture_output=True, check=True)
    loaded = set(done.stdout.decode().splitlines()[-1].split())
    assert loaded & {"torch", "torch._dynamo", "transformers", "peft", "opacus"} == {"torch"}
