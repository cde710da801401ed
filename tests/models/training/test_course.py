"""However small the cache, a frozen encoder reads a note once for a model."""

from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest
import torch

from fedicd.corpus.reading import read_notes
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.encoders.cache import StateCache
from fedicd.models.encoders.encoder import Encoder
from fedicd.models.hardware import Hardware
from fedicd.models.training.assembly import Assembly
from fedicd.settings import Settings
from tests.scenes import small_terms

KINDS = {
    "mention": {},
    "mention, hard": {"hierarchy": "hard"},
    "attention": {"head": "attention"},
    "bigru": {"head": "bigru", "hidden_size": 8},
    "linear": {"head": "linear"},
    "mlp": {"head": "mlp", "hidden_size": 8},
}


def quiet(*_):
    pass


@pytest.fixture(scope="module")
def own(notes):
    return list({note.text: note for note in read_notes(notes["a"])}.values())[:30]


@pytest.fixture
def train(encoder, own, tmp_path_factory):
    def run(kind, cache_bytes, *, private=False):
        """The objective, the cache, and how often each note was encoded."""
        settings = Settings(rounds=2, **KINDS[kind])
        patients = Counter(code for note in own for code in note.codes)
        labels = LabelSet("full", sorted(patients), patients, 1, closed=True, head_version=2)
        labels = replace(labels, patients={}, private=True) if private else labels
        cache = StateCache(tmp_path_factory.mktemp("cache"), cache_bytes)
        assembly = Assembly(encoder, Hardware.choose("cpu"), cache)
        coding = assembly.coding(settings, labels, Catalogue(small_terms(), {}))
        placed = [("train" if n < 24 else "validation", note) for n, note in enumerate(own)]
        with mock.patch.object(Encoder, "encode", autospec=True, side_effect=Encoder.encode) as spy:
            for statistic in () if private else settings.statistics:
                coding.use(statistic.name, coding.count(statistic.name, own[:24], quiet))
            coding.load(placed, len(placed), cache.folder, quiet)
            coding.start(None)
            for number in (1, 2):
                coding.train(settings, number, quiet)
                coding.validation_counts(number, quiet)
        texts = Counter(text for call in spy.call_args_list for text in call.args[1])
        return coding, cache, [texts[note.text] for note in own]

    return run


def cached_bytes(cache):
    return sum(path.stat().st_size for path in cache.folder.rglob("*.states"))


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_small_cache_changes_neither_the_encodings_nor_the_model(train, kind, private):
    (cramped, cache, counts), (roomy, _, _) = (
        train(kind, limit, private=private) for limit in (2000, 10**8)
    )
    assert counts == [1] * 30
    assert cached_bytes(cache) <= 2000
    assert all(map(torch.equal, cramped.parameters().values(), roomy.parameters().values()))


def test_states_stay_out_of_memory_when_the_disk_is_full_too(train):
    with mock.patch("shutil.disk_usage", return_value=mock.Mock(free=10**9)):
        assert max(train("attention", 0)[2]) > 1


def test_a_head_that_only_pools_caches_no_states(train, encoder):
    assert cached_bytes(train("linear", 10**8)[1]) < 30 * (4 * encoder.width + 200)


def test_queries_that_do_not_train_need_no_states_and_give_the_same_scores(train, own):
    with mock.patch.object(Encoder, "keep", side_effect=AssertionError):
        coding, _, _ = train("mention", 0, private=True)
    head = coding.model.head
    examples = [head.example(note.text) for note in own[24:]]
    kept = torch.cat(head(examples))
    head.meaning.reads_words = True
    assert len(head.meaning.space.anchors)
    assert torch.allclose(kept, torch.cat(head(examples)), atol=1e-5)


def test_a_large_site_encodes_only_a_sample_for_the_ranker(train, own, monkeypatch):
    lessons, letters = "fedicd.models.heads.mention.lessons", sum(len(n.text) for n in own[:24])
    monkeypatch.setattr(f"{lessons}._ENOUGH_FOR_THE_RANKER", 4)
    monkeypatch.setattr(f"{lessons}._MOST_LETTERS_ENCODED", letters // 2 + 1)
    assert sorted(train("mention", 0)[2][:24]) == [0] * 12 + [1] * 12
