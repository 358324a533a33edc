"""Nodes side by side, on patches that do not overlap."""

import math
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from gbias.common import ArrayLike
from gbias.groups import SampledGroup
from gbias.models import Declared
from gbias.spaces import Space, SpaceLike
from gbias.tn._node import Node
from gbias.tn._patches import Seed, Shape, ShapeLike, cut, generator_of, times
from gbias.tn._tiled import Tiled


class Layer(Declared):
    """Nodes on the patches of a grid, from (batch, channels, *grid) to (batch, templates, *grid / patch).

    Args:
        space: How the group acts on a patch. One node serves every patch, unless this is a list, nested as the
            patches lie. Each patch then has its own group and templates.
        patch: As for `Node`.
        templates: As for `Node`.
        seed: As for `Node`.
        **options: The other arguments of `Node`.

    Attributes:
        depth: 1, for `analyze`.
        in_channels: The number of input channels.
        out_channels: The number of templates, and so of output channels.
        nodes: The one `Node`, or one for each patch. Their `templates` are the parameters.

    Examples:
        >>> import torch
        >>> from gbias import spaces, tn
        >>> tn.Layer(spaces.image("C4"), patch=7, templates=16)(torch.zeros(5, 1, 28, 28)).shape
        torch.Size([5, 16, 4, 4])
    """

    depth = 1

    def __init__(
        self,
        space: SpaceLike,
        patch: ShapeLike | None = None,
        templates: int | ArrayLike = 1,
        *,
        seed: Seed = None,
        **options: Any,
    ) -> None:
        super().__init__()
        spaces, counts = _listed(space)
        generator = generator_of(seed)
        nodes = [Node(each, patch, templates, seed=generator, **options) for each in spaces]
        self.nodes: Any = nn.ModuleList(nodes)
        self.patch: Shape = nodes[0].patch
        self.in_channels: int = nodes[0].in_channels
        self.out_channels = len(nodes[0].templates)
        if len({node.templates.shape for node in self.nodes}) > 1:
            raise ValueError("The spaces give the nodes different shapes. Pass patch= and in_channels=.")
        if counts and len(counts) != len(self.patch):
            raise ValueError(
                f"The patches have {len(self.patch)} axes, and the list of spaces has {len(counts)}. "
                "Nest it as the patches lie, such as [[a, b], [c, d]] on an image."
            )
        self._grid = times(counts, self.patch) if counts else None
        self._features: list[Space | None] = []  # How each network that holds this layer acts on its output.

    def forward(self, x: ArrayLike) -> Float[Tensor, "batch templates *counts"]:
        """Each template's feature on each patch of `x`."""
        x = self._read(x)
        patches = cut(x, self.patch)
        if len(self.nodes) == 1:
            features = self.nodes[0](patches.flatten(0, 1)).unflatten(0, patches.shape[:2])
        else:
            features = torch.stack([node(patches[:, place]) for place, node in enumerate(self.nodes)], dim=1)
        return features.mT.unflatten(2, self._counts(x))

    @property
    def group(self) -> SampledGroup | None:  # type: ignore[override]
        """That of the one node. None if there are several, which each have their own `group`."""
        return self.nodes[0].group if len(self.nodes) == 1 else None

    def _read(self, x: ArrayLike) -> Float[Tensor, "batch channels *grid"]:
        return self.nodes[0]._read(x, self._grid)

    def _counts(self, x: Tensor) -> Shape:
        return tuple(size // length for size, length in zip(x.shape[2:], self.patch, strict=True))

    def _shares(self, patches: Tensor) -> list[tuple[Node, Tensor]]:
        """Each node with its part of (batch, patches, ...), as (batch, its patches, ...)."""
        return list(zip(self.nodes, patches.chunk(len(self.nodes), dim=1), strict=True))

    def _input_space(self) -> Space | None:
        return Tiled(self.nodes[0], (1,) * len(self.patch)) if len(self.nodes) == 1 else None

    def _output_space(self) -> Space | None:
        return self._features[0] if len(self._features) == 1 else None


def _listed(space: SpaceLike) -> tuple[list[SpaceLike], Shape]:
    # Exact types, since e3nn's Irreps is a tuple.
    if type(space) not in (list, tuple, np.ndarray):
        return [space], ()
    parts = [_listed(part) for part in cast(list[SpaceLike], space)]
    if len({counts for _, counts in parts}) != 1 or not math.prod(parts[0][1]):
        raise ValueError("The list of spaces must have one for each patch, in rows of equal length.")
    return [each for spaces, _ in parts for each in spaces], (len(parts), *parts[0][1])
