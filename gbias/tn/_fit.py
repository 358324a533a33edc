"""Property 3.4: whether what a layer's group does to the features comes from a transformation of the input."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gbias.spaces import GridMover, fit, move_cells
from gbias.tn._activations import inverse_of
from gbias.tn._layer import Layer
from gbias.tn._node import Node
from gbias.tn._patches import describe, generator_of, noise, times
from gbias.tn._permutation import permutes


def check_shapes(layers: Sequence[Layer]) -> None:
    for number, (lower, upper) in enumerate(pairwise(layers), start=1):
        if lower.out_channels != upper.in_channels:
            raise ValueError(
                f"Layer {number} has {lower.out_channels} templates, and layer {number + 1} takes "
                f"{upper.in_channels} channels. Give it in_channels={lower.out_channels}."
            )
        if len(lower.patch) != len(upper.patch):
            raise ValueError(
                f"The patches of layers {number} and {number + 1} are {lower.patch} and {upper.patch}. "
                "Give them the same number of axes, with a length of 1 where a patch spans one node."
            )


def input_grid(layers: Sequence[Layer]) -> tuple[int, ...] | None:
    """The only size of input that the layers take, if any of them has a node for each patch."""
    support, grids = (1,) * len(layers[0].patch), set()
    for layer in layers:
        grids |= {times(layer._grid, support)} if layer._grid else set()
        support = times(support, layer.patch)
    if len(grids) > 1 or any(
        size % length for grid in grids for size, length in zip(grid, support, strict=True)
    ):
        needed = " and ".join(map(describe, sorted(grids)))
        raise ValueError(
            f"The supports are not nested: the lists of spaces need inputs of {needed}, "
            f"and the last layer sees {describe(support)} at a time. Change the lists or the patches."
        )
    return next(iter(grids), None)


def why_not_linear(lower: Sequence[Layer], node: Node) -> str | None:
    """None if the node's group moves whole supports of the layers below, and leaves their features intact."""
    mover = node._mover
    if not lower or mover.order == 1:
        return None
    if len(mover.action.shape) > len(node.patch) or not permutes(mover):
        return "it mixes or negates features, where it must only permute whole patches"
    for number, layer in enumerate(lower, start=1):
        if len(layer.nodes) > 1:
            return f"it permutes the patches of layer {number}, whose nodes do not share their templates"
        for symmetry in mover.symmetries if isinstance(mover, GridMover) else ():
            if not _absorbs(layer.nodes[0], symmetry):
                return (
                    f"it also rotates or mirrors each {describe(layer.patch)} patch of layer {number}, "
                    f"by the matrix {symmetry.tolist()} on its axes, and that layer pools only over "
                    f"{layer.nodes[0]._mover.action.name}"
                )
    return None


def why_not_invertible(lower: Sequence[Layer]) -> str | None:
    """None if every value of these layers' features comes from some input, given templates of full rank."""
    for number, layer in enumerate(lower, start=1):
        if any(node.pooling._power != 1 or inverse_of(node.activation) is None for node in layer.nodes):
            return f'layer {number} does not have pooling="mean" with activation="leaky"'
    return None


def misfit(layers: Sequence[Layer]) -> str | None:
    for level, layer in enumerate(layers):
        for node in layer.nodes:
            cause = why_not_linear(layers[:level], node)
            # A group of the grid means its turns and mirrors of the input, which no other map can stand in for.
            is_geometric = isinstance(node._mover, GridMover) and len(node._mover.action.shape) <= len(
                node.patch
            )
            if cause and (is_geometric or why_not_invertible(layers[:level])):
                return (
                    f"Layer {level + 1} does not fit those below it (Property 3.4). "
                    f"Its group is {node.group.name}, and {cause}."
                )
    return None


def _absorbs(node: Node, symmetry: np.ndarray) -> bool:
    """Whether the node, with any templates, ignores this turn or mirror of its patch."""
    mover = node._mover
    if isinstance(mover, GridMover) and symmetry.tolist() in mover.symmetries.tolist():
        return True
    grid = node.patch[-len(symmetry) :]
    if len(grid) < len(symmetry) or not fit(symmetry[None], grid)[0]:
        return False
    x, templates = noise(2, 3, *node.templates.shape[1:], generator=generator_of(0))
    turned = x.flatten(-len(grid))[..., move_cells(symmetry[None], grid)[0]].reshape(x.shape)
    before, after = (node.pooling._pool(node._orbit, each, templates) for each in (x, turned))
    return bool((after - before).abs().max() <= 1e-9 * before.abs().max())
