"""The rotations of the plane, without and with its reflections. Their grids are cyclic and dihedral groups."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gbias.common import Constant
from gbias.groups._group import Family
from gbias.groups._limits import MAX_PLANAR_DEGREE
from gbias.groups.lie._base import LieGroup
from gbias.groups.lie._elements import determinants, planar_turn
from gbias.groups.lie._quadrature import GridShape, azimuth_counts, azimuths, read_grid

if TYPE_CHECKING:
    import torch


class Circle(LieGroup):
    _size = 2

    def __init__(self, max_degree: int, grid_shape: GridShape) -> None:
        super().__init__(max_degree, MAX_PLANAR_DEGREE)
        self._shape = read_grid(grid_shape, [azimuth_counts(self.max_degree)], self.name, self._has_reflections)

    @property
    def _angle_count(self) -> int:
        return 1

    @cached_property
    def _weights(self) -> Constant:
        return Constant(np.array([1 / math.prod(self.grid_shape)]))

    def _from_angles(self, *angles: torch.Tensor) -> torch.Tensor:
        return planar_turn(*angles)

    def _grid_turns(self) -> torch.Tensor:
        import torch

        return planar_turn(torch.from_numpy(azimuths(self.grid_shape[-1])))


class SO2(Circle):
    _symbol = "SO(2)"

    def grid(self) -> torch.Tensor:
        return self._grid_turns()

    @cached_property
    def _frequencies(self) -> list[int]:
        return [*range(self.max_degree + 1), *range(-self.max_degree, 0)]

    @cached_property
    def _families(self) -> list[Family]:
        return [Family(1, (np.array(self._frequencies) == 0).astype(np.int64))]

    def _labels(self) -> list[str]:
        return [f"k={k}" for k in self._frequencies]

    def _matrices(self, irrep: int, elements: torch.Tensor) -> list[torch.Tensor]:
        return [(-1j * self._frequencies[irrep] * _angles(elements)).exp()[:, None, None]]

    def _from_uniform(
        self, first: torch.Tensor, second: torch.Tensor, third: torch.Tensor, coin: torch.Tensor
    ) -> torch.Tensor:
        return planar_turn(math.tau * first)


class O2(Circle):
    _symbol, _has_reflections = "O(2)", True

    def grid(self) -> torch.Tensor:
        import torch

        turns = self._grid_turns()
        return torch.stack([turns, _flipped(turns, turns.new_tensor(-1))])

    @cached_property
    def _families(self) -> list[Family]:
        counts = {1: 2, 2: self.max_degree}
        return [Family(dim, np.ones(count, dtype=np.int64)) for dim, count in counts.items() if count]

    def _labels(self) -> list[str]:
        return ["A1", "A2", *(f"E{k + 1}" for k in range(self.max_degree))]

    def _matrices(self, irrep: int, elements: torch.Tensor) -> list[torch.Tensor]:
        signs = determinants(elements).sign()
        if irrep < 2:
            return [signs[:, None, None] ** irrep]
        return [_flipped(planar_turn((irrep - 1) * _angles(elements)), signs)]

    def _from_uniform(
        self, first: torch.Tensor, second: torch.Tensor, third: torch.Tensor, coin: torch.Tensor
    ) -> torch.Tensor:
        import torch

        return _flipped(planar_turn(math.tau * first), torch.ones_like(coin).copysign(coin - 0.5))


def _angles(elements: torch.Tensor) -> torch.Tensor:
    import torch

    return torch.atan2(elements[:, 1, 0], elements[:, 0, 0])


def _flipped(turns: torch.Tensor, signs: torch.Tensor) -> torch.Tensor:
    """turn · diag(1, sign)."""
    import torch

    return turns * torch.stack([torch.ones_like(signs), signs], dim=-1)[..., None, :]


def so2(max_degree: int, *, grid_shape: GridShape = None) -> LieGroup:
    """The rotations of the plane.

    Args:
        max_degree: The highest frequency |k|.
        grid_shape: The number of equally spaced angles, at least 2 `max_degree` + 1. The default is one more.

    Returns:
        The group, whose `irreps[k]` is θ ↦ exp(-ikθ).

    Examples:
        >>> from gbias import groups
        >>> [irrep.label for irrep in groups.so2(2).irreps]
        ['k=0', 'k=1', 'k=2', 'k=-2', 'k=-1']
    """
    return SO2(max_degree, grid_shape)


def o2(max_degree: int, *, grid_shape: GridShape = None) -> LieGroup:
    """The rotations and reflections of the plane.

    Args:
        max_degree: The highest frequency.
        grid_shape: (2, angles), with as many angles as for `so2`.

    Returns:
        The group, whose grid and labels are those of `dihedral`.

    Examples:
        >>> from gbias import groups
        >>> groups.o2(2).grid_shape, [irrep.label for irrep in groups.o2(2).irreps]
        ((2, 6), ['A1', 'A2', 'E1', 'E2'])
    """
    return O2(max_degree, grid_shape)
