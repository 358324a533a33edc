"""The transform on SO(2) and O(2): a band of the one on their grid, which is a cyclic or dihedral group."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gbias.fourier._base import Stack, Transform, plan, transform_of
from gbias.groups import O2, SO2, Band, Circle, cyclic, dihedral


class CircleFFT(Transform):
    def __init__(self, group: Circle, grid: Band) -> None:
        super().__init__(group)
        self._grid, self._points = transform_of(grid), grid.order

    def forward(self, x: Tensor) -> list[Stack]:
        return self._grid.forward(x.flatten(-len(self.group.grid_shape)) / self._points)

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        return (self._grid.inverse(stacks) * self._points).unflatten(-1, self.group.grid_shape)

    def conjugates(self) -> np.ndarray:
        return self._grid.conjugates()


@plan.register
def _turns(group: SO2) -> Transform:
    (steps,) = group.grid_shape
    return CircleFFT(group, Band(cyclic(steps), np.array(group._frequencies) % steps, group.name))


@plan.register
def _turns_and_flips(group: O2) -> Transform:
    grid = dihedral(group.grid_shape[-1])
    transform = CircleFFT(
        group, Band(grid, np.r_[0, 1, grid._starts[1] + np.arange(group.max_degree)], group.name)
    )
    transform.has_real_matrices = True
    return transform
