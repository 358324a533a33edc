"""The transform on a direct product: one factor's transform, then the other's."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gbias.fourier._base import Stack, Transform, merge_pairs, plan, split_pairs, transform_of
from gbias.groups import Product

Forward = Callable[[Tensor], list[Stack]]


@plan.register(Product)
class FactorByFactor(Transform):
    group: Product

    def __init__(self, group: Product) -> None:
        super().__init__(group)
        self._left, self._right = transform_of(group.left), transform_of(group.right)
        # Only the factor that goes first sees a real signal, so let it be the one that gains more.
        self._left_first = _share_kept(self._left) <= _share_kept(self._right)

    def forward(self, x: Tensor) -> list[Stack]:
        return self._apply(x, (self._left if self._left_first else self._right).forward)

    def forward_half(self, x: Tensor) -> list[Stack]:
        return self._apply(x, (self._left if self._left_first else self._right).forward_half)

    def _apply(self, x: Tensor, first: Forward) -> list[Stack]:
        x = x.unflatten(-1, (self.group.left.order, self.group.right.order))
        if self._left_first:
            grid = [_along_other_factor(stack, self._right.forward) for stack in first(x.mT)]
            return [_kronecker(pair) for row in grid for pair in row]
        grid = [_along_other_factor(stack, self._left.forward) for stack in first(x)]
        swapped = (pair.movedim((-3, -2, -1), (-6, -5, -4)) for row in zip(*grid, strict=True) for pair in row)
        return [_kronecker(pair) for pair in swapped]

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        remaining = iter(stacks)
        lefts = []
        for _ in self.group.left._families:
            pairs = [split_pairs(next(remaining), right) for right in self.group.right._families]
            rights = [torch.einsum("...mnikjl->...mijnkl", pair) for pair in pairs]
            lefts.append(self._right.inverse(rights).movedim(-1, -4))
        return self._left.inverse(lefts).mT.flatten(-2)

    def half_members(self) -> list[np.ndarray]:
        lefts = self._left.half_members() if self._left_first else Transform.half_members(self._left)
        rights = Transform.half_members(self._right) if self._left_first else self._right.half_members()
        return [
            (left[:, None] * len(family) + right).ravel()
            for left in lefts
            for right, family in zip(rights, self.group.right._families, strict=True)
        ]

    def conjugates(self) -> np.ndarray:
        left, right = self.group.left._starts, self.group.right._starts
        pairs = np.arange(left[-1] * right[-1]).reshape(left[-1], right[-1])
        tiles = itertools.product(itertools.pairwise(left), itertools.pairwise(right))
        pair_of = np.concatenate([pairs[slice(*rows), slice(*columns)].ravel() for rows, columns in tiles])
        conjugate_pairs = pairs[np.ix_(self._left.conjugates(), self._right.conjugates())].ravel()
        return np.argsort(pair_of)[conjugate_pairs[pair_of]]


def _share_kept(transform: Transform) -> float:
    return sum(map(len, transform.half_members())) / transform.group._starts[-1]


def _along_other_factor(stack: Tensor, forward: Forward) -> list[Tensor]:
    """(..., other, m, i, j) to (..., m, i, j, n, k, l) for each family of the other factor."""
    return [pair.unflatten(-4, stack.shape[-3:]) for pair in forward(stack.flatten(-3).mT)]


def _kronecker(pair: Tensor) -> Stack:
    return merge_pairs(torch.einsum("...mijnkl->...mnikjl", pair))
