"""Real signals in Fourier space: |G| real coordinates, which are the blocks √(d_ρ/|G|) f̂(ρ) with no redundancy.

The map from a signal to its coordinates is orthogonal, so descent on either takes the same steps. Complex
parameters would not do: they describe complex filters too, and round-off grows into those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias._tensors import Constant
from gbias.fourier._base import transform_of
from gbias.fourier._real_basis import real_basis
from gbias.groups import FiniteGroup

Coordinates = Float[Tensor, "... rows columns order"]
BlockMatrix = Inexact[Tensor, "... irreps rows*dim columns*dim"]

_SAMPLES = 5


@dataclass(frozen=True)
class Section:
    """The irreps of one dimension and type. Of two conjugates it holds one."""

    dim: int
    indicator: int
    count: int
    basis: Constant | None

    @property
    def multiplicity(self) -> int:
        """How often a singular value of one of these blocks counts in a Schatten norm."""
        return self.dim if self.indicator else 2 * self.dim

    @property
    def size(self) -> int:
        return self.count * self.dim * self.multiplicity

    def pack(self, blocks: Inexact[Tensor, "... count dim dim"]) -> Float[Tensor, "... size"]:
        if self.indicator == 1:
            return blocks.real.flatten(-3)
        independent = blocks[..., ::2, :] if self.indicator else blocks
        return torch.stack([independent.real, independent.imag], dim=-1).flatten(-4)

    def unpack(self, numbers: Float[Tensor, "... size"]) -> Inexact[Tensor, "... count dim dim"]:
        if self.indicator == 1:
            return numbers.unflatten(-1, (self.count, self.dim, self.dim))
        rows = self.dim // 2 if self.indicator else self.dim
        blocks = torch.complex(*numbers.unflatten(-1, (self.count, rows, self.dim, 2)).unbind(-1))
        if not self.indicator:
            return blocks
        below = torch.stack([-blocks[..., 1::2], blocks[..., ::2]], dim=-1).flatten(-2).conj()
        return torch.stack([blocks, below], dim=-2).flatten(-3, -2)


class RealFourier:
    """A matrix of signals has one block for each irrep, with the signals' own blocks as its cells."""

    def __init__(self, group: FiniteGroup) -> None:
        self.group, self._transform = group, transform_of(group)
        dims = group._dims
        indicators = np.concatenate([family.indicators for family in group._families])
        is_kept = np.arange(len(dims)) <= self._transform.conjugates()
        starts = np.cumsum(dims**2) - dims**2
        noise = np.random.RandomState(0).standard_normal((_SAMPLES, group.order))
        samples = self._entries(torch.from_numpy(noise)).numpy()
        self.sections, positions = [], []
        for dim, indicator in np.unique(np.stack([dims, indicators], axis=1), axis=0).tolist():
            members = is_kept & (dims == dim) & (indicators == indicator)
            positions.append((starts[members, None] + np.arange(dim**2)).ravel())
            blocks = samples[:, positions[-1]].reshape(_SAMPLES, -1, dim, dim)
            is_ready = not indicator or np.abs(blocks.imag).max() < 1e-11 * np.abs(blocks).max()
            basis = None if is_ready else Constant(real_basis(blocks, indicator))
            self.sections.append(Section(dim, indicator, int(members.sum()), basis))
        self._positions = Constant(np.concatenate(positions))
        self._sizes = [section.size for section in self.sections]
        shares = [section.dim * (1 if section.indicator == 1 else 2) / group.order for section in self.sections]
        self.plancherel = Constant(np.repeat(np.sqrt(shares), self._sizes))

    def coordinates(self, signal: Float[Tensor, "... order"]) -> Float[Tensor, "... order"]:
        entries = self._entries(signal).index_select(-1, self._positions.like(signal))
        parts = entries.split([section.count * section.dim**2 for section in self.sections], dim=-1)
        numbers = []
        for section, part in zip(self.sections, parts, strict=True):
            blocks = part.unflatten(-1, (section.count, section.dim, section.dim))
            if section.basis is not None:
                blocks = section.basis.like(blocks).mH @ blocks @ section.basis.like(blocks)
            numbers.append(section.pack(blocks))
        return torch.cat(numbers, dim=-1) * self.plancherel.like(signal)

    def signal(self, coordinates: Float[Tensor, "... order"]) -> Float[Tensor, "... order"]:
        parts = []
        for section, blocks in zip(self.sections, self._unpack(coordinates), strict=True):
            blocks = blocks.to(coordinates.dtype.to_complex())
            if section.basis is not None:
                blocks = section.basis.like(blocks) @ blocks @ section.basis.like(blocks).mH
            # A conjugate irrep would add the same real part again.
            parts.append((blocks if section.indicator else 2 * blocks).flatten(-3))
        kept = torch.cat(parts, dim=-1)
        entries = kept.new_zeros(coordinates.shape).index_copy(-1, self._positions.like(kept), kept)
        shapes = [(len(family), family.dim, family.dim) for family in self.group._families]
        stacks = entries.split([members * dim**2 for members, dim, _ in shapes], dim=-1)
        return self._transform.inverse([s.unflatten(-1, to) for s, to in zip(stacks, shapes, strict=True)]).real

    def blocks(self, coordinates: Coordinates) -> list[BlockMatrix]:
        """For each section, f̂(ρ) in its basis."""
        if coordinates.shape[-3:-1] == (1, 1):
            return self._unpack(coordinates.flatten(-3))
        cells = (blocks.movedim((-5, -4), (-4, -2)) for blocks in self._unpack(coordinates))
        return [blocks.flatten(-2).flatten(-3, -2) for blocks in cells]

    def from_blocks(self, matrices: Sequence[BlockMatrix]) -> Coordinates:
        dim = self.sections[0].dim
        rows, columns = (size // dim for size in matrices[0].shape[-2:])
        numbers = []
        for section, blocks in zip(self.sections, matrices, strict=True):
            if rows * columns > 1:
                cells = blocks.unflatten(-1, (columns, section.dim)).unflatten(-3, (rows, section.dim))
                blocks = cells.movedim((-4, -2), (-5, -4))
            numbers.append(section.pack(blocks))
        coordinates = torch.cat(numbers, dim=-1)
        coordinates = coordinates * self.plancherel.like(coordinates)
        return coordinates if rows * columns > 1 else coordinates.unflatten(-1, (1, 1, self.group.order))

    def _unpack(self, coordinates: Tensor) -> list[Tensor]:
        parts = (coordinates / self.plancherel.like(coordinates)).split(self._sizes, dim=-1)
        return [section.unpack(part) for section, part in zip(self.sections, parts, strict=True)]

    def _entries(self, signal: Tensor) -> Tensor:
        return torch.cat([stack.flatten(-3) for stack in self._transform.forward(signal)], dim=-1)


def real_fourier(group: FiniteGroup) -> RealFourier:
    if "real" not in group._cache:
        group._cache["real"] = RealFourier(group)
    return group._cache["real"]
