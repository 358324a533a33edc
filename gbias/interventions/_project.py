"""Projections on some irreps, or on the top singular directions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gbias.common import ArrayLike, name_samples, whole_number
from gbias.groups import IrrepNames, find_irreps, irrep_names
from gbias.plugin import Foreign
from gbias.spaces import Action, SpaceLike, Stack, exact, map_blocks, read_tensor, split
from gbias.spectra import default_floor


def project(
    x: ArrayLike | Foreign,
    space: SpaceLike | None = None,
    *,
    irreps: IrrepNames | None = None,
    rank: int | None = None,
) -> Any:
    """The part of each sample that lies in some irreps, or in its top singular directions.

    Give either `irreps` or `rank`. Gradients pass through, with the singular directions held constant.

    Args:
        x: (batch, ..., *axes), or an escnn `GeometricTensor`.
        space: How the group acts on it.
        irreps: The labels to keep. A real tensor stays real, so a complex irrep brings its conjugate.
        rank: How many directions to keep, counted as in `Spectrum.rank`. The result is the best approximation
            of the sample's orbit matrix at that rank. It is rounded up so that equal singular values stay
            together.

    Returns:
        A tensor like x. The residual is `x - result`.

    Examples:
        >>> import gbias
        >>> from gbias import groups
        >>> gbias.project([[1.0, 2.0, 3.0, 6.0]], groups.cyclic(4), irreps="k=0")
        tensor([[3., 3., 3., 3.]], dtype=torch.float64)
    """
    projection = Projection(irreps, rank)
    plain, action, wrap = read_tensor(x, space)
    return wrap(projection(plain, action))


class Projection:
    def __init__(self, irreps: IrrepNames | None, rank: int | None, follows_directions: bool = False) -> None:
        self._follows_directions = follows_directions
        if (irreps is None) == (rank is None):
            raise ValueError("Say what to keep: pass either irreps=, a list of labels, or rank=, a number.")
        self._names = [] if irreps is None else irrep_names(irreps)
        self._rank = None if rank is None else whole_number(rank, "rank", minimum=0)
        # Irreps are the same for every row, but a graph's nodes share their top directions.
        self.is_by_sample = rank is not None

    def describe(self) -> str:
        if self._rank is not None:
            return f"The top singular directions, of rank {self._rank:,},"
        return (
            f"The irreps {', '.join(map(str, self._names))}"
            if len(self._names) < 13
            else f"{len(self._names):,} irreps"
        )

    def __call__(self, x: Tensor, action: Action) -> Tensor:
        working = exact(x)
        if broken := (~working.isfinite()).flatten(1).any(dim=1).nonzero().flatten().tolist():
            raise ValueError(f"x has NaN or infinite entries in {name_samples(broken)}. Remove or repair them.")
        if self._rank is None:
            chosen = np.array(find_irreps(action.group, self._names), dtype=np.int64)
            change = partial(_keep_irreps, chosen if x.is_complex() else _with_conjugates(chosen, action))
        else:
            change = partial(
                _keep_top, self._rank, self._follows_directions, max(default_floor(x.dtype), action._round_off)
            )
        result = map_blocks(working, action, change)
        return result.to(x.dtype) if x.is_floating_point() or x.is_complex() else result


def _keep_irreps(chosen: np.ndarray, stacks: list[Stack]) -> Sequence[Tensor]:
    masks = (np.isin(stack.irreps, chosen) | np.isin(stack.twins, chosen) for stack in stacks)
    return [
        stack.matrices * torch.from_numpy(mask).to(stack.weights)[:, None, None]
        for stack, mask in zip(stacks, masks, strict=True)
    ]


def _with_conjugates(chosen: np.ndarray, action: Action) -> np.ndarray:
    """Those in which the real part of a projection of noise has energy."""
    if all(action.group.irreps[index].indicator for index in chosen):
        return chosen
    noise = torch.from_numpy(np.random.RandomState(0).standard_normal((4, *action.shape)))
    stacks = split(map_blocks(noise, action, partial(_keep_irreps, chosen)), action)
    sizes = [stack.matrices.abs().amax(dim=(0, 2, 3)).numpy() for stack in stacks]
    least = 1e-3 * max(size.max() for size in sizes)
    return np.concatenate([chosen, *(s.irreps[size > least] for s, size in zip(stacks, sizes, strict=True))])


def _keep_top(rank: int, follows_directions: bool, floor: float, stacks: list[Stack]) -> Sequence[Tensor]:
    """The directions have no gradient where values meet, so they are constants unless `follows_directions`."""
    factors = [torch.linalg.svd(stack.matrices.detach(), full_matrices=False) for stack in stacks]
    values = torch.cat([factor.S.flatten(1) for factor in factors], dim=1)
    weights = torch.cat([s.weights.repeat_interleave(min(s.matrices.shape[-2:])) for s in stacks])
    descending, order = values.sort(dim=1, descending=True)
    is_needed = weights[order].double().cumsum(dim=1) - weights[order] < rank
    least = descending.masked_fill(~is_needed, torch.inf).amin(dim=1) - floor * descending[:, 0]
    results = []
    for (u, values, _), stack in zip(factors, stacks, strict=True):
        is_kept = least[:, None, None] <= values
        kept = u * is_kept.unsqueeze(-2)
        result = kept @ (kept.mH @ stack.matrices)
        is_followed = follows_directions and stack.matrices.requires_grad
        results.append(result + _turn_of_span(stack.matrices, u, values, is_kept) if is_followed else result)
    return results


def _turn_of_span(blocks: Tensor, u: Tensor, values: Tensor, is_kept: Tensor) -> Tensor:
    """Zero, with the gradient that P·B has through its projector P. That needs only the gap at the cut."""
    unit = values[..., :1].where(values[..., :1] > 0, 1)  # Squares would leave the dtype's range.
    fixed, squares = blocks.detach(), (values / unit).square()
    change = ((blocks - fixed) / unit[..., None]) @ (fixed / unit[..., None]).mH
    change = change + change.mH  # of B·B†
    gaps = squares.unsqueeze(-2) - squares.unsqueeze(-1)
    inside = u.mH @ change @ u
    across = is_kept.unsqueeze(-2) & ~is_kept.unsqueeze(-1)
    outside = (change @ u - u @ inside) * squares.where(
        is_kept & (squares > 0), torch.inf
    ).reciprocal().unsqueeze(-2)
    turn = (u @ (inside * gaps.where(across, torch.inf).reciprocal()) + outside) @ u.mH
    return (turn + turn.mH) @ fixed
