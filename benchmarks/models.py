"""An escnn and an e3nn model, their inputs, and the bare pass that `analyze` cannot do without."""

from typing import Any

import torch
from e3nn.nn.models.v2106.gate_points_networks import SimpleNetwork
from escnn import group, gspaces
from escnn import nn as enn
from torch import Tensor, nn

# Where scikit-learn is installed, escnn hands it a numpy.matrix, which it refuses.
group._numerical.randomized_svd = None


class Digits(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        gspace = gspaces.flipRot2dOnR2(4)
        self.scalar = before = gspace.type(gspace.trivial_repr)
        blocks = []
        for width in widths:
            after = gspace.type(*width * [gspace.regular_repr])
            blocks += [enn.R2Conv(before, after, 5, padding=2), enn.InnerBatchNorm(after), enn.ReLU(after)]
            blocks.append(enn.PointwiseAvgPool(before := after, 2))
        self.body, self.head = (
            enn.SequentialModule(*blocks, enn.GroupPooling(before)),
            nn.Linear(widths[-1], 10),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(self.scalar(x)).tensor.mean((2, 3)))


def potential(copies: int, layers: int) -> nn.Module:
    model = SimpleNetwork("4x0e", "0e", 2.5, 8.0, 12.0, mul=copies, layers=layers, lmax=2)
    for name, weight in model.named_parameters():
        if "alpha" in name:  # It starts at zero, and so do the forces.
            nn.init.normal_(weight)
    return model


def molecules(count: int) -> dict[str, Tensor]:
    batch = torch.arange(count).repeat_interleave(torch.arange(count) % 9 + 8)
    return {"pos": torch.randn(len(batch), 3), "x": torch.randn(len(batch), 4), "batch": batch}


def bare_gradient(model: nn.Module, inputs: Any) -> Tensor:
    """Of the only output, or of the winning logit less the runner-up."""
    x = (inputs["pos"] if isinstance(inputs, dict) else inputs).detach().requires_grad_()
    y = model(inputs | {"pos": x} if isinstance(inputs, dict) else x)
    return torch.autograd.grad((-y.topk(2).values.diff() if y.shape[1] > 1 else y).sum(), x)[0]
