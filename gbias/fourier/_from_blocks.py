"""Coefficients from blocks that users hold."""

import functools
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from gbias.common import ArrayLike, as_tensor, to_working_dtype, truth_value
from gbias.fourier._coefficients import Coefficients
from gbias.fourier._real import real_fourier
from gbias.groups import GroupLike, SampledGroup, as_group, find_irreps

BlocksLike = Iterable[ArrayLike] | Mapping[str, ArrayLike] | Mapping[float, ArrayLike]


def from_blocks(blocks: BlocksLike, group: GroupLike, *, is_real: bool = True) -> Coefficients:
    """Fourier coefficients from their matrices.

    Args:
        blocks: One (..., dim, dim) for each of `group.irreps`, or a dict by label, with zero for the rest. The
            leading axes broadcast.
        group: A group or its name.
        is_real: Whether they are a real signal's. If so, blocks that no real signal has are refused.

    Returns:
        What `transform` returns for the signal with these blocks.

    Examples:
        >>> from gbias import fourier, groups
        >>> cosine = fourier.from_blocks({"k=1": [[0.5]], "k=-1": [[0.5]]}, groups.so2(1))
        >>> fourier.inverse(cosine).round(decimals=9) + 0
        tensor([ 1.,  0., -1.,  0.], dtype=torch.float64)
    """
    group = as_group(group)
    given = _by_position(blocks, group)
    try:
        batch = torch.broadcast_shapes(*(block.shape[:-2] for block in given.values()))
    except RuntimeError as error:
        shapes = sorted({tuple(block.shape[:-2]) for block in given.values()})
        raise ValueError(f"The blocks' leading axes {shapes} do not broadcast.") from error
    dtype = functools.reduce(torch.promote_types, (block.dtype for block in given.values())).to_complex()
    zero = next(iter(given.values())).new_zeros((), dtype=dtype)
    stacks = []
    for family, start in zip(group._families, group._starts.tolist(), strict=False):
        members = (given.get(index, zero).to(dtype) for index in range(start, start + len(family)))
        stacks.append(torch.stack([block.expand(*batch, family.dim, family.dim) for block in members], dim=-3))
    coefficients = Coefficients(group, tuple(stacks), truth_value(is_real, "is_real"))
    if is_real:
        with torch.no_grad():
            real_fourier(group).from_coefficients(coefficients, "Pass is_real=False for a complex signal.")
    return coefficients


def _by_position(blocks: BlocksLike, group: SampledGroup) -> dict[int, Tensor]:
    if not hasattr(blocks, "__iter__") or isinstance(blocks, str):
        raise TypeError(f"blocks must be a list or a dict of matrices, received {type(blocks).__name__}.")
    if isinstance(blocks, Mapping):
        positions, values = find_irreps(group, blocks), list(blocks.values())
    else:
        positions, values = list(range(len(group.irreps))), list(blocks)
    if not values or len(values) != len(set(positions)):
        raise ValueError(
            f"Expected one block for each of the {len(group.irreps):,} irreps of {group.name}, or a dict with "
            f"some of their labels, each once. Received {len(values)} blocks."
        )
    given = {}
    for position, value in zip(positions, values, strict=True):
        irrep = group.irreps[position]
        given[position] = to_working_dtype(as_tensor(value, f"The block of {irrep.label}"))
        if given[position].shape[-2:] != (irrep.dim, irrep.dim):
            raise ValueError(
                f"Wrong shape for the block of {irrep.label}: expected (..., {irrep.dim}, {irrep.dim}), "
                f"received {tuple(given[position].shape)}."
            )
    return given
