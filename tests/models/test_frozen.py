"""A model that codes without torch, against the one that trained."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fedicd import Coder, InputError
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.frozen import FrozenModel
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from tests.scenes import read_rows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("private", [False, True])
def test_it_gives_the_logits_that_training_does_and_checks_every_tensor(scene, few_notes, private):
    rows, federation = read_rows(few_notes["a"]), scene(notes=few_notes)
    listed = sorted({code for row in rows for code in row["codes"]})
    federation.run(rounds=2, **{"dp": {"epsilon": 8}, "label_list": listed} if private else {})
    bundle = Bundle.from_files(read_bundle_files(federation.result / "model"), "")
    assert ("code_bias" in bundle.tensors, "learned.fusion" not in bundle.tensors) == (private,) * 2
    frozen = FrozenModel.from_bundle(bundle)
    trained = Model.from_bundle(bundle, None, Hardware.choose("cpu"))
    for text in ["", *(row["text"] for row in rows[:5])]:
        (with_gradients,) = trained.head([trained.example(text)])
        assert with_gradients.requires_grad
        found = frozen.logits(frozen.example(text))
        np.testing.assert_allclose(found, with_gradients.detach(), atol=1e-4)
        np.testing.assert_array_equal(found, trained.logits(trained.example(text)))
    for name in trained.parameters():
        longer = np.append(bundle.tensors[name], np.float32(0))
        with pytest.raises(InputError, match="do not fit"):
            FrozenModel.from_bundle(replace(bundle, tensors=bundle.tensors | {name: longer}))


def test_coding_a_note_does_not_load_torch(scene, few_notes):
    federation = scene(notes=few_notes)
    federation.run(rounds=1)
    (sheet,) = Coder.load(federation.result).sheets(["Juicio clínico: neumonía."])
    program = (
        "import sys; from fedicd import Coder; coder = Coder.load(sys.argv[1]);"
        "print(coder.sheets(['Juicio clínico: neumonía.'])[0].principal, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, federation.result], text=True)
    assert printed.split() == [sheet.principal, "False"]
