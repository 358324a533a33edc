"""The transform on a dihedral group: one FFT over the turns, and one over the flipped turns."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gbias.fourier._base import Stack, Transform, plan, transform_of
from gbias.fourier._dense import Dense
from gbias.groups import Abelian, Dihedral

_LARGEST_DENSE = 32


@plan.register(Dihedral)
class DihedralFFT(Transform):
    group: Dihedral

    def __init__(self, group: Dihedral) -> None:
        super().__init__(group)
        self._fft = transform_of(Abelian([group.turns]))
        self._real_frequencies = [0] if group.turns % 2 else [0, group.turns // 2]
        # As a product's second factor it gets many short complex signals, on which a matrix beats the FFT.
        self._dense = Dense(group) if group.order <= _LARGEST_DENSE else None

    def forward(self, x: Tensor) -> list[Stack]:
        if x.is_complex() and self._dense:
            return self._dense.forward(x)
        if x.is_complex():
            return list(map(torch.complex, self.forward_half(x.real), self.forward_half(x.imag)))
        return [stack.to(x.dtype.to_complex()) for stack in self.forward_half(x)]

    def forward_half(self, x: Tensor) -> list[Stack]:
        (waves,) = self._fft.forward_half(x.unflatten(-1, (2, self.group.turns)))
        turned, flipped = waves[..., 0, 0].unbind(-2)
        even, odd = turned + flipped, turned - flipped
        lines = torch.stack([part.real[..., self._real_frequencies] for part in (even, odd)], dim=-1)
        stacks = [lines.flatten(-2)[..., None, None]]
        if planes := (self.group.turns - 1) // 2:
            even, odd = even[..., 1 : planes + 1], odd[..., 1 : planes + 1]
            entries = torch.stack([even.real, odd.imag, -even.imag, odd.real], dim=-2)
            stacks.append(entries.mT.unflatten(-1, (2, 2)))
        return stacks

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        # Row 0 is the FFT of turned + flipped, and row 1 that of turned - flipped.
        lines = stacks[0][..., 0, 0].unflatten(-1, (len(self._real_frequencies), 2)).mT
        waves = [lines[..., :1], lines[..., 1:]]
        if len(stacks) > 1:
            (a, b), (c, d) = (row.unbind(-1) for row in stacks[1].unbind(-2))
            real, imaginary = torch.stack([a, d], dim=-2), 1j * torch.stack([-c, b], dim=-2)
            waves = [waves[0], real + imaginary, waves[1], (real - imaginary).flip(-1)]
        even, odd = self._fft.inverse([torch.cat(waves, dim=-1)[..., None, None]]).unbind(-2)
        return torch.cat([even + odd, even - odd], dim=-1) / 2
