"""Static word vectors: their files, their import, and jobs that use them as the encoder."""

import gzip

import numpy as np
import pytest
import torch

from fedicd import Coder, InputError
from fedicd.corpus.notes import Note
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.encoders.files import EncoderFiles
from fedicd.models.encoders.store import account_folder
from fedicd.models.encoders.vector_import import write_word_vectors
from fedicd.models.encoders.word_vectors import PIECE
from fedicd.models.hardware import Hardware
from fedicd.models.model import Model
from fedicd.models.training.coding import Coding
from fedicd.models.training.loop import train_round
from fedicd.server.aggregator import SiteRefusal
from fedicd.settings import Settings
from tests import scenes
from tests.scenes import fedicd, succeed

GLOVE = "tos 3 4\nriñón 0 2\nhigado -1 0\n".encode()
BINARY = b"3 2\n" + b"".join(
    word + b" " + np.array(numbers, "<f4").tobytes() + b"\n"
    for word, *numbers in map(bytes.split, GLOVE.splitlines())
)


@pytest.fixture
def imported(tmp_path):
    folders = (tmp_path / f"import-{number}" for number in range(100))

    def make(files, **options):
        (folder := next(folders)).mkdir()
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        return write_word_vectors([tmp_path / name for name in files], folder, **options)

    return make


def directions(encoder_files, text, **options):
    found = Encoder(encoder_files, chunk_tokens=128, **options).states(text)
    vectors = found.states / encoder_files.width**0.5
    return {
        text[start:end]: pytest.approx(vector.tolist(), abs=2e-3)
        for (start, end), vector in zip(found.spans, vectors, strict=True)
    }


def random_vectors(words, width=24):
    random = np.random.RandomState(0)
    return "".join(f"{w} {' '.join(map(str, random.randn(width)))}\n" for w in words).encode()


def test_every_format_gives_the_same_encoder(imported):
    files = {
        "glove.txt": GLOVE,
        "fasttext.vec": b"3 2\n" + GLOVE.replace(b"\n", b" \n"),
        "windows.txt": b"\xef\xbb\xbf" + GLOVE.replace(b"\n", b"\r\n") + b"\r\n",
        "odd words.txt": GLOVE + b". . . 1 1\n</s> 1 1\ntos 9 9\n",
        "fasttext.vec.gz": gzip.compress(b"3 2\n" + GLOVE),
        "word2vec.bin": BINARY,
        "word2vec.bin.gz": gzip.compress(BINARY),
    }
    assert len({imported({name: content}).digest for name, content in files.items()}) == 1
    assert imported({"a": GLOVE}).digest != imported({"a": GLOVE.replace(b"tos", b"tez")}).digest


def test_words_are_found_without_case_or_accents_and_unknown_ones_are_skipped(imported):
    encoder_files, text = imported({"a": GLOVE}), "TOS seca, rin\u0303o\u0301n e Hígado"
    expected = {"TOS": [0.6, 0.8], "rin\u0303o\u0301n": [0, 1], "Hígado": [-1, 0]}
    assert (
        directions(encoder_files, text) == expected == directions(encoder_files, text, cleans=True)
    )
    assert directions(encoder_files, text, max_tokens=3).keys() == {"TOS"}
    assert directions(encoder_files, "nada") == {}
    assert directions(imported({"a": GLOVE}, max_words=1), text).keys() == {"TOS"}


def test_files_count_equally_when_concatenated_or_averaged(imported):
    files, half = {"a": b"tos 10 0\nasma 0 5\n", "b": b"gota 2 0\ntos 0 0.1\n"}, 0.5**0.5
    joined = {"tos": [half, 0, 0, half], "asma": [0, 1, 0, 0], "gota": [0, 0, 1, 0]}
    averaged = {"tos": [half, half], "asma": [0, 1], "gota": [1, 0]}
    assert directions(imported(files), "tos asma gota") == joined
    assert directions(imported(files, average=True), "tos asma gota") == averaged
    with pytest.raises(InputError, match=r"a has 2, .*c has 3\. Concatenate"):
        imported({"a": GLOVE, "c": b"tos 1 2 3\n"}, average=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", b"", "holds no word vectors"),
        ("a", b"</s> 1 2\n", "no single words"),
        ("a", GLOVE + b"asma 1\n", "line 4: .* width 2"),
        ("a", GLOVE + 11 * b"asma 1 2 3\n", "word 14: .* one width"),
        ("a", b"3 2\ntos 1,5 2\n", "line 2: .* width 2"),
        ("a", GLOVE + b"asma nan 1\n", "line 4: .* NaN"),
        ("a", GLOVE + b"asma 1e99 1\n", "line 4: .* infinity"),
        ("a", 11 * "días 1 2\n".encode("latin-1"), "word 11: .* not UTF-8"),
        ("a", b"4 2\n" + GLOVE, "has 3 words, and its first line says 4"),
        ("a.gz", gzip.compress(GLOVE, mtime=0)[:-9], "incomplete gzip"),
        ("a.bin", BINARY[:-3], "word 3: .* ends here"),
        ("a.bin", b"\xba\x16\x4f\x2f\x0c\0\0\0", r"give its \.vec file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_at_its_line(imported, name, content, message):
    with pytest.raises(InputError, match=message):
        imported({name: content})


def test_a_vocabulary_that_does_not_fit_its_vectors_is_refused(imported):
    folder = imported({"a": GLOVE}).folder
    (folder / "vocab.txt").write_text("tos\n")
    with pytest.raises(InputError, match="Import them again"):
        Encoder(EncoderFiles(folder), chunk_tokens=128).load()


def test_the_command_writes_a_folder_that_imports_as_the_files_do(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (file := tmp_path / "a.vec").write_bytes(GLOVE)
    command = ["encoder", "import", "--vectors", file, "--vectors", file]
    succeed(*command, "--combine=average", "--out", tmp_path / "plain")
    assert not account_folder().exists()
    succeed("encoder", "import", tmp_path / "plain")
    succeed(*command, "--combine=average", "--name=plain")
    assert EncoderFiles(account_folder() / "plain").width == 2
    for arguments, message in [
        ([*command, "--name=plain"], "different encoder"),
        (command, "--name"),
        ([*command, "bert"], "either"),
        (command[:2], "either"),
        ([*command[:2], "bert", "--max-words=5"], "for --vectors"),
        ([*command, "--name=x", "--out", tmp_path / "x"], "Drop one"),
        ([*command, "--out", tmp_path / "plain"], "already exists"),
        ([*command, "--vectors=absent", "--name=x"], "No such file"),
    ]:
        ended = fedicd(*arguments)
        assert (ended.status, message in ended.err) == (2, True), ended.err
    assert [path.name for path in account_folder().iterdir()] == ["plain"]


def model_over(encoder_files, **options):
    labels = LabelSet("full", ["I10", "J45.909"], {"I10": 5, "J45.909": 5}, 5, True)
    catalogue = Catalogue(scenes.small_terms(), {})
    return Model(Settings(**options), labels, catalogue, encoder_files, Hardware.choose("cpu"))


@pytest.mark.parametrize(
    ("head", "seed"),
    [pytest.param("mention", seed, marks=pytest.mark.long) for seed in (1, 2)]
    + [(head, 0) for head in ("mention", "attention", "linear", "mlp", "bigru")],
)
def test_each_head_learns_the_word_behind_a_code_and_shows_it(imported, head, seed):
    """The vectors know no word of the catalogue's titles."""
    signs, fillers = {"I10": "hta", "J45.909": "pitos"}, [f"w{n}" for n in range(12)]
    encoder_files = imported({"a": random_vectors([*signs.values(), *fillers])})
    random, notes = np.random.RandomState(0), []
    for number in range(128):
        codes = tuple(code for code in signs if random.rand() < 0.5)
        words = random.permutation([*random.choice(fillers, 4), *map(signs.get, codes)])
        notes.append(Note(id=str(number), text=" ".join(words), codes=codes))
    model = model_over(
        encoder_files, head=head, hierarchy="hard", rounds=1, local_epochs=14, seed=seed
    )
    coding = Coding(model)
    coding.read(notes, lambda *_: None)
    coding.start(None)
    train_round(coding, model.settings, 1, lambda *_: None)
    for code, sign in signs.items():
        text = f"w1 w5 {sign} w7 w2"
        example = model.head.example(text)
        logits = model.logits(example)
        assert [model.head.codes[n] for n in example.candidates[logits > 0]] == [code]
        with torch.no_grad():
            assert model.head.evidence(example, [logits.argmax()]) == [[(6, 6 + len(sign))]]


@pytest.mark.slow
def test_a_job_over_vectors_predicts_from_its_bundle_alone(tmp_path, imported, few_notes):
    texts = [row["text"].lower() for row in scenes.read_rows(few_notes["a"])]
    vectors = imported({"a": random_vectors(sorted(set(PIECE.findall(" ".join(texts)))))})
    with scenes.small_catalogue():
        federation = scenes.Scene(tmp_path / "scene", few_notes, vectors)
        federation.run(encoder="tiny", head="bigru", preflight=True)
        assert federation.metrics["preflight"]["ready"]
        federation = scenes.Scene(tmp_path / "training", few_notes, vectors)
        metrics = federation.run(encoder="tiny", head="bigru", hidden_size=8)
    vectors.folder.rename(tmp_path / "gone")
    scores = Coder.load(federation.result).evaluate(federation.split("test"))
    assert metrics["test"].items() <= scores.items()


@pytest.mark.parametrize(
    "settings", [{"tune": "lora"}, {"stage": "pretrain", "tune": "full"}, {"stage": "pipeline"}]
)
def test_vectors_cannot_be_tuned_or_pretrained(tmp_path, imported, notes, settings):
    vectors = imported({"a": GLOVE})
    with pytest.raises(SiteRefusal, match="cannot be tuned or pretrained"):
        scenes.Scene(tmp_path / "scene", notes, vectors).run(encoder="tiny", **settings)
    with pytest.raises(InputError, match="cannot be tuned or pretrained"):
        model_over(vectors, tune="full")
