"""Young's orthogonal form of the symmetric group's irreps, adapted to the chain S1 < S2 < ... < Sn.

Sk permutes the last k points, so that each of its cosets is a run of the lexicographic order. A tableau's
first box therefore stands for the last point.
"""

import math
from functools import cache

import numpy as np
from jaxtyping import Float

Partition = tuple[int, ...]
Tableau = tuple[int, ...]  # the row that holds each box


def partitions(n: int) -> list[Partition]:
    """In descending order, which puts the trivial irrep first."""
    if not n:
        return [()]
    return sorted({shape for smaller in partitions(n - 1) for shape in with_a_box(smaller)}, reverse=True)


def with_a_box(shape: Partition) -> list[Partition]:
    """The irreps in the one that `shape` induces."""
    return [
        (*shape[:row], length + 1, *shape[row + 1 :])
        for row, length in enumerate((*shape, 0))
        if row == 0 or length < shape[row - 1]
    ]


def without_a_box(shape: Partition) -> dict[Partition, slice]:
    """The irreps in the restriction of `shape`, and where each stands on the diagonal."""
    places, start = {}, 0
    for smaller in _corners(shape).values():
        places[smaller] = slice(start, start := start + dimension(smaller))
    return places


def dimension(shape: Partition) -> int:
    return len(_tableaux(shape))


def swap_matrices(shape: Partition) -> Float[np.ndarray, "swaps dim dim"]:
    """The matrix of each swap of the boxes i and i + 1."""
    position = {tableau: index for index, tableau in enumerate(_tableaux(shape))}
    matrices = np.zeros((sum(shape) - 1, len(position), len(position)))
    for tableau, index in position.items():
        contents = [tableau[:box].count(row) - row for box, row in enumerate(tableau)]
        for box, matrix in enumerate(matrices):
            distance = contents[box + 1] - contents[box]
            matrix[index, index] = 1 / distance
            if abs(distance) > 1:
                swapped = (*tableau[:box], tableau[box + 1], tableau[box], *tableau[box + 2 :])
                matrix[position[swapped], index] = math.sqrt(1 - distance**-2)
    return matrices


def coset_matrices(swaps: Float[np.ndarray, "k-1 dim dim"]) -> Float[np.ndarray, "k dim dim"]:
    """Of the first permutation in each coset of Sk-1 in Sk. The i-th sends Sk's first point to its i-th."""
    matrices = [np.eye(swaps.shape[-1])]
    for swap in swaps[::-1]:
        matrices.append(swap @ matrices[-1])
    return np.stack(matrices)


def young_matrices(shape: Partition, elements: np.ndarray) -> Float[np.ndarray, "elements dim dim"]:
    """An element is a product of one coset's first permutation from each link of the chain."""
    swaps = swap_matrices(shape)
    known, matrices = np.zeros(1, dtype=np.int64), np.eye(dimension(shape))[None]
    for k in range(2, sum(shape) + 1):
        wanted = np.unique(elements % math.factorial(k))
        cosets, rests = np.divmod(wanted, math.factorial(k - 1))
        matrices = coset_matrices(swaps[: k - 1])[cosets] @ matrices[np.searchsorted(known, rests)]
        known = wanted
    return matrices[np.searchsorted(known, elements)]


def _corners(shape: Partition) -> dict[int, Partition]:
    """For each row whose last box can go, the shape that is left."""
    return {
        row: tuple(filter(None, (*shape[:row], length - 1, *shape[row + 1 :])))
        for row, (length, below) in enumerate(zip(shape, (*shape[1:], 0), strict=True))
        if length > below
    }


@cache
def _tableaux(shape: Partition) -> list[Tableau]:
    if not shape:
        return [()]
    return [(*tableau, row) for row, smaller in _corners(shape).items() for tableau in _tableaux(smaller)]
