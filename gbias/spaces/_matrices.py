"""Any orthogonal action of a finite group, from its matrices."""

from typing import Any

import numpy as np
import torch

from gbias.common import as_tensor
from gbias.groups import FiniteGroup, as_finite_group
from gbias.spaces._base import Space
from gbias.spaces._fields import Field, Fields, check_matrix_entries, split_field

_TOLERANCE = 1e-4  # Matrices that were computed in single precision pass, and raise the round-off floor.


def from_matrices(group: Any, matrices: Any) -> Space:
    """Element g acts on the last axis as x ↦ matrices[g] @ x. The shape is (order, size, size).

    >>> from gbias import groups
    >>> from_matrices(groups.cyclic(2), [[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
    C2 on vectors of size 2
    """
    group = as_finite_group(group, "from_matrices")
    tensor = as_tensor(matrices, "matrices").detach()
    size = tensor.shape[-1] if tensor.ndim else 0
    if not size or tensor.shape != (group.order, size, size):
        raise ValueError(
            f"Wrong shape for matrices: expected ({group.order}, size, size), one for each element of "
            f"{group.name} in its order, received {tuple(tensor.shape)}."
        )
    check_matrix_entries(group.order, size)
    if not tensor.isfinite().all():
        raise ValueError("The matrices have NaN or infinite entries, so they are not orthogonal.")
    if tensor.is_complex() and tensor.imag.abs().max() > _TOLERANCE:
        raise ValueError("The matrices must be real and orthogonal. Write A + iB as [[A, -B], [B, A]].")
    array = tensor.real.cpu().to(torch.float64).numpy()
    defect = _check_representation(group, array)
    field = split_field(group, Field(array, np.arange(size)[None]))
    space = Fields(group, [field], (size,), f"{group.name} on vectors of size {size}")
    space._round_off = 4 * defect
    return space


def _check_representation(group: FiniteGroup, matrices: np.ndarray) -> float:
    """The largest error in orthogonality or in a product."""
    errors = np.abs(matrices @ matrices.swapaxes(1, 2) - np.eye(matrices.shape[-1])).max(axis=(1, 2))
    if not errors.max() <= _TOLERANCE:
        raise ValueError(
            f"matrices[{errors.argmax()}] is not orthogonal: M @ M.T is {errors.max():.2g} from the identity. "
            "Write the action in an orthonormal basis."
        )
    defect = errors.max()
    for a in (group.identity, *group.generators):
        products = group._multiply(np.array(a), np.arange(group.order))
        errors = np.abs(matrices[a] @ matrices - matrices[products]).max(axis=(1, 2))
        if errors.max() > _TOLERANCE:
            b = errors.argmax()
            raise ValueError(
                f"The matrices are not a representation of {group.name}: matrices[{a}] @ matrices[{b}] is "
                f"{errors[b]:.2g} from matrices[{products[b]}]. List them in the order of the group's "
                "elements, and transpose them if they act on row vectors."
            )
        defect = max(defect, errors.max())
    return float(defect)
