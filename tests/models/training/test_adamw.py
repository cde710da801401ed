import pytest
import torch

from fedicd.models.training.adamw import AdamW


@pytest.mark.parametrize("scaled", [False, True])
def test_it_moves_weights_exactly_as_pytorchs_class_does(scaled):
    def train(make):
        torch.manual_seed(0)
        often, seldom, never = weights = [torch.nn.Parameter(torch.randn(5, 3)) for _ in range(3)]
        optimiser = make(
            [
                {"params": [often, never], "lr": 0.1, "weight_decay": 0.1},
                {"params": [seldom], "lr": 0.01, "weight_decay": 0.0},
                {"params": [], "lr": 1.0, "weight_decay": 0.0},
            ]
        )
        scaler = torch.amp.GradScaler("cpu", 2.0**10, enabled=scaled)
        for step in range(6):
            optimiser.zero_grad()
            loss = often.square().sum() + (seldom.sin().sum() if step % 2 else 0)
            overflows = scaled and step == 3
            scaler.scale(loss * torch.inf if overflows else loss).backward()
            scaler.unscale_(optimiser)
            scaler.step(optimiser)
            scaler.update()
        return [
            (w.tolist(), {k: t.tolist() for k, t in optimiser.state[w].items()}) for w in weights
        ]

    assert train(AdamW) == train(lambda groups: torch.optim.AdamW(groups, fused=True))
