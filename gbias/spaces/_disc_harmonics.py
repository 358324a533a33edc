"""An orthonormal basis of angular harmonics on the largest disc in a pixel grid.

It starts from J_k(z r / R) cos kθ and sin kθ, where z is a zero of J_k and z / R is at most π.
Their samples are nearly orthonormal, and the nearest orthonormal set takes their place. That changes nothing
for a smooth image that vanishes at the rim, whose sums over pixels equal the integrals.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from gbias.groups import check_entries


@dataclass(frozen=True)
class DiscHarmonics:
    """`places[k]` has the columns of `basis` at degree k: for each radial profile, its cosine and any sine."""

    pixels: Int[np.ndarray, " inside"]
    basis: Float[np.ndarray, "inside harmonics"]
    places: list[Int[np.ndarray, "profiles parts"]]


def disc_harmonics(grid: tuple[int, ...], max_degree: int | None) -> DiscHarmonics:
    from scipy.special import jn_zeros, jv

    radius = min(grid) / 2
    top = math.floor(min(math.pi * radius, math.inf if max_degree is None else max_degree))
    most = min((math.pi * radius) ** 2 / 4, (2 * top + 1) * radius)
    remedy = "Pass a smaller max_degree, or use smaller images."
    check_entries(round(math.pi * radius**2 * most), f"The harmonics of a disc of {min(grid)} pixels", remedy)
    down, right = np.indices(grid).reshape(2, -1) - (np.array(grid)[:, None] - 1) / 2
    pixels = np.flatnonzero(np.hypot(down, right) < radius)
    radii, ring = np.unique(np.hypot(down, right)[pixels], return_inverse=True)
    angles = np.arctan2(right, down)[pixels, None]
    columns, places, parities = [], [], list[int]()
    for degree in range(top + 1):
        zeros = jn_zeros(degree, math.ceil(radius))
        if not len(zeros := zeros[zeros <= math.pi * radius]):
            break
        lengths = radius * np.abs(jv(degree + 1, zeros)) * math.sqrt(math.pi / (2 if degree else 1))
        profiles = (jv(degree, np.outer(radii, zeros) / radius) / lengths)[ring]
        waves = [np.cos(degree * angles), np.sin(degree * angles)][: 2 if degree else 1]
        places.append(len(parities) + np.arange(len(waves) * len(zeros)).reshape(len(waves), -1).T)
        for part, wave in enumerate(waves):
            columns.append(profiles * wave)
            parities += [2 * (degree % 2) + part] * len(zeros)
    basis = np.concatenate(columns, axis=1)
    # The grid's two mirrors already make harmonics of different parities orthogonal.
    for parity in set(parities):
        alike = np.equal(parities, parity)
        basis[:, alike] = _nearest_orthonormal(basis[:, alike])
    return DiscHarmonics(pixels, basis, places)


def _nearest_orthonormal(columns: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(columns.T @ columns)
    return columns @ (vectors / np.sqrt(values) @ vectors.T)
