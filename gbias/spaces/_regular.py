"""Signals on a group, under left translation. The blocks are the Fourier coefficients."""

from functools import cached_property

import numpy as np
from torch import Tensor

from gbias.fourier._base import transform_of
from gbias.groups import FiniteGroup
from gbias.spaces._base import Action, Blocks, channels_to_columns


class Regular(Action):
    group: FiniteGroup

    def __init__(self, group: FiniteGroup) -> None:
        self.group = group
        self.name = f"signals on {group.name}"
        self.shape = group.grid_shape

    @cached_property
    def _half(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each family, the irreps that a real signal's transform keeps, and their twins."""
        transform = transform_of(self.group)
        kept = [start + part for start, part in zip(self.group._starts, transform.half_members(), strict=False)]
        everything = np.concatenate(kept)
        twins = np.full(self.group._starts[-1], -1)
        if len(everything) < len(twins):
            conjugates = transform.conjugates()
            twins = np.where(np.isin(conjugates, everything), twins, conjugates)
        return [(irreps, twins[irreps]) for irreps in kept]

    def _split(self, x: Tensor) -> list[Blocks]:
        transform = transform_of(self.group)
        if x.is_complex():
            return [
                Blocks(channels_to_columns(stack), start + np.arange(stack.shape[-3]), 1.0)
                for stack, start in zip(transform.forward(x), self.group._starts, strict=False)
            ]
        return [
            Blocks(channels_to_columns(stack), irreps, 1.0, twins)
            for stack, (irreps, twins) in zip(transform.forward_half(x), self._half, strict=True)
        ]


def regular(group: FiniteGroup) -> Regular:
    return group._cache.setdefault("regular", Regular(group))
