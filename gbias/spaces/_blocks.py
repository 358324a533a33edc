"""A tensor's blocks, and the way back from changed blocks to a tensor, in any space."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from jaxtyping import Float, Inexact, Int
from torch import Tensor

from gbias.common import ArrayLike, as_tensor, full_precision, to_working_dtype, with_exact_products
from gbias.groups import Group, find_irreps

if TYPE_CHECKING:
    from gbias.spaces._base import Action

TOLERANCE = 1e-4  # Matrices that were computed in single precision pass, and raise the round-off floor.


@dataclass(frozen=True)
class Blocks:
    """The blocks B_ρ of one shape. Their singular values times `gain` are the orbit matrix's.

    `twins` names for each block a conjugate irrep that has the same singular values and no block, or is -1.
    """

    values: Inexact[Tensor, "batch *irreps dim columns"]
    irreps: Int[np.ndarray, " irreps"]
    gain: float
    twins: Int[np.ndarray, " irreps"] | None = None


@dataclass(frozen=True)
class Stack:
    """Blocks of one shape, whose singular values are the orbit matrix's. Each counts `weights` times there."""

    matrices: Inexact[Tensor, "batch irreps dim columns"]
    irreps: Int[np.ndarray, " irreps"]
    twins: Int[np.ndarray, " irreps"]
    weights: Float[Tensor, " irreps"]


def channels_to_columns(
    blocks: Inexact[Tensor, "batch channels *irreps dim copies"],
) -> Inexact[Tensor, "batch *irreps dim columns"]:
    if blocks.shape[1] == 1:
        return blocks.squeeze(1)
    if blocks.stride(-2) == 1:  # The copy is far quicker if the innermost axis stays innermost.
        return blocks.mT.movedim(1, -3).flatten(-3, -2).mT
    return blocks.movedim(1, -2).flatten(-2)


def exact(x: Tensor) -> Tensor:
    return with_exact_products(to_working_dtype(x))


def split(x: Tensor, action: Action, in_full: bool = False) -> list[Stack]:
    """`in_full` takes no shortcut: each irrep has its own block, which the irrep's matrices turn."""
    stacks, channels = [], math.prod(x.shape[1:]) // math.prod(action.shape)
    x = x.to(x.dtype.to_complex()) if in_full and action._has_shortcut else x
    with full_precision(x.device):
        for blocks in action._split(x.reshape(len(x), channels, *action.shape)):
            twins = np.full(len(blocks.irreps), -1) if blocks.twins is None else blocks.twins
            weights = torch.from_numpy(np.where(twins >= 0, 2, 1) * blocks.values.shape[-2]).to(x.real)
            stacks.append(Stack(blocks.values.flatten(1, -3) * blocks.gain, blocks.irreps, twins, weights))
    return stacks


def map_blocks(
    x: Tensor, action: Action, change: Callable[[list[Stack]], Sequence[Tensor]], in_full: bool = False
) -> Tensor:
    """The tensor whose blocks are `change` of x's.

    The split keeps inner products up to the weights, so its adjoint, which autograd supplies, inverts it.
    """
    is_tracked = x.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad(), full_precision(x.device):
        source = x if is_tracked else x.detach().clone().requires_grad_()
        stacks = split(source, action, in_full)
        pairs = zip(change(stacks), stacks, strict=True)
        weighted = [changed * (stack.weights / action.group._mass)[:, None, None] for changed, stack in pairs]
        (gradient,) = torch.autograd.grad(
            [s.matrices for s in stacks], source, weighted, create_graph=is_tracked
        )
    return action._from_gradient(gradient)


def blocks_by_label(x: Tensor, action: Action) -> dict[str, Tensor]:
    found: dict[int, Tensor] = {}
    for stack in split(exact(x), action, in_full=True):
        scaled = stack.matrices * math.sqrt(stack.matrices.shape[-2] / action.group._mass)
        scaled = scaled.to(x.dtype.to_complex() if scaled.is_complex() else x.dtype)
        found.update(zip(stack.irreps.tolist(), scaled.unbind(1), strict=True))
    return {action.group.irreps[index].label: found[index] for index in sorted(found)}


def merge_blocks(blocks: Mapping[str, ArrayLike], like: Tensor, action: Action) -> Tensor:
    if not isinstance(blocks, Mapping):
        raise TypeError(f"blocks must be a dict by label, as split returns, received {type(blocks).__name__}.")
    tensors = [as_tensor(block, f"The block of {label}") for label, block in blocks.items()]
    given = dict(zip(find_irreps(action.group, blocks), tensors, strict=True))

    def filled(index: int, zero: Tensor) -> Tensor:
        block = given.pop(index, zero)
        if block.shape != zero.shape:
            raise ValueError(
                f"Wrong shape for the block of {action.group.irreps[index].label}: expected "
                f"{tuple(zero.shape)} for a tensor of shape {tuple(like.shape)}, received {tuple(block.shape)}."
            )
        return (block if zero.is_complex() else block.real).to(zero)

    def change(stack: Stack) -> Tensor:
        parts = map(filled, stack.irreps.tolist(), stack.matrices.detach().unbind(1))
        return torch.stack(list(parts), dim=1) * math.sqrt(action.group._mass / stack.matrices.shape[-2])

    zero = exact(like.new_zeros(like.shape)).requires_grad_(any(block.requires_grad for block in tensors))
    merged = map_blocks(zero, action, lambda stacks: list(map(change, stacks)), in_full=True)
    if given:
        raise ValueError(
            f"{action.name} holds no {action.group.irreps[min(given)].label}. Leave that block out."
        )
    return merged.to(like.dtype)


def stack_blocks(blocks: Mapping[str, Tensor], group: Group) -> list[Blocks]:
    by_shape: dict[tuple[int, ...], dict[int, Tensor]] = {}
    for index, block in zip(find_irreps(group, blocks), blocks.values(), strict=True):
        by_shape.setdefault(block.shape, {})[index] = block
    return [
        Blocks(
            torch.stack(list(alike.values()), dim=1), np.array(list(alike)), math.sqrt(group._mass / shape[1])
        )
        for shape, alike in by_shape.items()
    ]


def check_split(action: Action) -> bool:
    """Tries a subclass's `split` on noise, since a wrong one would give plausible figures."""
    noise = torch.from_numpy(np.random.RandomState(0).standard_normal((3, 2, *action.shape)))
    blocks, name = action.split(noise), f"{type(action).__name__}.split"
    for index, block in zip(find_irreps(action.group, blocks), blocks.values(), strict=True):
        irrep = action.group.irreps[index]
        if block.ndim != 3 or block.shape[:2] != (3, irrep.dim) or not block.numel():
            raise ValueError(
                f"{name} must give {irrep.label} a block (batch, {irrep.dim}, columns), with channels as "
                f"further columns. For x of shape {tuple(noise.shape)} it is {tuple(block.shape)}."
            )
    shares = sum(block.abs().square().sum((1, 2)) for block in blocks.values()) / noise.square().flatten(1).sum(
        1
    )
    if not (shares - 1).abs().max() <= TOLERANCE:
        raise ValueError(
            f"{name} must keep lengths, but its blocks hold {shares[(shares - 1).abs().argmax()]:.3g} of a "
            "sample's squared length. Use an orthonormal basis, and give every irrep that occurs a block."
        )
    return True
