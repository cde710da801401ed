"""Jobs that train the encoder, continue a model, or travel in pieces."""

import errno
import shutil
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedicd import Coder, InputError
from fedicd.models.bundle import Bundle, read_bundle_files
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.transformer import Transformer
from fedicd.models.memory import DeviceMemoryError
from fedicd.models.training.pretraining import Pretraining
from fedicd.protocol.replies import Masked
from fedicd.protocol.tasks import NextPiece, Parcel
from fedicd.server.aggregator import SiteRefusal
from tests.scenes import read_rows, write_rows

pytestmark = pytest.mark.slow

PRETRAIN = {
    "stage": "pretrain",
    "name": "clinical",
    "encoder": "tiny",
    "tune": "full",
    "learning_rate": 5e-3,
}
LINEAR = {"head": "linear", "encoder": "tiny"}


def again(federation, **settings):
    shutil.rmtree(federation.result)
    federation.restart()
    return federation.run(**settings)


def test_pretraining_lowers_the_pooled_loss_and_a_later_job_names_its_result(scene, encoder):
    federation = scene()
    metrics = federation.run(**PRETRAIN, rounds=2, local_epochs=4, batch_size=8)
    assert [(r["round"], r["stage"]) for r in metrics["rounds"]] == [
        (n, "pretrain") for n in range(3)
    ]
    losses = [entry["validation"]["loss"] for entry in metrics["rounds"]]
    assert losses[2] < 0.85 * losses[0]
    result = EncoderFiles(federation.result / "encoder").digest
    assert {federation.site_state(site).encoders.open("clinical").digest for site in "abc"} == {
        result
    }
    own = (
        federation.site_state("a").encoders.open("clinical").folder.parent / "report.html"
    ).read_text()
    assert "The validation loss went from" in own
    again(federation, head="linear", encoder="clinical")
    assert EncoderFiles(federation.result / "model/encoder").digest == result != encoder.digest


def test_pretraining_never_trains_on_a_patient_whom_any_dataset_holds_out(tmp_path, scene, notes):
    rows = [{"id": n, "patient": f"p{n}", "text": f"paciente {n}"} for n in range(100)]
    # With no floor, so that the numbers by which the notes are known stay in them.
    uncoded = write_rows(tmp_path / "uncoded", rows)
    federation = scene(notes=dict.fromkeys("abc", uncoded), policy="open-data")
    splitter = federation.site_state("a").splitter()
    expected = {
        row["text"] for row in rows if splitter.place(f"patient:{row['patient']}") == "train"
    }
    held_out = next(row for row in rows if row["text"] in expected)
    coded = write_rows(tmp_path / "coded", [held_out | {"codes": [], "split": "test"}])
    for site in "abc":
        config = federation.site_state(site).config_file
        config.write_text(config.read_text().replace("datasets:", f"datasets:\n  coded: {coded}"))
    trained_on, collate = set(), Pretraining.collate

    def record(self, items, random, split="train"):
        if split == "train":
            trained_on.update(
                self.transformer.tokenizer.decode(self._chunks[split][i].tolist()) for i in items
            )
        return collate(self, items, random, split)

    with mock.patch.object(Pretraining, "collate", record):
        federation.run(**PRETRAIN)
    tokenizer = Transformer(
        federation.scratch_sites.encoders["tiny"], mock.Mock(device="cpu")
    ).tokenizer
    spelt = {
        tokenizer.decode(tokenizer(text, add_special_tokens=False).input_ids)
        for text in expected - {held_out["text"]}
    }
    assert trained_on == spelt
    assert len(spelt) == len(expected) - 1


@pytest.mark.parametrize(
    ("old", "new", "settings", "rule"),
    [
        ("[pretrain, ", "[", PRETRAIN, "stages"),
        (" head,", "", {"stage": "pipeline", "encoder": "tiny"}, "stages"),
        ("[lora, full]", "[lora]", LINEAR | {"tune": "full"}, "tune"),
        ("", "", PRETRAIN | {"name": "tiny"}, "name_taken"),
    ],
)
def test_a_site_refuses_before_any_stage_begins(scene, old, new, settings, rule):
    federation = scene()
    policy = federation.site_state("b").policy_file
    policy.write_text(policy.read_text().replace(old, new))
    federation.restart()
    with pytest.raises(SiteRefusal) as caught:
        federation.run(**settings)
    assert (caught.value.rules["b"], len(federation.sent)) == (rule, 3)


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        ("save_file", OSError(errno.ENOSPC, "No space left on device"), "disk is full"),
        ("Pretraining.summed_loss", DeviceMemoryError(), "ran out of memory"),
    ],
)
def test_a_full_disk_or_device_is_named_and_leaves_earlier_results_whole(
    scene, target, error, message
):
    federation = scene()
    earlier = federation.run(**PRETRAIN)["encoder"]["digest"]
    with (
        mock.patch(f"fedicd.models.training.pretraining.{target}", side_effect=error),
        pytest.raises(SiteRefusal, match=message),
    ):
        again(federation, **PRETRAIN, seed=1)
    (kept,) = (federation.site_state("a").results / "clinical").iterdir()
    assert EncoderFiles(kept / "encoder").digest == earlier


def test_a_server_with_another_copy_of_the_encoder_stops_before_training(tmp_path, scene, encoder):
    federation = scene()
    link = federation.scratch_sites.server_state / "encoders/tiny"
    link.unlink()
    encoder.copy_to(link)
    (link / "config.json").write_text((link / "config.json").read_text() + " ")
    with pytest.raises(InputError, match="fedicd encoder import"):
        federation.run(**PRETRAIN)
    assert len(federation.sent) == 3


@pytest.mark.parametrize(
    ("head", "tune"), [("attention", "none"), ("attention", "lora"), ("linear", "full")]
)
def test_the_bundle_of_a_tuned_model_scores_as_the_sites_did(scene, head, tune):
    federation = scene()
    metrics = federation.run(
        head=head, tune=tune, encoder="tiny", rounds=2, labels={"level": "letter"}
    )
    first, last = (entry["validation"]["loss"] for entry in metrics["rounds"])
    assert last < first
    scores = Coder.load(federation.result).evaluate(federation.split("test"))
    assert metrics["test"].items() <= scores.items()


def test_init_from_keeps_the_weights_of_codes_that_stay(tmp_path, scene, notes):
    federation = scene()
    federation.run(**LINEAR, local_epochs=3)
    files = read_bundle_files(federation.result / "model")
    before = Bundle.from_files(files, "")

    def recoded(site):
        rows = read_rows(notes[site])
        return write_rows(
            tmp_path / site,
            [r | {"codes": ["A00.9" if c == "I10" else c for c in r["codes"]]} for r in rows],
        )

    federation = scene(notes={site: recoded(site) for site in "abc"})
    federation.run(**LINEAR, init_from="coder", model_files=files, learning_rate=1e-9)
    after = Bundle.from_files(read_bundle_files(federation.result / "model"), "")
    old, new = (
        dict(zip(b.labels.supported, b.tensors["weight"], strict=True)) for b in (before, after)
    )
    assert old.keys() ^ new.keys() == {"I10", "A00.9"}
    assert np.abs(new["A00.9"]).max() < 1e-6
    assert all(
        np.allclose(old[code], new[code], atol=1e-6) and old[code].any()
        for code in old.keys() & new.keys()
    )

    with pytest.raises(SiteRefusal, match="`model`"):
        scene().run(head="attention", encoder="tiny", init_from="coder", model_files=files)


def test_pieces_and_turns_change_nothing_but_the_size_of_messages(scene, notes, monkeypatch):
    notes = notes | {"d": notes["a"]}
    whole = scene(notes=notes)
    whole.run(**PRETRAIN, rounds=2)
    for module in ("secagg.masks", "protocol.wire", "server.aggregator"):
        monkeypatch.setattr(f"fedicd.{module}.CHUNK_BYTES", 2048)
    pieced, at_once = scene(notes=notes), []
    send = pieced.send
    pieced.send = lambda task, sites, *seconds: (
        at_once.append((sum(a.nbytes for a in task["arrays"]), len(sites))),
        send(task, sites, *seconds),
    )[1]
    pieced.run(**PRETRAIN, rounds=2)

    assert {Parcel, NextPiece} <= {type(task) for _, task in pieced.sent}
    assert (
        max(sum(a.nbytes for a in m.arrays) for _, m in pieced.sent + pieced.received) == 15 * 2048
    )
    assert max(sites for size, sites in at_once if size > 2048) == 3
    assert len(pieced.replies(Masked)) > len(whole.replies(Masked))
    one, other = (load_file(f.result / "encoder/model.safetensors") for f in (whole, pieced))
    assert all(np.array_equal(one[name], other[name]) for name in one)
