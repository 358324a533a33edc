"""The transform on a direct product: one factor's transform, then the other's."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gbias.fourier._base import Stack, Transform, merge_pairs, plan, split_pairs, transform_of
from gbias.groups import LieProduct, Product

Forward = Callable[[Tensor], list[Stack]]


@plan.register(Product)
@plan.register(LieProduct)
class FactorByFactor(Transform):
    group: Product | LieProduct

    def __init__(self, group: Product | LieProduct) -> None:
        super().__init__(group)
        self._left, self._right = transform_of(group.left), transform_of(group.right)
        if isinstance(group, LieProduct):
            self._left, self._right = _AsFactor(self._left), _AsFactor(self._right)
        self.keeps_real = self._left.keeps_real and self._right.keeps_real
        self._points = [math.prod(factor.grid_shape) for factor in (group.left, group.right)]
        # Only the factor that goes first sees a real signal, so let it be the one that gains more.
        self._left_first = _share_kept(self._left) <= _share_kept(self._right)

    def forward(self, x: Tensor) -> list[Stack]:
        return self._apply(x, (self._left if self._left_first else self._right).forward)

    def forward_half(self, x: Tensor) -> list[Stack]:
        return self._apply(x, (self._left if self._left_first else self._right).forward_half)

    def _apply(self, x: Tensor, first: Forward) -> list[Stack]:
        x = x.flatten(-len(self.group.grid_shape)).unflatten(-1, self._points)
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
        return self._left.inverse(lefts).mT.flatten(-2).unflatten(-1, self.group.grid_shape)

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
        rows, columns = np.ix_(self._left.conjugates(), self._right.conjugates())
        conjugates = np.argsort(pair_of)[pairs[rows, columns]]
        return np.where((rows < 0) | (columns < 0), -1, conjugates).ravel()[pair_of]


class _AsFactor(Transform):
    """A factor's transform in a compact product: over one flat axis, and with a measure of mass 1."""

    def __init__(self, whole: Transform) -> None:
        super().__init__(whole.group)
        self._whole, self.keeps_real = whole, whole.keeps_real

    def forward(self, x: Tensor) -> list[Stack]:
        return self._whole.forward(x.unflatten(-1, self.group.grid_shape) / self.group._mass)

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        return self._whole.inverse(stacks).flatten(-len(self.group.grid_shape)) * self.group._mass

    def conjugates(self) -> np.ndarray:
        return self._whole.conjugates()


def _share_kept(transform: Transform) -> float:
    return sum(map(len, transform.half_members())) / transform.group._starts[-1]


def _along_other_factor(stack: Tensor, forward: Forward) -> list[Tensor]:
    """(..., other, m, i, j) to (..., m, i, j, n, k, l) for each family of the other factor."""
    return [pair.unflatten(-4, stack.shape[-3:]) for pair in forward(stack.flatten(-3).mT)]


def _kronecker(pair: Tensor) -> Stack:
    return merge_pairs(torch.einsum("...mijnkl->...mnikjl", pair))
