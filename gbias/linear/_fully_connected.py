import functools

import torch
from torch import Tensor

from gbias.common import Device, whole_number
from gbias.linear._network import Network, Predictor, Signals, Weights
from gbias.linear._vectors import vectors_in
from gbias.spaces import SpaceLike


class FullyConnected(Network):
    """The paper's baseline with no symmetry. Its figures are taken under the group.

    On a band-limited group, or in another space, it takes the real coordinates of the blocks. Pooling takes the
    mean of each channel's units.

    Args:
        group: As for `GCNN`.
        depth: As for `GCNN`.
        width: The units in each hidden channel. The default is the group's order, or the number of those
            coordinates.
        channels: As for `GCNN`.
        in_channels: As for `GCNN`.
        classes: As for `GCNN`.
        outputs: As for `GCNN`.
        relu: As for `GCNN`.
        pooling: As for `GCNN`.
        init_scale: As for `GCNN`.
        seed: As for `GCNN`.
        dtype: As for `GCNN`.
        device: As for `GCNN`.

    Examples:
        >>> from gbias import linear
        >>> linear.FullyConnected("D4", width=16, classes=3).linearization().shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        group: SpaceLike,
        depth: int = 3,
        *,
        width: int | None = None,
        channels: int | None = None,
        in_channels: int = 1,
        classes: int = 2,
        outputs: int | None = None,
        relu: bool = False,
        pooling: bool = False,
        init_scale: float = 1.0,
        seed: int | None = None,
        dtype: torch.dtype | None = None,
        device: Device | None = None,
    ) -> None:
        super().__init__(vectors_in(group), depth, channels, in_channels, classes, outputs, relu, pooling)
        self.width = self._vectors.size if width is None else whole_number(width, "width")
        sizes = [self.in_channels * self._vectors.size, *[self.channels * self.width] * (self.depth - 1)]
        shapes = [
            *zip(sizes[1:], sizes, strict=False),
            (self._outputs, self.channels if pooling else sizes[-1]),
        ]
        self._draw_weights(shapes, init_scale, seed, dtype, device)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, width={self.width}"

    def _predictor(self, x: Signals) -> Predictor:
        if not self.relu:
            return lambda weights: self._evaluate(weights, x)
        if self.pooling:
            return lambda weights: self._pooled_outputs(weights[-1], self._hidden(weights, x))
        return lambda weights: self._hidden(weights, x).flatten(-2) @ weights[-1].mT

    def _hidden(self, weights: Weights, x: Signals) -> Tensor:
        for weight in weights[:-1]:
            x = (x.flatten(-2) @ weight.mT).unflatten(-1, (self.channels, self.width))
            x = x.relu() if self.relu else x
        return x

    def _linearize(self, weights: Weights) -> Tensor:
        return functools.reduce(torch.matmul, reversed(weights)).unflatten(-1, (self.in_channels, -1))
