"""The rotations of space, without and with the inversion, in the real basis of escnn and lie_learn."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gbias.common import Constant
from gbias.groups._group import Family
from gbias.groups._limits import MAX_DEGREE
from gbias.groups.lie._base import LieGroup
from gbias.groups.lie._elements import determinants, matrix_of
from gbias.groups.lie._quadrature import (
    GridShape,
    azimuth_counts,
    azimuths,
    checked_rings,
    read_grid,
    read_quadrature,
    ring_counts,
)
from gbias.groups.lie._wigner_matrices import rotation_matrices

if TYPE_CHECKING:
    import torch


class Spatial(LieGroup):
    """A group whose grid is an azimuth, the polar angle β, and another azimuth."""

    _spin_per_degree: float = 1

    def __init__(self, max_degree: int, grid_shape: GridShape, quadrature: str) -> None:
        super().__init__(max_degree, MAX_DEGREE)
        self.quadrature = read_quadrature(quadrature)
        around = azimuth_counts(self.max_degree)
        down = ring_counts(self.quadrature, round(2 * self._spin_per_degree * self.max_degree))
        self._shape = read_grid(grid_shape, [around, down, around], self.name, self._has_reflections)
        self._rings = checked_rings(self.quadrature, self._shape[-2])

    @cached_property
    def _weights(self) -> Constant:
        return Constant(self._rings.weights[:, None] * self._rings.count / math.prod(self.grid_shape))

    def _grid_angles(self) -> tuple[torch.Tensor, ...]:
        import torch

        axes = azimuths(self.grid_shape[-3]), self._rings.angles, azimuths(self.grid_shape[-1])
        return tuple(map(torch.from_numpy, np.ix_(*axes)))


class SO3(Spatial):
    _symbol, _size = "SO(3)", 3

    def grid(self) -> torch.Tensor:
        return self.from_angles(*self._grid_angles())

    @cached_property
    def _families(self) -> list[Family]:
        parities = np.ones(1 + self._has_reflections, dtype=np.int64)
        return [Family(2 * degree + 1, parities) for degree in range(self.max_degree + 1)]

    def _labels(self) -> list[str]:
        return [f"l={degree}" for degree in range(self.max_degree + 1)]

    def _matrices(self, irrep: int, elements: torch.Tensor) -> list[torch.Tensor]:
        return rotation_matrices(irrep, elements)

    def _from_angles(self, *angles: torch.Tensor) -> torch.Tensor:
        import torch

        (ca, cb, cc), (sa, sb, sc) = map(torch.cos, angles), map(torch.sin, angles)
        return matrix_of(
            [ca * cb * cc - sa * sc, -ca * cb * sc - sa * cc, ca * sb],
            [sa * cb * cc + ca * sc, -sa * cb * sc + ca * cc, sa * sb],
            [-sb * cc, sb * sc, cb],
        )

    def _from_uniform(
        self, first: torch.Tensor, second: torch.Tensor, third: torch.Tensor, coin: torch.Tensor
    ) -> torch.Tensor:
        return self._from_angles(math.tau * first, (1 - 2 * second).acos(), math.tau * third)


class O3(SO3):
    _symbol, _has_reflections = "O(3)", True

    def grid(self) -> torch.Tensor:
        import torch

        rotations = super().grid()
        return torch.stack([rotations, -rotations])

    def _labels(self) -> list[str]:
        return [f"{degree}{parity}" for degree in range(self.max_degree + 1) for parity in "eo"]

    def _matrices(self, irrep: int, elements: torch.Tensor) -> list[torch.Tensor]:
        import torch

        degree, is_odd = divmod(irrep, 2)
        signs = determinants(elements.detach()).sign()[:, None, None]
        parts = rotation_matrices(degree, elements * signs)
        if is_odd:
            return list(map(torch.mul, parts, signs.split([len(part) for part in parts])))
        return parts

    def _from_uniform(
        self, first: torch.Tensor, second: torch.Tensor, third: torch.Tensor, coin: torch.Tensor
    ) -> torch.Tensor:
        import torch

        signs = torch.ones_like(coin).copysign(coin - 0.5)
        return super()._from_uniform(first, second, third, coin) * signs[:, None, None]


def so3(max_degree: int, *, grid_shape: GridShape = None, quadrature: str = "equiangular") -> LieGroup:
    """The rotations of space.

    Args:
        max_degree: The highest degree l.
        grid_shape: The numbers of the Euler angles in Z(α) Y(β) Z(γ). The default is lie_learn's grid, with 2
            `max_degree` + 2 of each.
        quadrature: Places the N polar angles β. "equiangular" is π(j + ½)/N, as in lie_learn and e3nn, and
            "clenshaw-curtis" is πj/(N − 1), with both poles. Each needs N ≥ 2 `max_degree` + 1, as the other
            two angles do. "gauss-legendre" needs only N ≥ `max_degree` + 1.

    Returns:
        The group, with the irreps "l=0", "l=1", ... of dimension 2l + 1. Their matrices are the real Wigner
        matrices of escnn and lie_learn, in which degree 1 acts on (y, z, x).

    Examples:
        >>> from gbias import groups
        >>> G = groups.so3(2)
        >>> G, G.grid_shape, [irrep.dim for irrep in G.irreps]
        (SO(3) up to degree 2, (6, 6, 6), [1, 3, 5])
    """
    return SO3(max_degree, grid_shape, quadrature)


def o3(max_degree: int, *, grid_shape: GridShape = None, quadrature: str = "equiangular") -> LieGroup:
    """The rotations and reflections of space.

    Args:
        max_degree: The highest degree l.
        grid_shape: That of `so3` after an axis of length 2, which holds the rotations R and then -R.
        quadrature: As for `so3`.

    Returns:
        The group, whose labels give the parity as in e3nn.

    Examples:
        >>> from gbias import groups
        >>> groups.o3(1).grid_shape, [irrep.label for irrep in groups.o3(1).irreps]
        ((2, 4, 4, 4), ['0e', '0o', '1e', '1o'])
    """
    return O3(max_degree, grid_shape, quadrature)
