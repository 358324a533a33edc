"""The unit quaternions, as the complex matrices [[a, -b̄], [b, ā]]."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gbias.groups._group import Family
from gbias.groups.lie._base import LieGroup
from gbias.groups.lie._elements import matrix_of
from gbias.groups.lie._quadrature import GridShape
from gbias.groups.lie._rotations import Spatial
from gbias.groups.lie._wigner_matrices import spinor_matrices

if TYPE_CHECKING:
    import torch


class SU2(Spatial):
    """The grid's azimuths are (α + γ)/2 and (α - γ)/2, in which half-integer spins have whole frequencies."""

    _symbol, _size, _spin_per_degree = "SU(2)", 2, 0.5

    @property
    def _dtype(self) -> torch.dtype:
        import torch

        return torch.complex128

    def grid(self) -> torch.Tensor:
        import torch

        return _spinors(*torch.broadcast_tensors(*self._grid_angles()))

    @cached_property
    def _families(self) -> list[Family]:
        return [Family(degree + 1, np.array([(-1) ** degree])) for degree in range(self.max_degree + 1)]

    def _labels(self) -> list[str]:
        return [f"j={Fraction(degree, 2)}" for degree in range(self.max_degree + 1)]

    def _matrices(self, irrep: int, elements: torch.Tensor) -> list[torch.Tensor]:
        return spinor_matrices(irrep, elements)

    def _from_angles(self, *angles: torch.Tensor) -> torch.Tensor:
        alpha, beta, gamma = angles
        return _spinors((alpha + gamma) / 2, beta, (alpha - gamma) / 2)

    def _from_uniform(
        self, first: torch.Tensor, second: torch.Tensor, third: torch.Tensor, coin: torch.Tensor
    ) -> torch.Tensor:
        return _spinors(math.tau * first, (1 - 2 * second).acos(), math.tau * third)


def _spinors(half_sum: torch.Tensor, beta: torch.Tensor, half_difference: torch.Tensor) -> torch.Tensor:
    a, b = (beta / 2).cos() * (-1j * half_sum).exp(), (beta / 2).sin() * (1j * half_difference).exp()
    return matrix_of([a, -b.conj()], [b, a.conj()])


def su2(max_degree: int, *, grid_shape: GridShape = None, quadrature: str = "equiangular") -> LieGroup:
    """The double cover of SO(3).

    Args:
        max_degree: Twice the highest spin.
        grid_shape: The numbers of the angles (α + γ)/2, β and (α − γ)/2.
        quadrature: As for `so3`.

    Returns:
        The group, with the irreps "j=0", "j=1/2", ... That of degree n has spin n/2 and dimension n + 1. Rows
        run from m = j down to −j, so "j=1/2" is the element itself.

    Examples:
        >>> from gbias import groups
        >>> [(irrep.label, irrep.dim, irrep.indicator) for irrep in groups.su2(2).irreps]
        [('j=0', 1, 1), ('j=1/2', 2, -1), ('j=1', 3, 1)]
    """
    return SU2(max_degree, grid_shape, quadrature)
