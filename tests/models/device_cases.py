"""Every head, tuning, DP and resuming, away from the CPU. `test_devices.py` runs this file.

FEDICD_TEST_DEVICE is `pretend` or `cuda`. A real GPU also runs the cases that are too slow for the
pretend one, or that need its arithmetic and its memory.
"""

import itertools
import os
import sys
from unittest import mock

import numpy as np
import pytest
import torch

from fedicd import Coder
from fedicd.corpus.reading import read_notes
from fedicd.dp.calibration import Mechanism
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.evaluation.ranking import Decision
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.files import FAMILIES
from fedicd.models.hardware import Hardware
from fedicd.models.memory import DeviceMemoryError
from fedicd.models.model import Model
from fedicd.models.training.coding import Coding
from fedicd.models.training.dp_sgd import PrivateGradients
from fedicd.models.training.loop import train_round
from fedicd.models.training.pretraining import Pretraining
from fedicd.models.training.weights import Weights
from fedicd.protocol.tasks import Contribute
from fedicd.settings import Settings
from tests.protocol.test_resume import crash
from tests.scenes import read_rows, small_terms, write_encoder, write_rows

ON_GPU = os.environ["FEDICD_TEST_DEVICE"] == "cuda"
CPU = Hardware.choose("cpu")
if ON_GPU:
    DEVICE = Hardware.choose("cuda")
else:
    from tests.models import pretend_device

    DEVICE = Hardware(pretend_device.DEVICE, "fp32", False)

HEADS = ("mention", "attention", "linear", "mlp", "bigru")
TUNINGS = ("none", "lora", "full")
# bf16 keeps three digits.
TOLERANCE = 0.05 if ON_GPU else 1e-4
gpu_only = pytest.mark.skipif(not ON_GPU, reason="needs a real GPU")


def quiet(*_):
    pass


@pytest.fixture(scope="module", autouse=True)
def _no_network():
    """Stops an attempt before it leaves, and remembers it, since a library may carry on."""
    attempts = []

    def forbid(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo"):
            attempts.append(arguments)
            raise OSError("no network")

    sys.addaudithook(forbid)
    yield
    assert not attempts


@pytest.fixture
def _sites_on_the_device():
    with mock.patch.object(
        Hardware, "choose", lambda device="auto", *_: CPU if device == "cpu" else DEVICE
    ):
        yield


@pytest.fixture(scope="module")
def few(notes):
    return list(itertools.islice(read_notes(notes["a"]), 4))


def coding(few, encoder, settings, hardware=DEVICE, private=False):
    codes = sorted({code for note in few for code in note.codes})
    patients = {} if private else dict.fromkeys(codes, 5)
    labels = LabelSet("full", codes, patients, 5, closed=True, private=private)
    terms = {code: small_terms()[code] for code in codes}
    objective = Coding(Model(settings, labels, Catalogue(terms, {}), encoder, hardware))
    objective.read(few, quiet)
    objective.start(None)
    return objective


def two_steps(**options):
    steps = {"rounds": 2, "local_steps": 1, "batch_size": 2, "fedprox_mu": 0.01}
    return Settings(**steps | options)


def train_and_resume(objective, settings, private):
    """Between the rounds, the weights and Adam's moments go to the host and back."""
    weights, patients = Weights(objective.parameters()), len(objective.patients())
    mechanism = Mechanism(sample_rate=1.0, noise=0.1, steps=1, releases=2)
    for number in (1, 2):
        source = PrivateGradients(objective, mechanism, 1.0, patients) if private else None
        train_round(objective, settings, number, quiet, source)
        moved = np.concatenate([part.ravel() for _, part in sorted(weights.movement().items())])
        assert np.isfinite(moved).all()
        assert moved.any()
        if number == 1:
            weights.move_to(moved)
            objective.use_moments({key: m.copy() for key, m in objective.moments().items()})
    assert {p.device.type for p in objective.parameters().values()} == {DEVICE.device.type}


def assert_codes_as_on_the_cpu(model, text):
    bundle = model.to_bundle(Decision(0.5, {}), UNBOUNDED)
    on_cpu = Model.from_bundle(bundle, model.encoder.encoder_files, CPU)
    here, there = (
        {s.code: s.score for s in Coder(m, bundle.decision).predict([text], top=1000)[0]}
        for m in (model, on_cpu)
    )
    assert here
    assert here == pytest.approx(there, abs=TOLERANCE)


@pytest.mark.parametrize("private", [False, True], ids=["exact", "dp"])
@pytest.mark.parametrize("tune", TUNINGS)
@pytest.mark.parametrize("head", HEADS)
def test_a_head_trains_resumes_and_codes_as_on_the_cpu(few, encoder, head, tune, private):
    settings = two_steps(head=head, tune=tune)
    objective = coding(few[:2], encoder, settings, private=private)
    train_and_resume(objective, settings, private)
    assert_codes_as_on_the_cpu(objective.model, few[0].text)


@pytest.mark.parametrize(
    "options",
    [
        {"head": "mention", "hierarchy": "hard", "class_weights": True},
        {"head": "attention", "hierarchy": "fuzzy", "clean": True},
    ],
    ids=lambda options: options["hierarchy"],
)
def test_a_hierarchy_trains_and_codes_as_on_the_cpu(few, encoder, options):
    settings = two_steps(**options)
    objective = coding(few, encoder, settings)
    train_and_resume(objective, settings, private=False)
    assert_codes_as_on_the_cpu(objective.model, few[0].text)


def pretrain(folder, few, encoder, hardware, tune, private):
    settings = two_steps(stage="pretrain", tune=tune, fedprox_mu=0)
    objective = Pretraining(settings, encoder, hardware)
    placed = [(split, note) for split in ("train", "validation") for note in few[:2]]
    objective.load(placed, len(placed), folder, quiet)
    train_and_resume(objective, settings, private)
    on_cpu = Pretraining(settings, objective.save(folder / "saved", UNBOUNDED), CPU)
    on_cpu.load(placed, len(placed), folder, quiet)
    assert objective.validate(quiet) == pytest.approx(on_cpu.validate(quiet), rel=TOLERANCE)
    assert objective.validate_patients(quiet) == pytest.approx(
        on_cpu.validate_patients(quiet), rel=TOLERANCE
    )


@pytest.mark.parametrize("private", [False, True], ids=["exact", "dp"])
@pytest.mark.parametrize("tune", ["lora", "full"])
def test_pretraining_resumes_and_scores_as_on_the_cpu(tmp_path, few, encoder, tune, private):
    pretrain(tmp_path, few, encoder, DEVICE, tune, private)


@gpu_only
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_trains_in_each_precision(tmp_path, notes, few, family, precision):
    hardware = Hardware.choose("cuda", precision, checkpointing=precision == "fp16")
    encoder = write_encoder(tmp_path / "encoder", family, notes)
    pretrain(tmp_path, few, encoder, hardware, "full", private=False)
    settings = two_steps(head="attention", tune="lora")
    objective = coding(few, encoder, settings, hardware, private=True)
    train_and_resume(objective, settings, private=True)
    assert_codes_as_on_the_cpu(objective.model, few[0].text)


def jobs():
    """The pretend device gets the one with most parts: two stages, DP and an empty tensor."""
    pipeline = {"stage": "pipeline", "pretrain": {"rounds": 1, "local_steps": 1, "tune": "lora"}}
    yield pytest.param(pipeline | {"head": "mention", "tune": "lora"}, True, id="pipeline-dp")
    whole = pipeline | {"pretrain": {"rounds": 2, "tune": "full"}, "head": "attention"}
    yield pytest.param(whole, False, id="pipeline-exact", marks=gpu_only)
    for head, tune, private in itertools.product(HEADS, TUNINGS, (False, True)):
        name = f"{head}-{tune}-{'dp' if private else 'exact'}"
        yield pytest.param({"head": head, "tune": tune}, private, id=name, marks=gpu_only)


@pytest.mark.usefixtures("_sites_on_the_device")
@pytest.mark.parametrize(("job", "private"), list(jobs()))
def test_a_whole_job_resumes_and_its_model_codes_as_on_the_cpu(
    tmp_path, monkeypatch, scene, notes, job, private
):
    if not ON_GPU:
        notes = {s: write_rows(tmp_path / s, read_rows(path)[:16]) for s, path in notes.items()}
        categories = {code: terms for code, terms in small_terms().items() if len(code) == 3}
        monkeypatch.setattr("fedicd.icd.catalogue.builtin_terms", lambda: categories)
    federation = scene(notes=notes, policy="dp" if private else "standard")
    job = job | {"encoder": "tiny", "rounds": 2, "local_steps": 1, "batch_size": 2}
    job |= {"labels": {"level": "letter"}} | ({"dp": {"epsilon": 3}} if private else {})
    if private and job["head"] != "mention":
        letters = {code[0] for row in read_rows(notes["a"]) for code in row["codes"]}
        job |= {"label_list": sorted(letters), "labels": {"level": "letter", "list": "list"}}
    crash(federation, Contribute, "update", 2, **job)
    assert federation.run(**job)["resumes"] == 1
    text = read_rows(notes["a"])[0]["text"]
    here, there = (
        {s.code: s.score for s in Coder.load(federation.result, d).predict([text], top=1000)[0]}
        for d in ("auto", "cpu")
    )
    assert here
    assert here == pytest.approx(there, abs=TOLERANCE)


@pytest.fixture
def leave_free():
    """Holds this process to what it has now and a little more, as a fuller GPU would."""

    def limit(megabytes):
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + megabytes * 2**20
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture(scope="module")
def wide(tmp_path_factory, notes):
    sizes = {"hidden_size": 256, "intermediate_size": 16384}
    return write_encoder(tmp_path_factory.mktemp("wide"), "bert", notes, **sizes)


@gpu_only
def test_a_crowded_gpu_trains_in_smaller_parts(tmp_path, notes, wide, leave_free):
    settings = Settings(stage="pretrain", tune="lora", rounds=1, local_steps=1, batch_size=64)
    objective = Pretraining(settings, wide, DEVICE)
    objective.load([("train", note) for note in read_notes(notes["a"])], 0, tmp_path, quiet)
    weights, before = Weights(objective.parameters()), objective.micro_batch
    leave_free(150)
    train_round(objective, settings, 1, quiet)
    assert objective.micro_batch < before
    assert any(part.any() for part in weights.movement().values())


@gpu_only
def test_a_full_gpu_is_named_while_a_model_is_built_and_while_it_codes(few, wide, leave_free):
    settings = two_steps(head="attention", tune="lora")
    coder = Coder(coding(few, wide, settings).model, Decision(0.5, {}))
    long = " ".join(note.text for note in few) * 60
    leave_free(150)
    assert coder.predict([long])[0]
    leave_free(0)
    with pytest.raises(DeviceMemoryError, match="while a note was coded"):
        coder.predict([long * 20])
    with pytest.raises(DeviceMemoryError, match="while the model was built"):
        [coding(few, wide, settings) for _ in range(10)]
