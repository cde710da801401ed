import numpy as np
import pytest
import torch

from fedicd.models.heads.mention.layers import Layers
from fedicd.models.heads.mention.ranking import HIDDEN


@pytest.mark.parametrize("width", [65, 127, 129, 139])
def test_the_compiled_layers_give_autograds_logits_and_gradients(width):
    random = torch.Generator().manual_seed(0)
    shapes = [(50, width), (50,), (HIDDEN, width), (HIDDEN,), (HIDDEN,), (width,)]
    features, *trained = (torch.randn(shape, generator=random) / 4 for shape in shapes)
    features = (features * (torch.rand(features.shape, generator=random) < 0.4)).half()
    features[0], features[1] = 0, 1
    last, weight, bias, output, direct = (tensor.requires_grad_() for tensor in trained)
    inputs = torch.cat([features[:, :-1].float(), last[:, None]], dim=1)
    plain = torch.relu(inputs @ weight.T + bias) @ output + inputs @ direct
    own = Layers.apply(features.numpy(), *trained)
    torch.testing.assert_close(own, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(logits.sigmoid().sum(), trained) for logits in (own, plain))
    )


def test_a_ranker_that_has_diverged_shows_it():
    weights = [torch.zeros(shape) for shape in [1, (HIDDEN, 70), HIDDEN, HIDDEN, 70]]
    weights[1][5, 3] = torch.nan
    assert Layers.apply(np.ones((1, 70), np.float16), *weights).isnan().all()
