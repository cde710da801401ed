"""The one training loop, whose GPU logic also runs on a CPU."""

import numpy as np
import pytest
import torch
import transformers

from fedicd.corpus.reading import read_notes
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.files import FAMILIES
from fedicd.models.hardware import Hardware
from fedicd.models.memory import DeviceMemoryError
from fedicd.models.model import Model
from fedicd.models.training.coding import Coding
from fedicd.models.training.loop import rate_factor, train_round
from fedicd.models.training.pretraining import Pretraining
from fedicd.models.training.weights import Weights
from fedicd.settings import Settings
from tests.scenes import small_terms, write_encoder

CPU = Hardware.choose("cpu")


def quiet(*_):
    pass


def flat(movement):
    return np.concatenate([movement[name].ravel() for name in sorted(movement)])


def trained_for_a_round(objective, settings):
    weights = Weights(objective.parameters())
    train_round(objective, settings, 1, quiet)
    return weights.movement()


@pytest.fixture
def pretraining(tmp_path, notes, encoder):
    def make(encoder_files=encoder, hardware=CPU, **options):
        defaults = {
            "stage": "pretrain",
            "tune": "full",
            "rounds": 1,
            "local_steps": 3,
            "learning_rate": 3e-3,
        }
        settings = Settings(**defaults | options)
        objective = Pretraining(settings, encoder_files, hardware)
        placed = [
            (split, note)
            for split, site in [("train", "a"), ("validation", "b")]
            for note in read_notes(notes[site])
        ]
        objective.load(placed, len(placed), tmp_path, quiet)
        return objective, settings

    return make


@pytest.fixture
def coding(notes, encoder):
    def make(hardware=CPU, **options):
        own = list(read_notes(notes["a"]))[:24]
        codes = sorted({code for note in own for code in note.codes})
        settings = Settings(**{"rounds": 1, "local_steps": 3, "batch_size": 8} | options)
        labels = LabelSet("full", codes, dict.fromkeys(codes, 5), 5, True)
        objective = Coding(Model(settings, labels, Catalogue(small_terms(), {}), encoder, hardware))
        objective.read(own, quiet)
        objective.start(None)
        return objective, settings

    return make


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_transformers_own_loss_and_saves_a_standard_folder(
    tmp_path, notes, pretraining, family
):
    base = write_encoder(tmp_path / "base", family, notes)
    objective, settings = pretraining(base, tune="lora")
    moved = trained_for_a_round(objective, settings)
    assert all(".lora_" in name for name in moved)
    saved = objective.save(tmp_path / "saved", UNBOUNDED)
    assert saved.digest != base.digest
    assert base.has_language_head

    batch, masked = objective.collate(np.arange(8), np.random.RandomState(0))
    reference, loading = transformers.AutoModelForMaskedLM.from_pretrained(
        saved.folder, output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]  # noqa: PT018
    with torch.no_grad():
        expected = reference(
            input_ids=batch.ids, attention_mask=batch.mask.long(), labels=batch.answers
        ).loss
        assert float(objective.summed_loss(batch, None)) / masked == pytest.approx(
            float(expected), abs=1e-5
        )


def test_adams_moments_outlast_a_round_only_when_the_encoder_trains(pretraining, coding):
    (encoder, settings), (head, _) = pretraining(rounds=2), coding(head="linear")
    for objective in (encoder, head):
        for number in (1, 2):
            train_round(objective, settings, number, quiet)
    assert {int(state["step"]) for state in encoder.optimiser.state.values()} == {6}
    assert head.optimiser is None


def test_reloaded_moments_are_laid_out_as_their_parameters_are(coding):
    """CUDA's fused AdamW refuses any other layout. Under DP a head can have an empty tensor."""
    objective, _ = coding(head="linear", tune="lora")
    objective.model.head.empty = torch.nn.Parameter(torch.zeros(0, 32))
    objective.use_moments({"exp_avg/empty": np.zeros((0, 32), np.float32)})
    ((parameter, state),) = objective.optimiser.state.items()
    assert state["exp_avg"].stride() == parameter.stride()


def test_masks_are_dynamic_spare_special_tokens_and_are_fixed_for_validation(pretraining):
    objective, _ = pretraining()
    random, tokenizer = np.random.RandomState(0), objective.transformer.tokenizer
    first, second = (objective.collate(np.arange(80), random)[0] for _ in range(2))
    chosen = first.answers != -100
    assert not torch.equal(first.answers, second.answers)
    assert float(chosen.sum() / (first.mask.sum() - 160)) == pytest.approx(0.15, abs=0.02)
    assert float((first.ids[chosen] == tokenizer.mask_token_id).float().mean()) == pytest.approx(
        0.8, abs=0.06
    )
    assert not {tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id} & {
        *first.answers[chosen].tolist()
    }
    assert objective.validate(quiet) == objective.validate(quiet)


def test_a_missing_language_head_starts_the_same_at_every_site(tmp_path, encoder, pretraining):
    encoder.copy_to(tmp_path / "bare")
    transformers.AutoModel.from_pretrained(encoder.folder).save_pretrained(tmp_path / "bare")
    bare = type(encoder)(tmp_path / "bare")
    assert (encoder.has_language_head, bare.has_language_head) == (True, False)
    sites = [pretraining(bare, tune="lora")[0] for _ in range(2)]
    assert "cls.predictions.transform.dense.weight" in sites[0].parameters()
    assert "cls.predictions.bias" not in sites[0].parameters()
    first, second = (s.save(tmp_path / n, UNBOUNDED) for s, n in zip(sites, "ab", strict=True))
    assert first.digest == second.digest


def test_tied_tensors_travel_once(pretraining):
    parameters = pretraining()[0].parameters()
    assert len({p.data_ptr() for p in parameters.values()}) == len(parameters)
    assert [
        name for name in parameters if "word_embeddings" in name or "decoder.weight" in name
    ] == ["bert.embeddings.word_embeddings.weight"]


def without_dropout(objective):
    for module in objective.transformer.network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return objective


def running_out_above(objective, limit, error=torch.OutOfMemoryError):
    loss = objective.summed_loss

    def limited(batch, random):
        if len(batch) > limit:
            raise error
        return loss(batch, random)

    objective.summed_loss = limited
    return objective


def test_smaller_micro_batches_and_checkpointing_give_the_same_update(pretraining):
    whole, settings = pretraining()
    expected = flat(trained_for_a_round(without_dropout(whole), settings))
    cramped, _ = pretraining(hardware=Hardware.choose("cpu", checkpointing=True))
    assert cramped.transformer.network.is_gradient_checkpointing
    found = flat(trained_for_a_round(running_out_above(without_dropout(cramped), 5), settings))
    assert cramped.micro_batch == 4
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError, RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED")]
)
def test_a_device_too_small_for_one_chunk_says_what_to_do(pretraining, error):
    objective, settings = pretraining()
    with pytest.raises(DeviceMemoryError, match="tune=lora"):
        train_round(running_out_above(objective, 0, error), settings, 1, quiet)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_trains_the_language_model_and_the_attention_head(
    pretraining, coding, precision
):
    hardware = Hardware.choose("cpu", precision)
    for make, options in [(pretraining, {}), (coding, {"head": "attention", "tune": "lora"})]:
        exact, low = (
            flat(trained_for_a_round(*make(hardware=h, **options))) for h in (CPU, hardware)
        )
        assert not np.array_equal(exact, low)
        assert np.corrcoef(exact, low)[0, 1] > 0.9


@pytest.mark.parametrize("head", ["mention", "attention", "linear", "mlp", "bigru"])
@pytest.mark.parametrize("tune", ["lora", "full"])
def test_only_trained_tensors_travel_and_gradients_reach_the_encoder(coding, head, tune):
    moved = trained_for_a_round(*coding(head=head, tune=tune))
    encoder = {name: tensor for name, tensor in moved.items() if name.startswith("encoder.")}
    assert all(
        (".lora_" in name) == (tune == "lora") and "word_embeddings" not in name for name in encoder
    )
    # Biases and LoRA's second factor start at zero or do not decay, so only a gradient moves them.
    assert any(
        t.any() for name, t in encoder.items() if "lora_B" in name or name.endswith("dense.bias")
    )


def test_fedprox_holds_the_update_near_the_shared_model(coding):
    free, held = (
        np.linalg.norm(
            flat(
                trained_for_a_round(
                    *coding(head="linear", fedprox_mu=mu, local_epochs=6, local_steps=18)
                )
            )
        )
        for mu in (0, 100)
    )
    assert held < free / 2


def test_the_rate_warms_up_once_and_falls_to_zero_across_the_job():
    factors = [rate_factor(step / 100, 1 / 100, 0.06) for step in range(101)]
    assert factors[:6] == pytest.approx([n / 6 for n in range(1, 7)])
    assert factors[6:] == pytest.approx(np.linspace(1, 0, 95))
