"""Transformations of the input that a network ignores: g₁ ∘ η ∘ g₂ ∘ ... ∘ η ∘ g_L, in its exact forms."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gbias.common import ArrayLike, full_precision, one_of
from gbias.tn._fit import why_not_invertible
from gbias.tn._layer import Layer
from gbias.tn._node import Node
from gbias.tn._patches import Seed, Shape, cut, generator_of, join, noise
from gbias.tn._permutation import permutes
from gbias.tn._pooling import Max
from gbias.tn._preimage import check_full_rank, stabilised, with_features

if TYPE_CHECKING:
    from gbias.tn._network import Network

KINDS = ("linear", "pointwise", "lifted", "conjugate")


class Transformation:
    """Draws its elements anew in each call, from one seed, so that it serves inputs of any size."""

    _holds_modules = True

    def __init__(self, network: Network, kind: str, seed: Seed) -> None:
        self._network, self._layers, self._kind = network, list(network.layers), one_of(kind, KINDS, "kind")
        self._nonlinear_levels()
        self._seed = int(torch.randint(2**62, (), generator=generator_of(seed), device="cpu"))

    def __repr__(self) -> str:
        return f"a {self._kind} transformation of a {len(self._layers)}-layer network's input"

    def __call__(self, x: ArrayLike) -> Tensor:
        given, generator = self._network._read(x), generator_of(self._seed)
        moved, levels = given.double(), self._nonlinear_levels()  # Training may have changed the templates.
        with (
            full_precision(given.device),
            torch.set_grad_enabled(given.requires_grad and torch.is_grad_enabled()),
        ):
            for level in reversed(range(len(self._layers))):
                if level in levels:
                    moved = self._nonlinear_step(moved, level, generator)
                cell, wanted = self._network._cell(0, level), self._network._moves_patches[level]
                moved = _move_patches(moved, self._layers[level], cell, wanted, generator)
        return moved.to(given.dtype).reshape(getattr(x, "shape", given.shape))

    def _nonlinear_step(self, x: Tensor, level: int, generator: torch.Generator | None) -> Tensor:
        if self._kind == "pointwise":
            return x.relu()
        lower, layer, features = self._layers[:level], self._layers[level], self._network._features(x, level)
        if self._kind == "lifted":
            return with_features(lower, x, stabilised(layer, features))
        wanted = [not moves for moves in self._network._moves_patches[level]]
        return with_features(
            lower, x, _move_patches(features, layer, (1,) * len(layer.patch), wanted, generator)
        )

    def _nonlinear_levels(self) -> list[int]:
        """The layers at which a non-linear step is taken."""
        layers, below_top = self._layers, list(range(max(len(self._layers) - 1, 1)))
        if self._kind == "linear":
            return []
        if self._kind == "pointwise":
            levels = below_top if all(map(_commutes_with_relu, layers[0].nodes)) else []
            needs = "one-hot templates in layer 1, with max pooling over permutations, a ReLU and no bias"
        elif self._kind == "lifted":
            reached = [level for level in below_top if not why_not_invertible(layers[:level])]
            levels = [level for level in reached if all(map(_is_liftable, layers[level].nodes))]
            needs = "a layer with mean pooling and a stable activation such as ReLU, with only leaky ones below"
        else:
            levels = [level for level, moves in enumerate(self._network._moves_patches) if not all(moves)]
            needs = "a group that mixes or negates the features of leaky, mean-pooled layers below it"
        if not levels:
            raise ValueError(f'A {self._kind} transformation needs {needs}. Any network has kind="linear".')
        if self._kind != "pointwise":
            check_full_rank(layers[: levels[-1] + (self._kind == "lifted")])
        return levels


def _move_patches(
    x: Tensor, layer: Layer, cell: Shape, wanted: list[bool], generator: torch.Generator | None
) -> Tensor:
    """An element of its own for each patch of the wanted nodes."""
    moved = []
    for (node, patches), is_wanted in zip(layer._shares(cut(x, layer.patch, cell)), wanted, strict=True):
        mover = node._mover
        for patch, element in zip(patches.unbind(1), mover.draw(patches.shape[1], generator), strict=True):
            moved.append(mover(element, patch) + (patch - mover.in_band(patch)) if is_wanted else patch)
    return join(torch.stack(moved, dim=1), x.shape[2:], cell)


def _commutes_with_relu(node: Node) -> bool:
    rows = node.templates.flatten(1)
    is_one_hot = bool((rows >= 0).all() and ((rows != 0).sum(1) == 1).all())
    is_plain = type(node.activation) is nn.ReLU and (node.bias is None or not node.bias.any())
    return is_one_hot and is_plain and node.pooling == Max() and permutes(node._mover)


def _is_liftable(node: Node) -> bool:
    """Mean pooling, and an activation that is stable without being the identity."""
    scales = torch.logspace(-2, 3, 64, dtype=torch.float64, device="cpu")[:, None]
    z = (scales * noise(64, len(node.templates), generator=generator_of(0))).to(node.templates.device)
    if node.pooling._power != 1 or any(True for _ in getattr(node.activation, "parameters", tuple)()):
        return False
    once = node.activation(z.clone())
    return not torch.equal(once, z) and torch.allclose(node.activation(once.clone()), once, 1e-13, 0)
