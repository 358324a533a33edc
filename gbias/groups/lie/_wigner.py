"""Wigner's d and the real basis, for a spin j that is given as the whole number 2j.

D(α, β, γ)_mn = exp(-imα) d(β)_mn exp(-inγ). A turn about y is a turn about x between two quarter turns about z,
and the generator of turns about x is a symmetric tridiagonal matrix with eigenvalues one apart. So its
eigenvectors are good to round-off, and give d as a short Fourier series, with no recurrence or factorials.
"""

from functools import cache

import numpy as np
from jaxtyping import Complex, Float, Int


def weights_of(two_j: int) -> Float[np.ndarray, " dim"]:
    """m = -j, ..., j."""
    return np.arange(two_j + 1) - two_j / 2


@cache
def x_eigenvectors(two_j: int) -> Float[np.ndarray, "dim dim"]:
    """Row m, and column k for the eigenvalue k, both ascending."""
    j, m = two_j / 2, weights_of(two_j)[:-1]
    return np.linalg.eigh(np.diag(np.sqrt((j - m) * (j + m + 1)) / 2, -1))[1]


def series_signs(differences: Int[np.ndarray, "..."]) -> Int[np.ndarray, "..."]:
    """What the two quarter turns leave of (-i)^(m - n), given that only sines or only cosines survive."""
    return np.array([1, -1, -1, 1])[differences % 4]


def wigner_d(
    two_j: int,
    rows: Int[np.ndarray, "..."],
    columns: Int[np.ndarray, "..."],
    beta: Float[np.ndarray, " angles"],
) -> Float[np.ndarray, "... angles"]:
    """d(β)_mn at the rows j + m and the columns j + n, which broadcast."""
    vectors, phases = x_eigenvectors(two_j), np.outer(weights_of(two_j), beta)
    series = series_signs(rows - columns)[..., None] * vectors[rows] * vectors[columns]
    return series @ (np.cos(phases) + np.sin(phases))


def real_basis(degree: int) -> Complex[np.ndarray, "dim dim"]:
    """W, such that W D W† turns the real harmonics: sines for m < 0, then cosines. Degree 1 is (y, z, x)."""
    m = np.arange(1, degree + 1)
    basis = np.zeros((2 * degree + 1, 2 * degree + 1), dtype=complex)
    basis[degree, degree] = np.sqrt(2)
    basis[degree + m, degree + m], basis[degree + m, degree - m] = (-1.0) ** m, 1
    basis[degree - m, degree + m], basis[degree - m, degree - m] = 1j * (-1.0) ** m, -1j
    return basis / np.sqrt(2)


def real_wigner_d(
    degree: int, columns: Int[np.ndarray, " columns"], beta: Float[np.ndarray, " angles"]
) -> Float[np.ndarray, "columns dim angles"]:
    """The columns l + n of a turn about y, in the real basis."""
    basis, rows = real_basis(degree), np.arange(2 * degree + 1)
    half_turned = np.zeros((len(columns), len(rows), len(beta)), dtype=complex)
    for result, column in zip(half_turned, columns, strict=True):
        for mixed in np.flatnonzero(basis[column]):
            result += wigner_d(2 * degree, rows, mixed, beta) * basis[column, mixed].conj()
    mirrored = np.where(rows == degree, 0, basis[rows, rows[::-1]])
    return (basis.diagonal()[:, None] * half_turned + mirrored[:, None] * half_turned[:, ::-1]).real
