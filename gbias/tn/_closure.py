"""From estimated generators to a finite group with exact matrices."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from gbias.groups import FiniteGroup, group_of_table, table_from_steps
from gbias.tn._procrustes import Estimate, nearest_orthogonal

Matrices = Float[np.ndarray, "order size size"]

_MARGIN = 3  # Standard errors within which two products are one element.
_POLISHING_ROUNDS = 8


def close(estimates: Sequence[Estimate], max_order: int) -> tuple[FiniteGroup, Matrices, list[int]]:
    """The group, its matrices with the identity's first, and the element that each estimate is."""
    matrices, steps = _products(estimates, max_order)
    if (np.sort(steps, axis=1) != np.arange(len(matrices))).any():
        raise _open("its products do not form a group")
    table, generators = table_from_steps(steps, 0), steps[:, 0].tolist()
    if any((table[table[:, s]] != table[:, table[s]]).any() for s in generators):
        raise _open("its products do not form a group")
    if any(estimate.error for estimate in estimates):
        matrices = _polished(matrices, table, generators)
    if not all(estimate.admits(matrices[s]) for estimate, s in zip(estimates, generators, strict=True)):
        raise _open(f"the nearest group, of order {len(table)}, fits the pairs worse than their noise allows")
    return group_of_table(table, "learnt group", range(len(table)), generators), matrices, generators


def _products(estimates: Sequence[Estimate], max_order: int) -> tuple[Matrices, np.ndarray]:
    """Every product, and the index of s·g for each generator s and element g. Errors add up along a word."""
    size = len(estimates[0].matrix)
    found, errors, steps, nearest = [np.eye(size)], [0.0], [], math.inf
    for index, matrix in enumerate(found):
        for estimate in estimates:
            product, error = estimate.matrix @ matrix, errors[index] + estimate.error
            distances = np.sqrt(np.maximum([2 * (size - np.vdot(product, known)) for known in found], 0))
            match = int(distances.argmin())
            doubt = _MARGIN * (error + errors[match]) + 1e-6
            if distances[match] > doubt:
                match, nearest = len(found), min(nearest, distances[match])
                found.append(product)
                errors.append(error)
            if doubt > min(nearest, 2) / 2:
                raise _open(f"after {len(found)} elements, the noise hides whether two of them are the same")
            if len(found) > max_order:
                raise _open(f"it has more than max_order={max_order} elements")
            steps.append(match)
    return np.stack(found), np.reshape(steps, (len(found), -1)).T


def _polished(matrices: Matrices, table: np.ndarray, generators: list[int]) -> Matrices:
    """ρ(g) ← the mean over h of ρ(gh) ρ(h)ᵀ, which squares the error of a near-representation."""
    for _ in range(_POLISHING_ROUNDS):
        matrices = nearest_orthogonal(
            np.stack([np.tensordot(matrices[r], matrices, ([0, 2], [0, 2])) for r in table])
        )
        if max(np.abs(matrices[s] @ matrices - matrices[table[s]]).max() for s in generators) < 1e-14:
            break
    return matrices


def _open(cause: str) -> ValueError:
    return ValueError(
        f"The orbit does not close: {cause}. The transformation may be of infinite order, as a rotation by an "
        "arbitrary angle is. If not, pass more or cleaner pairs."
    )
