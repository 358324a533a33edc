"""Each irrep's price, measured on a network whose layers are a black box.

A price says how much β in one irrep can be had from layers of length 1. The output is linear in each layer, so
the best value of a layer, given the others, is its gradient. Where the irreps do not interact, one sweep over
the layers finds the best weights for all of them at once. Further trials show whether that was so.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from gbias.fourier import Coordinates
from gbias.linear._algebra import map_singular_values
from gbias.linear._network import Network, flatten, unflatten
from gbias.linear._prices import Prices

PerBlock = Float[Tensor, " blocks"]

_TOLERANCE = 1e-4  # A framework's constants may have single precision in any model.
_UNREACHED = 1e-6


def read_prices(network: Network, layers: Sequence[Bool[Tensor, " weights"]]) -> Prices | str:
    """`layers` say which of the flattened weights each one holds. The text is why there are no prices."""
    if not layers:
        return "the output is not linear in each layer's weights"
    trial = _Trial(network, layers)
    (gains, is_exact), (again, is_exact_again) = trial.gains(), trial.gains()
    if not (is_exact and is_exact_again and again.allclose(gains, _TOLERANCE, 0) and trial.is_best(gains)):
        return "the cost of the weights is not a sum over irreps and singular values, as with narrow filters"
    fourier, depth = network._vectors.fourier, network.depth
    # In the paper's G-CNN, a hidden layer of length 1 multiplies by the inverse of its Plancherel weight.
    plancherel = fourier.plancherel.array[np.unique(fourier.owners(), return_index=True)[1]]
    return Prices(fourier, depth, gains.cpu().numpy() * plancherel ** (depth - 1))


class _Trial:
    def __init__(self, network: Network, layers: Sequence[Tensor]) -> None:
        self._network, self._layers, self._fourier = network, layers, network._vectors.fourier
        self._shapes = [weight.shape for weight in network.weights]
        self._owners = torch.from_numpy(self._fourier.owners()).to(layers[0].device)
        self._random = torch.Generator().manual_seed(0)
        # An irrep is in reach if random weights or the present ones give it more than round-off.
        draws = [flatten(network._double_weights()), *(self._start() for _ in range(3))]
        lengths = torch.stack([self._lengths(self._beta(weights)) for weights in draws])
        self._is_reached = (lengths > _UNREACHED * lengths.amax(dim=1, keepdim=True)).any(dim=0)

    def gains(self) -> tuple[PerBlock, bool]:
        """The most β along a random direction of rank 1 in each block, and whether β was just that."""
        direction = self._direction(lambda s: (s >= s[..., :1] * (1 - 1e-9)).to(s))
        # Irreps that shared weights could not each have a length of their own.
        lengths = (self._noise(len(self._is_reached)) / 4).exp() * self._is_reached
        weights, scales = self._start(), lengths
        for layer in [*self._layers] * 2:
            # The first pass gives each irrep's slope, and the second its length in this layer.
            for _ in range(2):
                weights = weights.where(~layer, self._slope(weights, direction * self._spread(scales)))
                beta = self._beta(weights)
                reached = self._sums(beta * direction).abs()
                slopes = (reached / scales).sqrt()
                scales = (lengths / slopes).nan_to_num(0, 0, 0)
        gains = (reached / lengths ** len(self._layers)).where(self._is_reached, 0)
        is_along = self._lengths(beta - direction * self._spread(reached)).max() <= _TOLERANCE * reached.max()
        has_lengths = all(
            weights[layer].norm().isclose(lengths.norm(), _TOLERANCE, 0) for layer in self._layers
        )
        return gains, bool(is_along and has_lengths and (gains[self._is_reached] > 0).all())

    def is_best(self, gains: PerBlock) -> bool:
        """Whether no mixture of directions is cheaper: layers of length 1 give at most 1 along these."""
        direction, depth = self._direction(torch.ones_like), len(self._layers)
        direction = direction * self._spread((1 / gains).where(self._is_reached, 0))
        weights = self._start()
        for layer in [*self._layers] * 3:
            slope = self._slope(weights, direction)
            weights = weights.where(~layer, slope / slope[layer].norm())
        # One layer pays for the Euclidean length instead.
        bound = (direction * self._spread(gains)).norm() if depth == 1 else 1
        return bool(slope[layer].norm() <= bound * (1 + _TOLERANCE))

    def _direction(self, values: Callable[[Tensor], Tensor]) -> Coordinates:
        """Random singular vectors, with these values in units that give one direction the length 1."""
        noise = self._noise(self._network._outputs, self._network.in_channels, self._fourier.size)
        return map_singular_values(self._fourier, noise, values) / self._fourier.plancherel.like(noise)

    def _start(self) -> Tensor:
        weights = self._noise(len(self._layers[0]))
        for layer in self._layers:
            weights[layer] /= weights[layer].norm()
        return weights

    def _beta(self, weights: Tensor) -> Coordinates:
        return self._network._vectors.to_fourier(self._network._linearize(unflatten(weights, self._shapes)))

    def _slope(self, weights: Tensor, direction: Coordinates) -> Tensor:
        """The gradient of ⟨direction, β⟩."""
        leaf, x = weights.detach().requires_grad_(), self._network._vectors.from_fourier(direction)
        return torch.autograd.grad(
            self._network._evaluate(unflatten(leaf, self._shapes), x).diagonal().sum(), leaf
        )[0]

    def _sums(self, coordinates: Coordinates) -> PerBlock:
        return coordinates.new_zeros(len(self._fourier.irreps)).index_add(
            0, self._owners, coordinates.sum(dim=(0, 1))
        )

    def _lengths(self, coordinates: Coordinates) -> PerBlock:
        return self._sums(coordinates.square()).sqrt()

    def _spread(self, values: PerBlock) -> Tensor:
        return values[self._owners]

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._random, dtype=torch.float64, device="cpu").to(
            self._owners.device
        )
