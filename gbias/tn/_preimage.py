"""The least change of an input that gives mean-pooled layers chosen features: x + W⁺(z − Wx)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gbias.tn._activations import inverse_of
from gbias.tn._layer import Layer
from gbias.tn._node import Node
from gbias.tn._patches import cut, join


def with_features(layers: Sequence[Layer], x: Tensor, target: Tensor) -> Tensor:
    """An input for which these layers, whose activations have inverses, return `target`."""
    if not layers:
        return target
    first, patches = layers[0], cut(x, layers[0].patch)
    wanted = with_features(layers[1:], first(x), target).flatten(2).mT
    changed = []
    for (node, own), (_, features) in zip(first._shares(patches), first._shares(wanted), strict=True):
        inverse: Any = inverse_of(node.activation)
        changed.append(_with_pooled(node, own, inverse(features.flatten(0, 1))))
    return join(torch.cat(changed, dim=1), x.shape[2:])


def stabilised(layer: Layer, x: Tensor) -> Tensor:
    """The input whose pooled values are η of x's. A stable η then gives the same features for both."""
    changed = [
        _with_pooled(node, own, node(own.flatten(0, 1))) for node, own in layer._shares(cut(x, layer.patch))
    ]
    return join(torch.cat(changed, dim=1), x.shape[2:])


def check_full_rank(layers: Sequence[Layer]) -> None:
    for layer in layers:
        for node in layer.nodes:
            _right_inverse(node)


def _with_pooled(node: Node, patches: Tensor, pooled: Tensor) -> Tensor:
    change = (pooled - node._pooled(patches.flatten(0, 1))) @ _right_inverse(node).T
    return patches + change.reshape(patches.shape)


def _right_inverse(node: Node) -> Tensor:
    templates = node.templates.detach().double()
    averaged = node._averaged(templates)
    rank = int(torch.linalg.matrix_rank(averaged, atol=1e-12 * float(templates.norm()), rtol=1e-7))
    if rank < len(templates):
        raise ValueError(
            f"The {len(templates)} templates under {node._mover.action.name} have rank {rank} once averaged, "
            "so not every value of their features comes from an input. Use fewer, independent ones."
        )
    return torch.linalg.pinv(averaged)
