"""A tensor's blocks, and the way back from changed blocks to a tensor, in any space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Inexact, Int
from torch import Tensor

from gbias.common import as_tensor, check_not_empty, full_precision, to_working_dtype, with_exact_products
from gbias.plugin import first_answer, plugins_for
from gbias.spaces._base import Action
from gbias.spaces._convert import as_space


@dataclass(frozen=True)
class Stack:
    """Blocks of one shape, whose singular values are the orbit matrix's. Each counts `weights` times there."""

    matrices: Inexact[Tensor, "batch irreps dim columns"]
    irreps: Int[np.ndarray, " irreps"]
    twins: Int[np.ndarray, " irreps"]
    weights: Float[Tensor, " irreps"]


def read_tensor(x: Any, space: Any) -> tuple[Tensor, Action, Callable[[Tensor], Any]]:
    """The plain tensor, the action on it, and a function that wraps a result as x was wrapped."""
    plain, feature_type = first_answer("unwrap", x) or (as_tensor(x, "x"), None)
    if space is None and feature_type is None:
        raise TypeError('Say how the group acts on x: pass space=, such as a group or spaces.image("p4m").')
    check_not_empty(plain, "x")
    action = as_space(feature_type if space is None else space)._bind(tuple(plain.shape), narrow=space is None)
    if feature_type is None:
        return plain, action, lambda result: result
    return plain, action, lambda result: plugins_for([x])[0].wrap(result, feature_type)


def exact(x: Tensor) -> Tensor:
    return with_exact_products(to_working_dtype(x))


def split(x: Tensor, action: Action) -> list[Stack]:
    stacks = []
    with full_precision(x.device):
        for blocks in action._split(x.reshape(len(x), -1, *action.shape)):
            values = (
                blocks.values if blocks.imaginary is None else torch.complex(blocks.values, blocks.imaginary)
            )
            twins = np.full(len(blocks.irreps), -1) if blocks.twins is None else blocks.twins
            weights = torch.from_numpy(np.where(twins >= 0, 2, 1) * values.shape[-2]).to(x.real)
            stacks.append(Stack(values.flatten(1, -3) * blocks.gain, blocks.irreps, twins, weights))
    return stacks


def map_blocks(x: Tensor, action: Action, change: Callable[[list[Stack]], Sequence[Tensor]]) -> Tensor:
    """The tensor whose blocks are `change` of x's.

    The split keeps inner products up to the weights, so its adjoint, which autograd supplies, inverts it.
    """
    is_tracked = x.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad(), full_precision(x.device):
        source = x if is_tracked else x.detach().clone().requires_grad_()
        stacks = split(source, action)
        pairs = zip(change(stacks), stacks, strict=True)
        weighted = [changed * (stack.weights / action.group._mass)[:, None, None] for changed, stack in pairs]
        (gradient,) = torch.autograd.grad(
            [s.matrices for s in stacks], source, weighted, create_graph=is_tracked
        )
    return action._from_gradient(gradient)
