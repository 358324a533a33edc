"""Grids that integrate a band's products exactly: equal steps in each azimuth, and rings in the polar angle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from jaxtyping import Float

from gbias.common import one_of, plain_name, whole_number
from gbias.groups._limits import MAX_GRID_POINTS, MAX_RINGS

GridShape = int | Sequence[int] | None
"""The number of points along each axis. None stands for the usual grid."""

QUADRATURES = ("equiangular", "gauss-legendre", "clenshaw-curtis")
OTHER_GRID = "For another grid pass grid_shape= beside max_degree. It must not be too coarse for the band."


@dataclass(frozen=True)
class Rings:
    """Polar angles β from north to south, symmetric about the equator, with positive weights that sum to 1."""

    quadrature: str
    count: int

    @cached_property
    def angles(self) -> Float[np.ndarray, " count"]:
        steps = np.arange(self.count)
        if self.quadrature == "gauss-legendre":
            return self._gauss_legendre[0]
        return np.pi * ((steps + 0.5) / self.count if self.quadrature == "equiangular" else steps / steps[-1])

    @cached_property
    def weights(self) -> Float[np.ndarray, " count"]:
        """On equal steps, they integrate the interpolating cosine series against sin(β) / 2."""
        if self.quadrature == "gauss-legendre":
            return self._gauss_legendre[1]
        frequencies = np.arange(0, self.count, 2)
        moments = np.where(frequencies, 2, 1) / (1 - frequencies**2)
        if self.quadrature == "equiangular":
            return np.cos(np.outer(self.angles, frequencies)) @ moments / self.count
        moments[frequencies == self.count - 1] /= 2
        weights = np.cos(np.outer(self.angles, frequencies)) @ moments / (self.count - 1)
        weights[[0, -1]] /= 2
        return weights

    @cached_property
    def _gauss_legendre(self) -> tuple[np.ndarray, np.ndarray]:
        """Newton's method on the cosine series of P_n(cos β). Roots in cos β lose digits near the poles."""
        steps = np.arange(self.count + 1)
        halves = np.cumprod(np.concatenate([[1], 1 - 0.5 / steps[1:]]))
        series, frequencies = halves * halves[::-1], self.count - 2 * steps
        angles = np.pi * (steps[1:] - 0.25) / (self.count + 0.5)
        for _ in range(6):
            phases = np.outer(angles, frequencies)
            slopes = -np.sin(phases) @ (series * frequencies)
            angles = angles - np.cos(phases) @ series / slopes
        return angles, 1 / slopes**2


def read_quadrature(quadrature: str) -> str:
    """Also "legendre-gauss", as torch-harmonics spells it."""
    is_reversed = plain_name(str(quadrature)).replace("-", "") == "legendregauss"
    return "gauss-legendre" if is_reversed else one_of(quadrature, QUADRATURES, "quadrature")


def ring_counts(quadrature: str, degree: int) -> tuple[int, int]:
    """The least and the usual number of rings that integrate polynomials of this degree in cos β."""
    if quadrature == "gauss-legendre":
        return degree // 2 + 1, degree // 2 + 1
    return max(degree + 1, 2 if quadrature == "clenshaw-curtis" else 1), degree + 2


def azimuth_counts(frequency: int) -> tuple[int, int]:
    """The least and the usual number of steps that tell the frequencies up to this one apart."""
    return 2 * frequency + 1, 2 * frequency + 2


def azimuths(count: int) -> Float[np.ndarray, " count"]:
    return 2 * np.pi * np.arange(count) / count


def read_grid(
    grid_shape: GridShape, counts: Sequence[tuple[int, int]], name: str, has_reflections: bool = False
) -> tuple[int, ...]:
    """`counts` has the least and the usual length of each axis. Reflections add a first axis of length 2."""
    sheets = (2,) if has_reflections else ()
    least, usual = (sheets + lengths for lengths in zip(*counts, strict=True))
    if grid_shape is None:
        return usual
    lengths = [grid_shape] if np.ndim(grid_shape) == 0 else list(cast(Sequence[int], grid_shape))
    shape = tuple(whole_number(length, "Each length in grid_shape") for length in lengths)
    shape = sheets + shape if len(shape) == len(counts) else shape
    if len(shape) != len(usual) or shape[: len(sheets)] != sheets:
        raise ValueError(f"The grid of {name} has a shape such as {usual}, received grid_shape={grid_shape}.")
    if any(length < needed for length, needed in zip(shape, least, strict=True)):
        raise ValueError(
            f"The grid {shape} is too coarse for {name}: its sums would mix the irreps. Sample at least "
            f"{least} points, or lower max_degree."
        )
    if math.prod(shape) > MAX_GRID_POINTS:
        raise ValueError(
            f"The grid {shape} is too large: the limit is {MAX_GRID_POINTS:,} points. Use a coarser one."
        )
    return shape


def checked_rings(quadrature: str, count: int) -> Rings:
    if count > MAX_RINGS:
        raise ValueError(
            f"A grid of {count:,} polar angles is too large: the limit is {MAX_RINGS:,}. Use fewer."
        )
    return Rings(quadrature, count)
