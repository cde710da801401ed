import torch

from fedicd.models.heads.mention.layers import Layers


def test_the_rankers_own_backward_pass_gives_autograds_gradients():
    random = torch.Generator().manual_seed(0)
    shapes = [(50, 20), (50,), (8, 21), (8,), (8,), (21,)]
    fixed, *trained = (torch.randn(shape, generator=random) for shape in shapes)
    last, weight, bias, output, direct = (tensor.requires_grad_() for tensor in trained)
    inputs = torch.cat([fixed, last[:, None]], dim=1)
    plain = torch.relu(inputs @ weight.T + bias) @ output + inputs @ direct
    own = Layers.apply(inputs.detach(), *trained)
    torch.testing.assert_close(own, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(logits.sigmoid().sum(), trained) for logits in (own, plain))
    )
