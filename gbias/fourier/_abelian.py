"""The transform on an abelian group: an FFT with one axis for each cyclic factor."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gbias.common import Constant
from gbias.fourier._base import Stack, Transform, plan
from gbias.groups import Abelian

_AXES_AT_ONCE = 3  # the most that every one of torch's backends takes


@plan.register(Abelian)
class AbelianFFT(Transform):
    group: Abelian

    def __init__(self, group: Abelian) -> None:
        super().__init__(group)
        self._cells = None if group._cells is None else Constant(group._cells)
        self._occupants = None if group._occupants is None else Constant(group._occupants)

    def forward(self, x: Tensor) -> list[Stack]:
        return [self._along_grid(self._on_grid(x), torch.fft.fftn, torch.fft.fftn)[..., None, None]]

    def forward_half(self, x: Tensor) -> list[Stack]:
        return [self._along_grid(self._on_grid(x), torch.fft.rfftn, torch.fft.fftn)[..., None, None]]

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        x = self._along_grid(stacks[0][..., 0, 0], torch.fft.ifftn, torch.fft.ifftn)
        return x if self._cells is None else x[..., self._cells.like(x)]

    def half_members(self) -> list[np.ndarray]:
        last = self.group.moduli[-1]
        return [np.arange(self.group.order).reshape(-1, last)[:, : last // 2 + 1].ravel()]

    def conjugates(self) -> np.ndarray:
        return self.group._negate(np.arange(self.group.order))

    def _on_grid(self, x: Tensor) -> Tensor:
        return x if self._occupants is None else x[..., self._occupants.like(x)]

    def _along_grid(self, x: Tensor, first: Callable[..., Tensor], rest: Callable[..., Tensor]) -> Tensor:
        """`first` over the last few axes of the grid, then `rest` over any others."""
        if not math.prod(x.shape[:-1]):
            # MKL refuses an empty batch.
            size = self._along_grid(x.new_zeros(x.shape[-1]), first, rest).shape[-1]
            return x[..., :size].to(x.dtype.to_complex())
        axes = len(self.group.moduli)
        x = x.unflatten(-1, self.group.moduli)
        for done in range(0, axes, _AXES_AT_ONCE):
            x = (rest if done else first)(x, dim=tuple(range(-min(axes, done + _AXES_AT_ONCE), -done)))
        return x.flatten(-axes)
