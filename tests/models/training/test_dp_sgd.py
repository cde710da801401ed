"""One patient's reach in a step, against a reference that shares no code with the product's."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from fedicd.corpus.reading import read_notes
from fedicd.dp.calibration import Mechanism
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.training.clipping import clip_factors, squared_norm
from fedicd.models.training.coding import Coding
from fedicd.models.training.dp_sgd import PrivateGradients, clipped_sum
from fedicd.models.training.loop import train_round
from fedicd.models.training.noise import SecretRandom
from fedicd.models.training.pretraining import Pretraining
from fedicd.settings import Settings
from tests.scenes import small_terms

CLIP = 0.05
KINDS = {
    "mention": {"encoder": "none"},
    "mention with an encoder": {},
    "mention, with procedures and principals": {"encoder": "none"},
    "linear": {"head": "linear"},
    "attention": {"head": "attention"},
    "mlp": {"head": "mlp", "hidden_size": 16},
    "bigru": {"head": "bigru", "hidden_size": 8, "max_tokens": 20},
    "mention, hard": {"encoder": "none", "hierarchy": "hard"},
    "linear, fuzzy": {"head": "linear", "hierarchy": "fuzzy"},
    "mention, LoRA": {"tune": "lora"},
    "linear, full": {"head": "linear", "tune": "full"},
    "attention, LoRA": {"head": "attention", "tune": "lora"},
    "MLM, full": {"stage": "pretrain", "tune": "full"},
    "MLM, LoRA": {"stage": "pretrain", "tune": "lora"},
}


def quiet(*_):
    pass


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).double()


@pytest.fixture(scope="module")
def patients(notes):
    """A few ordinary ones, and last one with 50 notes of many chunks each."""
    rows = list(read_notes(notes["a"]))
    long = [
        replace(note, id=f"long {n}", patient="long", text=" ".join([note.text] * 3))
        for n, note in enumerate(rows[10:60])
    ]
    return [*rows[:8], *long]


@pytest.fixture
def build(tmp_path, patients, encoder, state_cache):
    def make(kind, notes=patients, precision="fp32"):
        options = {"labels": {"list": "list"}, "dp": {"epsilon": 8}, "rounds": 1} | KINDS[kind]
        settings, hardware = Settings(**options), Hardware.choose("cpu", precision)
        if settings.pretrains:
            objective = Pretraining(settings, encoder, hardware)
            objective.load([("train", note) for note in notes], 0, tmp_path, quiet)
        else:
            codes = sorted({code for note in patients for code in note.codes})
            labels = LabelSet("full", codes, {}, 5, closed=True, private=True)
            encoder_files = None if settings.encoder == "none" else encoder
            catalogue = Catalogue(small_terms(), {})
            if "procedures" in kind:
                second = LabelSet("full", [], {}, 5, closed=False, private=True, head_version=2)
                labels = replace(labels, head_version=2, procedures=second)
                catalogue = replace(
                    catalogue, procedure_titles={"BW20ZZZ": "Fiebre", "BW21ZZZ": "Tos"}
                )
                notes = [replace(n, principal=n.codes[-1], procedures=("BW20ZZZ",)) for n in notes]
            model = Model(settings, labels, catalogue, encoder_files, hardware, state_cache)
            objective = Coding(model)
            objective.read(notes, quiet)
            objective.start(None)
        # Away from the start, where zeros would hide a wrong gradient.
        generator = torch.Generator().manual_seed(0)
        for parameter in objective.parameters().values():
            parameter.detach().add_(0.05 * torch.randn(parameter.shape, generator=generator))
        return objective, settings

    return make


def summed(objective, chosen, clip=CLIP):
    everyone = objective.patients()
    return flat(clipped_sum(objective, [everyone[n] for n in chosen], chosen, clip).values())


def reference(objective, number):
    """The plain gradient of one patient's mean loss."""
    items, random = objective.patients()[number], np.random.RandomState(number)
    batch, masked = objective.collate(items, random)
    divisor = masked if isinstance(objective, Pretraining) else len(items)
    parameters = list(objective.parameters().values())
    loss = objective.summed_loss(batch, random) / divisor
    return flat(torch.autograd.grad(loss, parameters, materialize_grads=True))


@pytest.mark.parametrize("kind", KINDS)
def test_the_sum_is_that_of_patients_clipped_one_at_a_time(build, kind):
    objective, _ = build(kind)
    everyone = list(range(len(objective.patients())))
    gradients = [reference(objective, number) for number in everyone]
    norms = sorted(float(gradient.norm()) for gradient in gradients)
    # With this one, some patients are clipped and some are not.
    clip = (norms[0] + norms[-1]) / 2
    expected = sum(g * min(1, clip / float(g.norm())) for g in gradients)
    assert float((summed(objective, everyone, clip) - expected).norm()) < 1e-4 * clip


@pytest.mark.parametrize("kind", KINDS)
def test_adding_any_patient_moves_the_sum_by_at_most_the_clip_norm(build, patients, kind):
    objective, _ = build(kind)
    without_long, _ = build(kind, patients[:8])
    for each in (objective, without_long):
        if each.transformer:
            each.transformer.network.train()
    everyone = list(range(len(objective.patients())))
    *ordinary, long = everyone
    assert len(objective.patients()[long]) >= 50
    clip = 1e-3
    # From a site that never held the patient, so that nothing read from their notes is shared.
    base = summed(without_long, ordinary, clip)
    moves = [summed(objective, everyone, clip) - base]
    moves += [base - summed(objective, [o for o in ordinary if o != n], clip) for n in ordinary]
    for move in moves:
        assert 0.99 * clip < float(move.norm()) <= clip


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_bound_holds_in_low_precision(build, precision):
    objective, _ = build("MLM, full", precision=precision)
    assert 0.99 * CLIP < float(summed(objective, [0]).norm()) <= CLIP


@pytest.mark.parametrize("kind", ["mention", "linear", "attention"])
def test_a_patient_whose_gradient_is_not_finite_adds_nothing_and_stops_nothing(build, kind):
    objective, _ = build(kind)
    others = summed(objective, [1, 2])
    first = objective._training[0]
    first.codes = replace(first.codes, targets=first.codes.targets * np.float32("nan"))
    assert torch.allclose(summed(objective, [0, 1, 2]), others, atol=1e-7)


def test_notes_that_cancel_within_a_patient_do_not_round_away_the_others(build):
    objective, _ = build("linear")
    head = objective.model.head
    for parameter in head.parameters():
        parameter.detach().zero_()
    example = replace(
        objective._training[0].codes.example, features=np.full(32, 60_000, np.float32)
    )
    targets = torch.rand(6, len(head.codes), generator=torch.Generator().manual_seed(0)).round()
    targets[-1] = 1 - targets[-2]
    owners = torch.tensor([0, 1, 2, 3, 4, 4])
    without, with_them = (
        flat(head.clipped_sum([example] * n, targets[:n], owners[:n], 1e-3).values())
        for n in (4, 6)
    )
    assert float((with_them - without).norm()) <= 1e-3


def test_no_norm_is_too_large_to_clip():
    norms = torch.logspace(0, 60, 5000, dtype=torch.float64)
    assert float((norms * clip_factors(norms**2, 1e-3)).max()) <= 1e-3


def test_the_norm_of_a_large_tensor_does_not_fall_short():
    table = torch.full((60_000, 256), 0.1)
    assert float(squared_norm([table])) == pytest.approx(table.numel() * 0.01, rel=2e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch_still_gets_noise_of_the_stated_deviation_everywhere(build, patients, kind):
    objective, _ = build(kind, patients[:4])
    mechanism = Mechanism(sample_rate=1e-12, steps=1, releases=1, noise=3.0)
    gradients = PrivateGradients(objective, mechanism, CLIP, population=4 * 10**12)
    draws = []
    while sum(map(len, draws)) < 40_000:
        gradients.fill()
        draws.append(4 * flat(p.grad for p in objective.parameters().values()))
    assert all(draw.all() for draw in draws)
    assert float(torch.cat(draws).std()) == pytest.approx(3 * CLIP, rel=0.025)


@pytest.mark.parametrize("kind", KINDS)
def test_two_runs_with_one_seed_draw_different_noise(build, patients, kind):
    ends = []
    for _ in range(2):
        objective, settings = build(kind, patients[:2])
        torch.manual_seed(0)
        everyone = Mechanism(sample_rate=1, steps=1, releases=1, noise=1e4)
        start = flat(objective.parameters().values())
        train_round(objective, settings, 1, quiet, PrivateGradients(objective, everyone, CLIP, 2))
        ends.append((flat(objective.parameters().values()) - start).sign())
    assert float((ends[0] != ends[1]).double().mean()) > 0.35


def test_a_step_sums_a_poisson_sample(build, patients):
    objective, _ = build("linear", patients[:8])
    each = torch.stack([summed(objective, [n]) for n in range(len(objective.patients()))])
    gradients = PrivateGradients(objective, Mechanism(0.25, 1, 1, noise=0), CLIP, population=4)
    drawn = []
    for _ in range(1500):
        gradients.fill()
        drawn.append(flat(p.grad for p in objective.parameters().values()))
    times = torch.linalg.lstsq(each.T, torch.stack(drawn).T).solution.round().numpy()
    assert set(np.unique(times)) == {0, 1}
    assert times.mean(axis=1) == pytest.approx(0.25, abs=0.07)
    assert times.sum(axis=0).var() == pytest.approx(len(each) * 0.25 * 0.75, rel=0.25)


def test_the_noise_is_gaussian_and_no_block_repeats_another():
    noise = torch.zeros(8, 1 << 16)
    SecretRandom().add_noise(noise, 2.0)
    assert stats.kstest(noise.flatten() / 2, "norm").pvalue > 1e-6
    assert (np.corrcoef(noise.view(32, -1)) - np.eye(32)).max() < 0.06
