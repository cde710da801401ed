"""Which words a shared model may learn from, and that the others leave no trace in it."""

from unittest import mock

import pytest
from safetensors.numpy import load_file

from benchmarks.leakage import names
from fedicd.models.heads.mention.phrases import find_phrases
from fedicd.models.shared_words import SharedWords, at_the_floor, whole_words
from fedicd.protocol.replies import Masked, WordCount
from fedicd.protocol.tasks import Contribute, Parcel
from fedicd.secagg import sparse
from fedicd.server.aggregator import SiteRefusal
from tests.protocol.test_refusals import changing
from tests.protocol.test_resume import assert_same_result, at, crash
from tests.scenes import READERS, read_rows, small_catalogue, write_rows

LETTERS = {"labels": {"level": "letter"}}


def planted(notes, folder, **words_by_site):
    """Each word is in that many patients' training notes."""
    folder.mkdir(exist_ok=True)
    files = {}
    for site, path in notes.items():
        more = [
            {"id": f"{place}-{n}", "patient": f"{place}-{n}", "text": f"Acude {word} por fiebre."}
            | {"codes": ["R50.9"], "split": "train"}
            for place, (word, patients) in enumerate(words_by_site.get(site, {}).items())
            for n in range(patients)
        ]
        files[site] = write_rows(folder / f"{site}.jsonl", read_rows(path) + more)
    return files


def is_counted(federation, word):
    key = find_phrases(READERS.read(f"de la {word}")).keys[0]
    return key in load_file(federation.result / "model/head.safetensors")["phrases.keys"]


def test_a_word_is_counted_only_if_the_catalogue_has_it_or_two_sites_do(scene, few_notes, tmp_path):
    files = planted(
        few_notes,
        tmp_path,
        a={"Zubizarreta": 9, "Xarelto": 5, "Urrutia": 5, "feocromocitoma": 5, "600123456": 5},
        b={"XARELTO": 5, "Urrutia": 4, "600123456": 5},
    )
    federation, opened, unpack = scene(notes=files), [], sparse.unpack
    with mock.patch.object(sparse, "unpack", lambda t: opened.append(unpack(t)) or opened[-1]):
        federation.run(synonyms={"R50.9": ["Zubizarreta"]}, titles={"R50.9": "Urrutia"}, **LETTERS)
    tried = ("Xarelto", "feocromocitoma", "Zubizarreta", "Urrutia", "600123456")
    assert [word for word in tried if is_counted(federation, word)] == list(tried[:2])

    # Not even as a hash, and not even to the other hospitals.
    failed = {find_phrases(READERS.read(f"de la {word}")).keys[0] for word in tried[2:]}
    assert not failed & {key for keys, _ in opened for key in keys}
    agreed = {s: m._stage.state.words for s, m in federation.members.items()}
    assert ["~xarelt" in agreed[site] for site in "abc"] == [True, True, False]
    assert federation.replies(WordCount)[0].count == len(
        frozenset().union(*(w.agreed for w in agreed.values()))
    )


def test_a_site_gets_one_list_in_each_pass_and_a_lost_one_is_made_up_for(
    scene, few_notes, tmp_path
):
    federation = scene(notes=planted(few_notes, tmp_path, a={"Xarelto": 5}, c={"Xarelto": 5}))
    at(federation, Parcel, "words", 2, lambda: "drop")
    federation.run(**LETTERS)
    assert is_counted(federation, "Xarelto")
    lists = [(to, task.arrays[0]) for to, task in federation.sent if isinstance(task, Parcel)][-9:]
    senders = {r.arrays[0].tobytes(): by for by, r in federation.received if r.arrays}
    assert [to + senders[sent.tobytes()] for to, sent in lists] == ["ab", "bc", "ca"] * 3


def test_a_list_that_the_server_sends_to_another_site_is_refused(scene, few_notes, tmp_path):
    federation = scene(notes=planted(few_notes, tmp_path, a={"Xarelto": 5}, c={"Xarelto": 5}))
    of_c = changing(Parcel, lambda _: {"arrays": federation.replies(Masked)[-1].arrays}, "a")
    federation.tamper = of_c
    with pytest.raises(SiteRefusal) as caught:
        federation.run(**LETTERS)
    assert caught.value.rules == {"a": "altered_sum"}


def test_a_name_that_is_made_of_plain_words_is_not_counted(scene, few_notes, tmp_path):
    files = planted(few_notes, tmp_path, a={"con Blanco Rojo": 9, "con sangre verde": 9})
    federation = scene(notes=files)
    federation.run(**LETTERS)
    keys = load_file(federation.result / "model/head.safetensors")["phrases.keys"]
    pairs = (find_phrases(READERS.read(text)).keys[2] for text in ("blanco rojo", "sangre verde"))
    assert [pair in keys for pair in pairs] == [False, True]
    assert all(word in SharedWords.of() for word in ("blanco", "rojo"))


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Lo ve la Dra. Blanco Rojo, por fiebre", "Lo ve la., por fiebre"),
        (
            "Fiebre. Blanco y rojo, con Parkinson y VIH",
            "Fiebre. Blanco y rojo, con Parkinson y VIH",
        ),
        ("Paciente: Blanco. Disnea. Fiebre", "Paciente:. Disnea. Fiebre"),
        (f"{'tos, ' * 9}la\nBlanco\nRojo", f"{'tos, ' * 9}la\n\nRojo"),
        ('Fiebre. Dña. Rojo y "Blanco", con tos', 'Fiebre. Dña. y "", con tos'),
        ("FIEBRE Y TOS CON SANGRE", "FIEBRE Y TOS CON SANGRE"),
    ],
)
def test_a_capital_in_mid_sentence_must_be_shared_too(text, kept):
    assert SharedWords.of(["ve", "lo"]).kept(text) == kept


def test_public_notes_have_no_such_rule(scene, few_notes, tmp_path):
    files = planted(few_notes, tmp_path, a={"Zubizarreta": 1})
    federation = scene(notes=files, policy="open-data")
    federation.run(**LETTERS)
    assert is_counted(federation, "Zubizarreta")


ENCODER = {"encoder": "tiny", "local_steps": 3, "batch_size": 8}


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        {"stage": "pretrain", "tune": "full"},
        {
            "head": "attention",
            "tune": "lora",
            "hierarchy": "fuzzy",
            "labels": {"level": "category"},
        },
        {"head": "linear", **LETTERS},
    ],
    ids=["pretraining", "a tuned encoder", "a frozen encoder"],
)
def test_with_another_name_in_the_notes_the_model_is_the_same(scene, few_notes, tmp_path, job):
    def trained_with(name):
        federation = scene(notes=planted(few_notes, tmp_path / name, a={name: 9}))
        # A resumed site takes its words from its own record.
        if name == "Ruiz":
            crash(federation, Contribute, "update", 1, **ENCODER, **job)
        federation.run(**ENCODER, **job)
        return federation

    one, other = trained_with("Zubizarreta"), trained_with("Ruiz")
    if "head" in job:
        assert_same_result(one, other)
    else:
        assert one.metrics["encoder"] == other.metrics["encoder"]


def test_the_mention_heads_encoder_never_reads_a_name_in_training(scene, few_notes, tmp_path):
    federation = scene(notes=planted(few_notes, tmp_path, a={"Zubizarreta": 9}))
    federation.run(**ENCODER, **LETTERS)
    texts = [n.codes.example.text for n in federation.members["a"]._stage.state.coding._training]
    assert texts.count("Acude por fiebre.") == 9
    assert not any("Zubizarreta" in text for text in texts)


def test_the_floor_counts_patients_and_no_long_number_reaches_it():
    notes = [("one", {"zubi", "xare"})] * 9 + [(who, {"xare", "a123", "b12x"}) for who in "pqr"]
    assert at_the_floor(notes, 3) == ["b12x", "xare"]


def test_a_word_that_is_left_out_leaves_no_gap():
    shared = SharedWords.of(whole_words("con Xarelto"))
    text = "Goikoetxea: XARELTO y fiebre de Zubizarreta, 600123456."
    assert shared.kept(text) == ": XARELTO y fiebre de,."


def test_a_number_or_a_date_in_groups_is_left_out_too():
    shared = SharedWords.of(["12", "03", "85", "34", "56", "38", "5"])
    assert shared.kept("fiebre 38,5 el 12/03/85 y 612 34 56 12.") == "fiebre 38,5 el y."


def test_a_job_that_began_without_shared_words_goes_on_with_the_catalogues(
    scene, few_notes, tmp_path
):
    federation = scene(notes=planted(few_notes, tmp_path, a={"Zubizarreta": 9}))
    job = {"head": "linear", **ENCODER, **LETTERS}
    with names.unprotected():
        crash(federation, Contribute, "update", 1, **job)
    federation.run(**job)
    texts = [n.codes.example.text for n in federation.members["a"]._stage.state.coding._training]
    assert texts.count("Acude por fiebre.") == 9


@pytest.mark.slow
def test_the_audit_finds_names_only_without_the_protection(tmp_path):
    quick = {"patients": (45, 40, 35), "settings": ["encoder=none", "rounds=2", "local_epochs=4"]}
    with small_catalogue():
        off, on = (
            list(names.measure(tmp_path / str(protected), protected=protected, **quick).values())
            for protected in (False, True)
        )
    assert (off[:2], on[:2]) == ([6, 12], [0, 0])
    assert off[2] > off[3][1]
    assert on[3][0] <= on[2] <= on[3][1]


@pytest.mark.slow
def test_without_the_protection_one_note_with_a_surname_changes_the_encoder(
    scene, few_notes, tmp_path
):
    def pretrained_with(name):
        federation = scene(notes=planted(few_notes, tmp_path / name, a={name: 1}))
        return federation.run(stage="pretrain", tune="full", encoder="tiny")["encoder"]

    assert pretrained_with("Zubizarreta") == pretrained_with("Ruiz")
    with names.unprotected():
        assert pretrained_with("Zubizarreta") != pretrained_with("Ruiz")
