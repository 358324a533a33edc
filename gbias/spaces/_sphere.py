"""Signals on the sphere, under SO(3). Each degree has one block, with one column a channel."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias.common import ArrayLike, Constant, full_precision, with_exact_products
from gbias.fourier import Coefficients, Harmonics, from_columns
from gbias.groups import (
    MAX_DEGREE,
    OTHER_GRID,
    LieGroup,
    azimuth_counts,
    azimuths,
    check_degree,
    checked_rings,
    read_grid,
    read_quadrature,
    ring_counts,
    so3,
)
from gbias.spaces._base import BandLimited, Space, read_signals
from gbias.spaces._blocks import Blocks, channels_to_columns


class Sphere(BandLimited):
    """What `spaces.sphere` returns. A signal is (..., rings, steps): from north to south, and around z.

    Attributes:
        grid_shape: (rings, steps).
        max_degree: The highest degree that is measured.
        quadrature: How the rings are placed, as given to `sphere`.
    """

    group: LieGroup
    _weights: Constant

    def __init__(self, max_degree: int, grid_shape: Sequence[int] | None, quadrature: str) -> None:
        self.max_degree = check_degree(max_degree, MAX_DEGREE, "the sphere")
        self.group, self.quadrature = so3(self.max_degree), read_quadrature(quadrature)
        counts = [ring_counts(self.quadrature, 2 * self.max_degree), azimuth_counts(self.max_degree)]
        self.shape = self.grid_shape = read_grid(
            grid_shape, counts, f"the sphere up to degree {self.max_degree}"
        )
        self._rings = checked_rings(self.quadrature, self.shape[0])
        self._weights = Constant(self._rings.weights[:, None] / self.shape[1])
        self._grid_name = f"the sphere's {self.shape[0]}x{self.shape[1]} {self.quadrature} grid"
        self.name = f"{self.group.name} on {self._grid_name}"

    def points(self) -> Float[Tensor, "rings steps 3"]:
        """The grid's points (sin β cos α, sin β sin α, cos β), as (rings, steps, 3) in double precision."""
        return self._frames()[..., 2].contiguous()

    def weights(self) -> Float[Tensor, "rings steps"]:
        """The quadrature weights of the grid, which sum to 1.

        `(x * y * weights).sum()` is the mean of x·y for signals within the band.
        """
        return torch.from_numpy(np.broadcast_to(self._weights.array, self.shape).copy())

    def transform(self, x: ArrayLike) -> Inexact[Tensor, "... coefficients"]:
        """The mean of x · Y_lm, at index l² + l + m. The harmonics are real, with a mean square of 1.

        Args:
            x: Signals (..., rings, steps).
        """
        return _apply(self._harmonics.forward, x, "x", self.shape, OTHER_GRID)

    def inverse(self, coefficients: ArrayLike) -> Inexact[Tensor, "... rings steps"]:
        """Σ c_lm Y_lm on the grid.

        Args:
            coefficients: (..., (max_degree + 1)²), as from `transform`.
        """
        size, remedy = (self.max_degree + 1) ** 2, "Give one for each harmonic, as transform does."
        return _apply(self._harmonics.inverse, coefficients, "coefficients", (size,), remedy)

    def lift(self, x: ArrayLike) -> Coefficients:
        """The coefficients of R ↦ x(R·north) on `group`, which has the same spectrum.

        Args:
            x: Signals (..., rings, steps).

        Returns:
            Blocks of which only the middle columns are not zero.
        """
        blocks = self._by_degree(self.transform(x).unsqueeze(-1))
        return from_columns(self.group, dict(enumerate(blocks)), is_real=not blocks[0].is_complex())

    @cached_property
    def _harmonics(self) -> Harmonics:
        return Harmonics(self.max_degree, self._rings, self.shape[1])

    def _frames(self) -> Float[Tensor, "rings steps 3 3"]:
        """The columns point south, east and outwards."""
        return self.group.from_angles(azimuths(self.shape[1]), self._rings.angles[:, None], 0)

    def _by_degree(self, columns: Inexact[Tensor, "... coefficients copies"]) -> tuple[Tensor, ...]:
        return columns.split(self.group._dims.tolist(), dim=-2)

    def _split(self, x: Tensor) -> list[Blocks]:
        return degree_blocks(self._by_degree(self._harmonics.forward(x).unsqueeze(-1)))

    def _in_band(self, x: Tensor) -> Tensor:
        return self._harmonics.inverse(self._harmonics.forward(x))

    def _vector_field(self) -> Space:
        return SphereVectors(self)


def degree_blocks(parts: tuple[Inexact[Tensor, "batch channels dim copies"], ...]) -> list[Blocks]:
    return [
        Blocks(channels_to_columns(part.unsqueeze(2)), np.array([degree]), 1 / math.sqrt(2 * degree + 1))
        for degree, part in enumerate(parts)
    ]


def _apply(
    run: Callable[[Tensor], Tensor], data: ArrayLike, name: str, axes: tuple[int, ...], remedy: str
) -> Tensor:
    x = read_signals(data, name, axes, name, remedy)
    with full_precision(x.device):
        return run(with_exact_products(x)).to(x.dtype)


def sphere(
    max_degree: int, *, grid_shape: Sequence[int] | None = None, quadrature: str = "equiangular"
) -> Sphere:
    """Signals on the sphere, under SO(3).

    Args:
        max_degree: The highest degree that is measured.
        grid_shape: (rings, steps). The default suits `max_degree`, and too coarse a grid is refused.
        quadrature: Places the rings, with "equiangular" at π(j + ½) / rings as in e3nn and lie_learn,
            "gauss-legendre", or "clenshaw-curtis" at πj / (rings - 1), with both poles.

    Returns:
        The action on (batch, ..., rings, steps), with its grid and its harmonic transform.

    Examples:
        >>> from gbias import spaces
        >>> spaces.sphere(7, quadrature="gauss-legendre")
        SO(3) up to degree 7 on the sphere's 8x16 gauss-legendre grid
    """
    return Sphere(max_degree, grid_shape, quadrature)


class SphereVectors(BandLimited):
    """(R·v)(p) = R v(R⁻¹p), with the components x, y and z before the grid's axes."""

    def __init__(self, sphere: Sphere) -> None:
        self._sphere, self.group, self._weights = sphere, sphere.group, sphere._weights
        self.shape = (3, *sphere.shape)
        self.name = f"{self.group.name} on vectors over {sphere._grid_name}"
        self._frames = Constant(sphere._frames().permute(2, 3, 0, 1).numpy())
        self._slopes = [Harmonics(sphere.max_degree, sphere._rings, self.shape[-1], n) for n in (1, -1)]

    def _split(self, x: Tensor) -> list[Blocks]:
        constant, *others = self._sphere._by_degree(self._columns(x))
        return degree_blocks((constant[..., :1], *others))  # No tangent field has degree 0.

    def _columns(self, x: Inexact[Tensor, "... 3 rings steps"]) -> Inexact[Tensor, "... coefficients 3"]:
        local = (self._frames.like(x) * x.unsqueeze(-3)).sum(-4)
        down, across = (slope.forward(local[..., :2, :, :] / math.sqrt(2)) for slope in self._slopes)
        radial = self._sphere._harmonics.forward(local[..., 2, :, :])
        return torch.cat([radial.unsqueeze(-2), down + _quarter_turn(across)], dim=-2).mT

    def _in_band(self, x: Tensor) -> Tensor:
        radial, tangent = self._columns(x).mT.split([1, 2], dim=-2)
        tangent = self._slopes[0].inverse(tangent) - self._slopes[1].inverse(_quarter_turn(tangent))
        local = torch.cat([tangent / math.sqrt(2), self._sphere._harmonics.inverse(radial)], dim=-3)
        return (self._frames.like(x) * local.unsqueeze(-4)).sum(-3)


def _quarter_turn(pairs: Inexact[Tensor, "... 2 coefficients"]) -> Tensor:
    return torch.stack([pairs[..., 1, :], -pairs[..., 0, :]], dim=-2)
