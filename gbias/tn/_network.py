"""Layers over nested supports."""

import math
from collections.abc import Callable
from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from gbias.common import ArrayLike, truth_value
from gbias.groups import SampledGroup
from gbias.models import Declared
from gbias.spaces import Grid, Space
from gbias.tn._fit import check_shapes, input_grid, misfit, why_not_linear
from gbias.tn._layer import Layer
from gbias.tn._patches import Seed, Shape, times
from gbias.tn._tiled import Tiled
from gbias.tn._transformations import Transformation


class Network(Declared):
    """Layers on nested patches, from (batch, channels, *grid) to (batch, features).

    Args:
        *layers: Each a `Layer`, from the input up.
        check: Whether to refuse a layer whose group does not come from a transformation of the input (Property
            3.4). Without that the network is not invariant to it.

    Attributes:
        support: The shape of the part of x that one last node sees.
        depth: The number of layers.
        in_channels: The number of input channels.
        out_channels: The number of templates in the last layer.

    Examples:
        >>> import torch
        >>> from gbias import spaces, tn
        >>> C4 = spaces.image("C4")
        >>> network = tn.Network(tn.Layer(C4, 7, 16), tn.Layer(C4, 4, 32, in_channels=16))
        >>> network(torch.zeros(5, 28, 28)).shape, network.order == 4**17
        (torch.Size([5, 32]), True)
    """

    def __init__(self, *layers: Any, check: bool = True) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], list | tuple | nn.ModuleList):
            layers = tuple(layers[0])
        if not layers or not all(isinstance(layer, Layer) for layer in layers):
            raise TypeError(
                f"A network takes one or more tn.Layer, received {[type(layer).__name__ for layer in layers]}. "
                "Put other modules after it, as in nn.Sequential(network, head)."
            )
        check_shapes(layers)
        grid, self._misfit = input_grid(layers), misfit(layers)
        if truth_value(check, "check") and self._misfit:
            raise ValueError(
                f"{self._misfit} Use a smaller group there or a larger one below, or pass check=False to build "
                "it without that invariance."
            )
        self.layers: Any = nn.ModuleList(layers)
        self.depth, self._grid = len(layers), grid
        self.support = self._cell(0, self.depth)
        self.in_channels, self.out_channels = layers[0].in_channels, layers[-1].out_channels
        self._moves_patches = [
            [why_not_linear(layers[:level], node) is None for node in layer.nodes]
            for level, layer in enumerate(layers)
        ]
        self._space, *self._feature_spaces = [self._space_at(level) for level in range(self.depth + 1)]
        for layer, space in zip(layers, self._feature_spaces, strict=True):
            layer._features.append(space)

    def forward(self, x: ArrayLike) -> Float[Tensor, "batch features"]:
        """The last layer's features of `x`, flattened."""
        return self._features(self._read(x), self.depth).flatten(1)

    @property
    def group(self) -> SampledGroup | None:  # type: ignore[override]
        """The one that `analyze` uses: the highest layer's that moves the input linearly, if there is one."""
        return None if (top := self._top()) < 0 else self.layers[top].group

    @property
    def order(self) -> float:
        """The number of elements in the wreath product of the layers' groups, on the smallest input."""
        order: float = 1
        for level, layer in enumerate(self.layers):
            patches = math.prod(self._grid or self.support) // math.prod(self._cell(0, level + 1))
            for node, moves_patches in zip(layer.nodes, self._moves_patches[level], strict=True):
                if moves_patches and math.isinf(node.group.order):
                    return math.inf
                order *= node.group.order ** (patches // len(layer.nodes)) if moves_patches else 1
        return order

    def random_transformation(
        self, kind: str = "linear", *, seed: Seed = None
    ) -> Callable[[ArrayLike], Tensor]:
        """A function h with network(h(x)) = network(x), which treats every sample alike.

        Args:
            kind: "linear" is an element of the wreath product, and works for any network. The others are not
                linear, and follow the templates as they are when h is called. "pointwise" needs one-hot
                templates in layer 1, with max pooling over permutations, a ReLU and no bias. "lifted" needs
                mean pooling, a stable activation, and group-averaged templates of full rank. "conjugate" needs
                the same with a leaky activation, below a group that mixes or negates features.
            seed: Fixes the draw.
        """
        if self._misfit:
            raise ValueError(f"{self._misfit} So the network is not invariant to that group.")
        return Transformation(self, kind, seed)

    def _read(self, x: ArrayLike) -> Float[Tensor, "batch channels *grid"]:
        return self.layers[0].nodes[0]._read(x, self._grid, self.support)

    def _features(self, x: Tensor, levels: int) -> Tensor:
        """After this many layers."""
        for layer in list(self.layers)[:levels]:
            x = layer(x)
        return x

    def _cell(self, start: int, stop: int) -> Shape:
        """What one output of the layers start..stop-1 sees of their input."""
        cell = (1,) * len(self.layers[0].patch)
        for layer in list(self.layers)[start:stop]:
            cell = times(cell, layer.patch)
        return cell

    def _top(self) -> int:
        """The highest layer with one node whose group acts linearly on the network's input, or -1."""
        shared = [top for top, moves in enumerate(self._moves_patches) if moves == [True]]
        return max(shared, key=lambda top: (self.layers[top].nodes[0].group.order > 1, top), default=-1)

    def _space_at(self, level: int) -> Space | None:
        """The highest group that acts linearly on the network's input, as it acts on the input of a layer."""
        top = self._top()
        if top < level:
            return None
        node, below = self.layers[top].nodes[0], [layer.nodes[0] for layer in list(self.layers)[level:top]]
        is_turned = isinstance(node.space, Grid) and not node.space.translations
        has_fibre = any(len(each._mover.action.shape) > len(each.patch) for each in (node, *below))
        return Tiled(node, self._cell(level, top), node.space if is_turned and not has_fibre else None)

    def _input_space(self) -> Space | None:
        return self._space

    def _layer_spaces(self) -> list[tuple[nn.Module, Space | None]]:
        return list(zip(self.layers, self._feature_spaces, strict=True))
