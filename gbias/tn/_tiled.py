"""A node's group acting on a whole input: alike on every support, and moving whole cells of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from gbias.common import Constant
from gbias.spaces import Action, Blocks, Element, Space, read_shape, wrong_shape
from gbias.tn._patches import Shape, cut, describe, join, times

if TYPE_CHECKING:
    from gbias.tn._node import Node


class Tiled(Space):
    """`geometric` acts on a single support as the group does on the patch, and turns the cells too."""

    def __init__(self, node: Node, cell: Shape, geometric: Space | None = None) -> None:
        self._inner, self._patch, self._cell, self._geometric = node._mover.action, node.patch, cell, geometric
        self._support, self.name = times(node.patch, cell), self._inner.name
        self._own = node.space
        self._actions: dict[Shape, Action] = {}

    def plain(self, shape: tuple[int, ...]) -> Space:
        """The ordinary space that acts in the same way on this shape, if there is one."""
        grid = shape[-len(self._patch) :]
        if grid == self._patch == self._support:
            return self._own
        return self._geometric if grid == self._support and self._geometric is not None else self

    def _following(self, shape: tuple[int, ...], is_from_grid: bool) -> Space:
        """A turn of the whole input turns the whole grid of features, however many supports that holds."""
        return self._geometric if is_from_grid and self._geometric is not None else self.plain(shape)

    def bind(self, shape: Sequence[int]) -> Action:
        shape = read_shape(shape)
        grid = shape[1:][-len(self._patch) :]
        if len(grid) < len(self._patch) or any(n % s for n, s in zip(grid, self._support, strict=True)):
            raise wrong_shape(self, tuple(f"a multiple of {length}" for length in self._support), shape)
        if (plain := self.plain(shape)) is not self:
            return plain._bind(shape, narrow=True)
        return self._actions.setdefault(grid, OnTiles(self._inner, self._patch, self._cell, grid))


class OnTiles(Action):
    def __init__(self, inner: Action, patch: Shape, cell: Shape, grid: Shape) -> None:
        self._inner, self._patch, self._cell, self._grid = inner, patch, cell, grid
        self.group, self.shape = inner.group, (*inner.shape[: -len(patch)], *grid)
        support = times(patch, cell)
        self.name = inner.name if support == patch else f"{inner.name} of {describe(cell)} cells"
        if support != grid:
            self.name += f", alike on each {describe(support)} patch"
        self.notes, self._round_off = inner.notes, inner._round_off
        self._is_band_limited, self._band_name = inner._is_band_limited, inner._band_name
        self._has_shortcut = inner._has_shortcut
        if inner._weights is not None:
            tiles = [size // length for size, length in zip(grid, patch, strict=True)]
            self._weights = Constant(np.tile(np.broadcast_to(inner._weights.array, patch), tiles))

    def _split(self, x: Tensor) -> list[Blocks]:
        return self._inner._split(self._cut(x).reshape(len(x), -1, *self._inner.shape))

    def _act(self, element: Element, x: Tensor) -> Tensor:
        return self._on_patches(partial(self._inner.act, element), x)

    def _from_gradient(self, gradient: Tensor) -> Tensor:
        return self._on_patches(self._inner._from_gradient, gradient)

    def _isotropic(self, noise: Tensor) -> Tensor:
        return self._on_patches(self._inner._isotropic, noise)

    def _cut(self, x: Tensor) -> Tensor:
        return cut(x.reshape(len(x), -1, *self._grid), self._patch, self._cell)

    def _on_patches(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        patches = self._cut(x)
        changed = function(patches.reshape(len(x), -1, *self._inner.shape)).reshape(patches.shape)
        return join(changed, self._grid, self._cell).reshape(x.shape)
