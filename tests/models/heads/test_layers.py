import numpy as np
import pytest
import torch

from fedicd.models.heads.mention.layers import Layers
from fedicd.models.heads.mention.ranking import HIDDEN


@pytest.mark.parametrize("has_headings", [False, True])
@pytest.mark.parametrize("width", [65, 126, 129, 139, 159])
def test_the_compiled_layers_give_autograds_logits_and_gradients(width, has_headings):
    random, sizes = torch.Generator().manual_seed(0), [1, 64, 0, 135]
    shapes = [(sum(sizes), width), (3,), (HIDDEN, width), (HIDDEN,), (HIDDEN,), (width,)]
    features, *trained = (torch.randn(shape, generator=random) / 4 for shape in shapes)
    features = (features * (torch.rand(features.shape, generator=random) < 0.4)).half()
    features[0], features[1], features[2, 0] = 0, 1, 2**-24
    headings, weight, bias, output, direct = (tensor.requires_grad_() for tensor in trained)
    last = features[:, -1].float()
    if has_headings:
        features[:, -1] = numbers = torch.arange(len(features)) % 4
        last = torch.nn.functional.pad(headings, (1, 0))[numbers]
    inputs = torch.cat([features[:, :-1].float(), last[:, None]], dim=1)
    plain = torch.relu(inputs @ weight.T + bias) @ output + inputs @ direct
    notes = [own.numpy() for own in features.split(sizes)]
    own = Layers.apply(notes, *trained[1:], headings if has_headings else None)
    torch.testing.assert_close(own, plain)
    used = trained if has_headings else trained[1:]
    torch.testing.assert_close(
        *(torch.autograd.grad(logits.sigmoid().sum(), used) for logits in (own, plain))
    )


def test_a_ranker_that_has_diverged_shows_it():
    weights = [torch.zeros(shape) for shape in [(HIDDEN, 70), HIDDEN, HIDDEN, 70]]
    weights[0][5, 3] = torch.nan
    assert Layers.apply([np.ones((1, 70), np.float16)], *weights, None).isnan().all()
