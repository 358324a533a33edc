"""The transform on a group that is limited to some of its irreps: a selection from the whole group's."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gbias.common import Constant
from gbias.fourier._base import Stack, Transform, plan, transform_of
from gbias.groups import Band


@plan.register(Band)
class Selection(Transform):
    group: Band

    def __init__(self, group: Band) -> None:
        super().__init__(group)
        self._whole = transform_of(group._whole)
        self._members = {family: Constant(members) for family, members in group._members.items()}
        self.has_real_matrices = self._whole.has_real_matrices
        self.keeps_real = bool((self.conjugates() >= 0).all())

    def forward(self, x: Tensor) -> list[Stack]:
        return self._selected(self._whole.forward(x))

    def forward_half(self, x: Tensor) -> list[Stack]:
        return self._selected(self._whole.forward_half(x)) if self.has_real_matrices else self.forward(x)

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        return self._whole.inverse(self._padded(stacks))

    def real_inverse(self, stacks: Sequence[Stack]) -> Tensor:
        return self._whole.real_inverse(self._padded(stacks))

    def conjugates(self) -> np.ndarray:
        # The spare entry is for the -1 of a product whose factor lacks a conjugate already.
        positions = np.full(len(self.group._whole._dims) + 1, -1)
        positions[self.group._kept] = np.arange(len(self.group._kept))
        return positions[self._whole.conjugates()[self.group._kept]]

    def _selected(self, stacks: Sequence[Stack]) -> list[Stack]:
        return [stacks[f].index_select(-3, members.like(stacks[f])) for f, members in self._members.items()]

    def _padded(self, stacks: Sequence[Stack]) -> list[Stack]:
        families, batch = self.group._whole._families, stacks[0].shape[:-3]
        padded = [stacks[0].new_zeros(*batch, len(family), family.dim, family.dim) for family in families]
        for (family, members), stack in zip(self._members.items(), stacks, strict=True):
            padded[family] = padded[family].index_copy(-3, members.like(stack), stack)
        return padded
