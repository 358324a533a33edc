"""Wigner's D at any elements, through Euler angles.

Those angles have no derivative at the poles. An element near one is first turned a quarter about y, where they
are smooth, and its matrix is turned back.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Complex, Float, Inexact

from gbias.common import Constant
from gbias.groups.lie._wigner import real_wigner_d, series_signs, weights_of, wigner_d, x_eigenvectors

if TYPE_CHECKING:
    import torch

_POLAR_COSINE = 0.95
_ENTRIES_AT_ONCE = 2**15  # so that the intermediate matrices stay in the processor's cache
_QUARTER = np.array([math.pi / 2])
_ROTATION_QUARTER = Constant(np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]]))
_SPINOR_QUARTER = Constant(np.array([[1.0, -1], [1, 1]]) / math.sqrt(2))


def rotation_matrices(
    degree: int, rotations: Float[torch.Tensor, "count 3 3"]
) -> list[Float[torch.Tensor, "some dim dim"]]:
    """Z(α) Y Z(β) Yᵀ Z(γ) in the real basis, where Z turns about z and Y takes z to y. In consecutive parts."""
    import torch

    m, z_to_y, y_to_z, quarter = (constant.like(rotations) for constant in _real_constants(degree))
    is_polar = rotations[:, 2, 2].abs() > _POLAR_COSINE
    r = torch.where(is_polar[:, None, None], rotations @ _ROTATION_QUARTER.like(rotations).T, rotations)
    sines = torch.stack([r[:, 1, 2], torch.hypot(r[:, 0, 2], r[:, 1, 2]), r[:, 2, 1]], dim=1)
    cosines = torch.stack([r[:, 0, 2], r[:, 2, 2], -r[:, 2, 0]], dim=1)
    phases = torch.atan2(sines, cosines)[:, :, None, None] * m[:, None]
    mirrored = y_to_z.flip(-1)

    def of_angles(cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        matrices = (y_to_z * cos[:, 2].mT).addcmul_(mirrored, sin[:, 2].mT)
        matrices = (matrices * cos[:, 1]).addcmul_(matrices.flip(-2), sin[:, 1], value=-1)
        matrices = z_to_y.expand_as(matrices).bmm(matrices)
        return (matrices * cos[:, 0]).addcmul_(matrices.flip(-2), sin[:, 0], value=-1)

    return _in_parts(of_angles, (phases.cos(), phases.sin()), is_polar, quarter)


def spinor_matrices(
    two_j: int, spinors: Complex[torch.Tensor, "count 2 2"]
) -> list[Complex[torch.Tensor, "some dim dim"]]:
    """With m from j down to -j, so that spin 1/2 gives the element itself. In consecutive parts."""
    import torch

    m, vectors, signs, quarter = (constant.like(spinors.real) for constant in _spinor_constants(two_j))
    is_polar = (2 * spinors[:, 0, 0].abs().square() - 1).abs() > _POLAR_COSINE
    turned = torch.where(is_polar[:, None, None], spinors @ _SPINOR_QUARTER.like(spinors).T, spinors)
    a, b = turned[:, 0, 0], turned[:, 1, 0]
    angles = torch.stack([b.angle() - a.angle(), 2 * torch.atan2(b.abs(), a.abs()), -a.angle() - b.angle()], 1)

    def of_angles(phases: torch.Tensor) -> torch.Tensor:
        small_d = (vectors * (phases.real - phases.imag)[:, 1, None]) @ vectors.T * signs
        return phases[:, 0, :, None] * small_d * phases[:, 2, None]

    return _in_parts(of_angles, ((-1j * angles[..., None] * m).exp(),), is_polar, quarter.to(spinors.dtype))


def _in_parts(
    of_angles: Callable[..., torch.Tensor],
    arguments: tuple[torch.Tensor, ...],
    is_polar: torch.Tensor,
    quarter: torch.Tensor,
) -> list[Inexact[torch.Tensor, "some dim dim"]]:
    size = 1 + _ENTRIES_AT_ONCE // quarter.numel() if quarter.is_cpu else 1 + len(is_polar)
    parts = []
    for polar, *some in zip(*(tensor.split(size) for tensor in (is_polar, *arguments)), strict=True):
        matrices = of_angles(*some)
        if polar.any():
            matrices[polar] = matrices[polar] @ quarter
        parts.append(matrices)
    return parts


@cache
def _real_constants(degree: int) -> list[Constant]:
    m = weights_of(2 * degree)
    quarter = real_wigner_d(degree, np.arange(len(m)), _QUARTER)[..., 0].T
    z_to_y = np.cos(m * _QUARTER)[:, None] * quarter - np.sin(m * _QUARTER)[:, None] * quarter[::-1]
    return [Constant(array) for array in (m, z_to_y, z_to_y.T, quarter)]


@cache
def _spinor_constants(two_j: int) -> list[Constant]:
    rows = np.arange(two_j, -1, -1)
    quarter = np.stack([wigner_d(two_j, row, rows, _QUARTER)[:, 0] for row in rows])
    vectors = x_eigenvectors(two_j)[np.ix_(rows, rows)]
    signs = series_signs(rows[:, None] - rows).astype(float)
    return [Constant(array) for array in (weights_of(two_j)[rows], vectors, signs, quarter)]
