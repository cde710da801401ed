"""The thesis's heads, the hierarchy around any head, and class weights."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from fedicd import Coder, InputError
from fedicd.corpus.notes import Note
from fedicd.corpus.reading import read_notes
from fedicd.dp.guarantee import UNBOUNDED
from fedicd.evaluation.ranking import Decision, Ranking
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.labels import LabelSet
from fedicd.models.hardware import Hardware
from fedicd.models.heads.hierarchy import GIVEN_PARENT
from fedicd.models.model import Model
from fedicd.models.training.class_weights import class_weights, weighted_loss
from fedicd.models.training.coding import Coding
from fedicd.models.training.loop import train_round
from fedicd.settings import Settings
from tests.scenes import small_terms

HEADS = ["mention", "attention", "linear", "mlp", "bigru"]
# I10 is also a category, and A00.9 is listed but under the floor.
PATIENTS = {"E11.9": 20, "E11.65": 5, "E78.5": 9, "I10": 80, "J45.909": 6}
LISTED = sorted([*PATIENTS, "A00.9"])
CPU = Hardware.choose("cpu")


def quiet(*_):
    pass


@pytest.fixture(scope="module")
def own(notes):
    return list(read_notes(notes["a"]))[:8]


@pytest.fixture
def build(encoder, own, state_cache):
    def make(patients=PATIENTS, level="full", read=own, closed=True, **options):
        settings = Settings(**{"rounds": 1, "labels": {"level": level}} | options)
        listed = LISTED if patients is PATIENTS else sorted(patients)
        labels = LabelSet(level, listed, patients, 5, closed)
        catalogue = Catalogue(small_terms(), {})
        coding = Coding(Model(settings, labels, catalogue, encoder, CPU, state_cache))
        coding.read(read, quiet)
        coding.start(None)
        return coding

    return make


def scrambled(coding):
    """Away from the start, so that children and parents disagree."""
    generator = torch.Generator().manual_seed(0)
    for parameter in coding.model.head.parameters():
        parameter.detach().add_(0.3 * torch.randn(parameter.shape, generator=generator))
    return coding.model


def scores(head, example):
    with torch.no_grad():
        logits = head([example])[0].double()
    codes = [head.codes[n] for n in example.candidates]
    return dict(zip(codes, logits.sigmoid().tolist(), strict=True))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(("hierarchy", "mask"), [("hard", min), ("fuzzy", np.prod)])
def test_a_score_is_masked_by_those_of_its_category_and_letter(build, own, head, hierarchy, mask):
    model = scrambled(build(head=head, hierarchy=hierarchy, closed=False))
    joint, lowered = model.head.joint, 0
    for note in own:
        raw = scores(joint, joint.example(note.text))
        for code, score in scores(model.head, model.head.example(note.text)).items():
            line = [raw[code], raw[f"{code[:3]}.-"], raw[f"{code[0]}.-"]]
            if hierarchy == "fuzzy":
                line[:2] = expit(logit(line[:2]) + GIVEN_PARENT)
            assert score == pytest.approx(mask(line), rel=1e-4)
            lowered += score < 0.99 * line[0]
    assert lowered


@pytest.mark.parametrize("head", HEADS)
def test_with_hard_masking_no_code_is_suggested_without_its_parent(build, own, head):
    model = scrambled(build(head=head, hierarchy="hard"))
    for text in ["", *(note.text for note in own)]:
        example = model.head.example(text)
        codes = [model.head.codes[position] for position in example.candidates]
        ranking, order = Ranking.of(codes, model.logits(example), model.system)
        lines = model.ancestors(example, order.tolist())
        rows = zip(ranking.codes, ranking.probabilities, lines, strict=True)
        for code, score, (category, letter) in rows:
            assert (category.code, letter.code) == (code[:3], code[0])
            # So it holds at every threshold.
            assert score <= category.score <= letter.score


def test_a_category_has_only_a_letter_above_it_and_a_flat_head_shows_none(build):
    for hierarchy, expected in [("hard", [["E"], ["I"]]), ("none", [[], []])]:
        model = build({"E11": 5, "I10": 5}, "category", head="linear", hierarchy=hierarchy).model
        lines = model.ancestors(model.head.example("tos"), [0, 1])
        assert [[above.code for above in line] for line in lines] == expected


def test_only_the_ancestors_of_supported_codes_have_weights_and_any_code_under_them_counts(build):
    head = build(head="linear", hierarchy="hard").model.head
    above = ["E.-", "E11.-", "E78.-", "I.-", "I10.-", "J.-", "J45.-"]
    assert head.joint.codes == [*sorted(PATIENTS), *above]
    assert len(head.joint.weight) == len(head.joint.codes)
    targets = head.targets(head.example("tos"), frozenset({"I10", "E11.21", "A00.9"}))
    assert set(np.array(head.joint.codes)[targets]) == {"I10", "I10.-", "I.-", "E11.-", "E.-"}


def test_the_mention_heads_levels_have_no_weights_for_single_ancestors(build):
    few, many = (
        build({"I10": 5}, closed=closed, hierarchy="hard").model.head for closed in (True, False)
    )
    assert len(many.codes) > 100 * len(few.codes)
    assert [p.shape for p in few.parameters()] == [p.shape for p in many.parameters()]


def test_a_child_learns_under_hard_masking_while_its_parent_scores_lower(build):
    coding = build({"I10": 5}, head="linear", hierarchy="hard")
    bias = coding.model.head.joint.bias
    bias.detach().copy_(torch.tensor([1.0, -5, -5]))
    coding.summed_loss(coding.collate(np.arange(4), None)[0], np.random.RandomState(0)).backward()
    assert bias.grad.all()


@pytest.mark.parametrize(
    "options", [{"hierarchy": "hard"}, {"hierarchy": "fuzzy"}, {"class_weights": True}]
)
def test_scores_settle_at_the_codes_frequencies_when_the_text_says_nothing(build, options):
    codes = [("E11.9",)] * 2 + [("E11.65",), ("E78.5",)] + [("I10",)] * 4
    blank = [Note(id=str(n), text="", codes=own) for n, own in enumerate(codes)]
    coding = build(read=blank, head="linear", local_epochs=250, learning_rate=0.4, **options)
    train_round(coding, coding.model.settings, 1, quiet)
    head = coding.model.head
    expected = {"E11.9": 1 / 4, "E11.65": 1 / 8, "E78.5": 1 / 8, "I10": 1 / 2, "J45.909": 0}
    assert scores(head, head.example("")) == pytest.approx(expected, abs=0.02)


def test_class_weights_grow_as_a_code_gets_rarer_up_to_a_bound():
    labels = LabelSet("full", LISTED, PATIENTS, 5, True)
    assert class_weights(labels, ["I10", "E11.9", "E11.65", "A00.9"]).tolist() == [1, 2, 4, 4]
    skewed = LabelSet("full", LISTED, {"I10": 10**6, "E11.9": 5}, 5, True)
    assert class_weights(skewed, ["E11.9"]).tolist() == [10]
    loss = weighted_loss(torch.zeros(2), torch.tensor([1.0, 0]), torch.tensor([4.0, 4]))
    assert float(loss) == pytest.approx(-4 * np.log(4 / 5) - np.log(1 / 5))


@pytest.mark.parametrize("hierarchy", ["none", "hard"])
def test_class_weights_give_a_rare_codes_note_more_gradient(build, hierarchy):
    note, gradients = Note(id="1", text="", codes=("E11.65", "I10")), []
    for weighted in (False, True):
        coding = build(read=[note], head="linear", hierarchy=hierarchy, class_weights=weighted)
        coding.summed_loss(coding.collate([0], None)[0], np.random.RandomState(0)).backward()
        head = getattr(coding.model.head, "joint", coding.model.head)
        gradients.append(dict(zip(head.codes, head.bias.grad.tolist(), strict=True)))
    ratios = {code: gradients[1][code] / gradients[0][code] for code in gradients[0]}
    assert ratios["E11.65"] > 3
    assert all(ratios[code] == 1 for code in ratios if code == "I10" or code.endswith(".-"))


@pytest.mark.parametrize("head", ["mlp", "bigru"])
def test_the_seed_alone_fixes_the_start(build, head):
    def start(seed, of_torch):
        torch.manual_seed(of_torch)
        return torch.cat([p.flatten() for p in build(head=head, seed=seed).parameters().values()])

    assert torch.equal(start(0, of_torch=1), start(0, of_torch=2))
    assert not torch.equal(start(0, of_torch=1), start(1, of_torch=1))


@pytest.mark.parametrize("head", HEADS)
def test_a_notes_scores_do_not_depend_on_its_batch(build, own, head):
    head = scrambled(build(head=head, hierarchy="fuzzy", closed=False)).head
    batch = [head.example(text) for text in ("tos", own[0].text, "", own[1].text)]
    with torch.no_grad():
        for example, logits in zip(batch, head(batch), strict=True):
            assert torch.allclose(logits, head([example])[0], rtol=1e-4, atol=1e-4)
    assert head.evidence(batch[2], [0, 1]) == [[], []]


def test_the_two_directions_equal_torchs_own_bidirectional_gru(build):
    head = build(head="bigru", hidden_size=5).model.head
    reference = torch.nn.GRU(32, 5, bidirectional=True)
    backward = {f"{name}_reverse": t for name, t in head.backward.state_dict().items()}
    reference.load_state_dict(head.onward.state_dict() | backward)
    notes = [torch.randn(length, 32) for length in (3, 9)]
    for note, outputs in zip(notes, head._outputs(notes), strict=True):
        assert torch.allclose(outputs, reference(note)[0], atol=1e-5)


@pytest.mark.parametrize("head", ["mention", "attention", "mlp", "bigru"])
def test_continuing_keeps_the_scores_of_codes_that_stay(build, own, head):
    earlier = scrambled(build(head=head, hierarchy="fuzzy"))
    bundle = earlier.to_bundle(Decision(0.5), UNBOUNDED)
    changed = PATIENTS if head == "mention" else {"A00.9": 5, "E11.9": 20, "I10": 80}
    later = build(changed, head=head, hierarchy="fuzzy", seed=1)
    later.start(bundle)
    before, after = (scores(h, h.example(own[0].text)) for h in (earlier.head, later.model.head))
    for code in ("E11.9", "I10"):
        assert after[code] == pytest.approx(before[code], rel=1e-3)
    with pytest.raises(InputError, match="hierarchy=fuzzy"):
        bundle.require_continuable(Settings(head=head))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"hierarchy": "hard", "class_weights": True},
        {"head": "attention", "hierarchy": "fuzzy", "encoder": "tiny", "tune": "lora"},
    ],
)
def test_a_job_lowers_the_loss_and_its_bundle_scores_as_the_sites_did(scene, few_notes, options):
    federation = scene(notes=few_notes)
    metrics = federation.run(**options, rounds=2, max_tokens=40)
    first, last = (entry["validation"]["loss"] for entry in metrics["rounds"])
    assert last < first
    assert (
        metrics["test"].items()
        <= Coder.load(federation.result).evaluate(federation.split("test")).items()
    )
    card = (federation.result / "model/README.md").read_text()
    assert f"`{options['hierarchy']}` masking" in card
