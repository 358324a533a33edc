"""The transforms on SO(3), O(3) and SU(2), each of which reads its blocks from the same sums."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier._base import Stack, Transform, plan
from gbias.fourier._euler import EulerSums, Readout
from gbias.groups import O3, SO3, SU2, Spatial, real_basis

_POINTS_AT_ONCE = 2**18  # so that a large batch's intermediate arrays stay in the processor's cache


class SpatialFFT(Transform):
    """A complex signal goes as its real and its imaginary part."""

    group: Spatial

    def __getstate__(self) -> dict[str, object]:
        """Without the tables, which are large and are made again on first use."""
        return {name: value for name, value in vars(self).items() if name != "_sums"}

    def forward(self, x: Tensor) -> list[Stack]:
        if x.is_complex():
            parts = zip(self.forward_half(x.real), self.forward_half(x.imag), strict=True)
            return [real + 1j * imaginary for real, imaginary in parts]
        return self._stacks(self._entries(x).to(x.dtype.to_complex()))

    def forward_half(self, x: Tensor) -> list[Stack]:
        return self._stacks(self._entries(x))

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        entries = self._flat(stacks)
        return torch.complex(self._signal(entries), self._signal(-1j * entries))

    def real_inverse(self, stacks: Sequence[Stack]) -> Tensor:
        return self._signal(self._flat(stacks))

    @abstractmethod
    def _entries(self, x: Float[Tensor, "... grid"]) -> Tensor:
        """(..., members, entries of every degree)."""

    @abstractmethod
    def _signal(self, entries: Tensor) -> Float[Tensor, "... grid"]:
        """The real part of the inverse."""

    @property
    @abstractmethod
    def _sums(self) -> EulerSums: ...

    def _analyse(self, x: Tensor, size: int) -> Tensor:
        return self._in_parts(self._sums.forward, x, 3, (size,))

    def _synthesise(self, numbers: Tensor) -> Tensor:
        return self._in_parts(self._sums.inverse, numbers, 1, self.group.grid_shape[-3:])

    def _in_parts(self, run: Callable[[Tensor], Tensor], x: Tensor, axes: int, shape: Sequence[int]) -> Tensor:
        batch = x.shape[:-axes]
        if not math.prod(batch):
            return x.flatten(-axes)[..., :1].expand(*batch, math.prod(shape)).reshape(*batch, *shape)
        size = max(_POINTS_AT_ONCE // math.prod(self.group.grid_shape[-3:]), 1) if x.is_cpu else x.numel()
        first, *others = map(run, x.reshape(-1, *x.shape[-axes:]).split(size))
        return (torch.cat([first, *others]) if others else first).reshape(*batch, *shape)

    @cached_property
    def _sizes(self) -> list[int]:
        return [family.dim**2 for family in self.group._families]

    def _stacks(self, entries: Tensor) -> list[Stack]:
        parts = zip(entries.split(self._sizes, dim=-1), self.group._families, strict=True)
        return [part.view(*part.shape[:-1], family.dim, family.dim) for part, family in parts]

    def _flat(self, stacks: Sequence[Stack]) -> Tensor:
        return torch.cat([stack.flatten(-2) for stack in stacks], dim=-1)


@plan.register(SO3)
class RotationFFT(SpatialFFT):
    has_real_matrices = True

    @cached_property
    def _sums(self) -> EulerSums:
        shape, spins = self.group.grid_shape[-3:], 2 * np.arange(self.group.max_degree + 1)
        return EulerSums(shape, self.group._rings, lambda m, n: (m // 2, n // 2), spins, _real_readout)

    def _entries(self, x: Tensor) -> Tensor:
        return self._analyse(x, sum(self._sizes)).unsqueeze(-2)

    def _signal(self, entries: Tensor) -> Tensor:
        return self._synthesise(entries.real.squeeze(-2))


@plan.register(O3)
class ParityFFT(RotationFFT):
    def _entries(self, x: Tensor) -> Tensor:
        return _sum_and_difference(self._analyse(x, sum(self._sizes))) / 2

    def _signal(self, entries: Tensor) -> Tensor:
        return self._synthesise(_sum_and_difference(entries.real))


@plan.register(SU2)
class SpinorFFT(SpatialFFT):
    @cached_property
    def _sums(self) -> EulerSums:
        shape, rings, spins = self.group.grid_shape, self.group._rings, np.arange(self.group.max_degree + 1)
        return EulerSums(shape, rings, lambda m, n: ((m + n) // 2, (m - n) // 2), spins, _complex_readout)

    def _entries(self, x: Tensor) -> Tensor:
        return torch.complex(*self._analyse(x, 2 * sum(self._sizes)).unflatten(-1, (1, -1, 2)).unbind(-1))

    def _signal(self, entries: Tensor) -> Tensor:
        return self._synthesise(torch.stack([entries.real, entries.imag], dim=-1).flatten(-3))


def _sum_and_difference(pairs: Float[Tensor, "... 2 entries"]) -> Tensor:
    first, second = pairs.unbind(-2)
    return torch.stack([first + second, first - second], dim=-2)


def _real_readout(spin: int) -> Readout:
    """An entry of W D W† has four terms, in two conjugate pairs. At a zero index, terms coincide."""
    degree = spin // 2
    basis, m = real_basis(degree), np.arange(-degree, degree + 1)
    rows, columns = np.broadcast_arrays(np.abs(m)[:, None], np.stack([m, -m])[:, None])
    left = basis[degree + m[:, None], degree + rows] * np.where(rows, 2, 1)
    right = basis[degree + m, degree + columns].conj() / np.where(columns, 1, 2)
    return Readout(spin, *(array.reshape(2, -1) for array in (2 * rows, 2 * columns, left * right)))


def _complex_readout(spin: int) -> Readout:
    """The real and the imaginary part of each entry."""
    m = np.arange(spin, -spin - 1, -2)
    return Readout(spin, *(array.reshape(1, -1) for array in np.meshgrid(m, m, [1, -1j], indexing="ij")))
