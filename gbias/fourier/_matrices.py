"""The two |G| × |G| forms of the transform in "Implicit Bias of Linear Equivariant Networks"."""

import numpy as np
import torch
from jaxtyping import Complex
from torch import Tensor

from gbias.common import ArrayLike
from gbias.fourier._coefficients import as_signal, transform
from gbias.fourier._dense import irrep_entries
from gbias.groups import MAX_SQUARE_ORDER, GroupLike, as_finite_group, check_square


def block_diagonal(x: ArrayLike, group: GroupLike) -> Complex[Tensor, "... order order"]:
    """The Fourier transform as one matrix, the paper's equation (5).

    Args:
        x: Signals (..., order).
        group: A finite group with all its irreps.

    Returns:
        Matrices on whose diagonal each f̂(ρ) stands d_ρ times, in the order of `group.irreps`.

    Examples:
        >>> from gbias import fourier
        >>> fourier.block_diagonal([1, 3], "C2").real
        tensor([[ 4.,  0.],
                [ 0., -2.]], dtype=torch.float64)
    """
    group = as_finite_group(group, "block_diagonal")
    check_square(group.order, "The block-diagonal form")
    signal = as_signal(x, group)
    if signal.numel() * group.order > MAX_SQUARE_ORDER**2:
        raise ValueError(
            f"The block-diagonal forms would have {signal.numel() * group.order:,} entries, and the limit is "
            f"{MAX_SQUARE_ORDER**2:,}. Pass fewer signals at a time."
        )
    stacks = transform(signal, group)._stacks
    result = stacks[0].new_zeros(*signal.shape, group.order)
    start = 0
    for stack in stacks:
        members, dim = stack.shape[-3:-1]
        rows = start + torch.arange(members * dim**2, device=stack.device).view(members, dim, dim)
        result[..., rows[..., None], rows[..., None, :]] = stack.unsqueeze(-3)
        start += rows.numel()
    return result


def unitary_matrix(group: GroupLike) -> Complex[Tensor, "order order"]:
    """The Fourier transform as a change of basis, the paper's equation (6).

    Args:
        group: A finite group with all its irreps.

    Returns:
        A matrix in complex128. Its column u holds √(d_ρ/|G|) ρ(u) for each irrep, column by column.

    Examples:
        >>> import torch
        >>> from gbias import fourier
        >>> F = fourier.unitary_matrix("S3")
        >>> torch.allclose(F @ F.mH, torch.eye(6, dtype=F.dtype))
        True
    """
    group = as_finite_group(group, "unitary_matrix")
    check_square(group.order, "The Fourier matrix")
    matrix = irrep_entries(group, column_major=True).astype(complex, copy=False)
    matrix *= np.sqrt(np.repeat(group._dims, group._dims**2) / group.order)[:, None]
    return torch.from_numpy(matrix)
