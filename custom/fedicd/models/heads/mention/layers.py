"""The ranker's two layers, with a backward pass that leaves out what no weight needs."""

from typing import Any

import torch

# Matrix products work on this many columns at a time, so the last of them rounds as it does in
# the product with all.
_LAST_COLUMNS = 16


class Layers(torch.autograd.Function):
    """Only the last input is trained: it is a heading's weight, and `last` is that column again.

    Autograd would find the gradient of every input, which is half of a step's work.
    """

    @staticmethod
    def forward(
        ctx: Any,
        inputs: torch.Tensor,
        last: torch.Tensor | None,
        weight: torch.Tensor,
        bias: torch.Tensor,
        output: torch.Tensor,
        direct: torch.Tensor,
    ) -> torch.Tensor:
        hidden = (inputs @ weight.T).add_(bias).relu_()
        ctx.save_for_backward(inputs, hidden, weight, output, direct)
        return hidden @ output + inputs @ direct

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (errors,), (inputs, hidden, weight, output, direct) = gradients, ctx.saved_tensors
        of_hidden, of_last = hidden.sign().mul_(errors[:, None]).mul_(output), None
        if ctx.needs_input_grad[1]:
            of_last = (of_hidden @ weight[:, -_LAST_COLUMNS:])[:, -1] + errors * direct[-1]
        of_weight, of_bias = of_hidden.T @ inputs, of_hidden.sum(dim=0)
        return None, of_last, of_weight, of_bias, hidden.T @ errors, inputs.T @ errors
