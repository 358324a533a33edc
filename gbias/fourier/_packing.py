"""Real coordinates for blocks of any shape, one an irrep, whose squares add up to Σ d_ρ ‖block‖² / |G|."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Inexact, Int
from torch import Tensor

from gbias.common import Constant
from gbias.fourier._section import Section

Coordinates = Float[Tensor, "... rows columns size"]
BlockMatrix = Inexact[Tensor, "... irreps block_rows block_columns"]


class Packing:
    """A matrix of vectors has one block for each irrep, with the vectors' own blocks as its cells."""

    def __init__(self, sections: Sequence[Section], mass: float) -> None:
        self.sections, self.mass = list(sections), mass
        self._sizes = [section.size for section in sections]
        self.size = sum(self._sizes)
        shares = [section.dim * (1 if section.indicator == 1 else 2) / mass for section in sections]
        self.plancherel = Constant(np.repeat(np.sqrt(shares), self._sizes))

    def reshaped(self, shapes: Sequence[Sequence[int]]) -> "Packing":
        """The same irreps, with blocks of one given shape in each section."""
        pairs = zip(self.sections, shapes, strict=True)
        return Packing(
            [replace(section, shape=tuple(shape), basis=None) for section, shape in pairs], self.mass
        )

    def owners(self) -> Int[np.ndarray, " size"]:
        """The block that each coordinate belongs to, counted through the sections."""
        sizes = np.concatenate([np.full(s.count, s.size // s.count) for s in self.sections])
        return np.repeat(np.arange(len(sizes)), sizes)

    def blocks(self, coordinates: Coordinates) -> list[BlockMatrix]:
        """For each section, f̂(ρ) in its basis."""
        if coordinates.shape[-3:-1] == (1, 1):
            return self._unpack(coordinates.flatten(-3))
        cells = (blocks.movedim((-5, -4), (-4, -2)) for blocks in self._unpack(coordinates))
        return [blocks.flatten(-2).flatten(-3, -2) for blocks in cells]

    def from_blocks(self, matrices: Sequence[BlockMatrix]) -> Coordinates:
        rows, columns = (matrices[0].shape[axis] // self.sections[0].shape[axis] for axis in (-2, -1))
        numbers = []
        for section, blocks in zip(self.sections, matrices, strict=True):
            if rows * columns != 1:
                height, width = section.shape
                cells = blocks.unflatten(-1, (columns, width)).unflatten(-3, (rows, height))
                blocks = cells.movedim((-4, -2), (-5, -4))
            numbers.append(section.pack(blocks))
        coordinates = torch.cat(numbers, dim=-1)
        coordinates = coordinates * self.plancherel.like(coordinates)
        return coordinates if rows * columns != 1 else coordinates.unflatten(-1, (1, 1, self.size))

    def _unpack(self, coordinates: Tensor) -> list[Tensor]:
        parts = (coordinates / self.plancherel.like(coordinates)).split(self._sizes, dim=-1)
        return [section.unpack(part) for section, part in zip(self.sections, parts, strict=True)]


class RealTransform(Packing, ABC):
    """An orthogonal map from real tensors to such coordinates. An equivariant map acts on a block's columns."""

    irreps: Int[np.ndarray, "blocks 2"]
    """Where each block's irrep and its conjugate stand in the group's `irreps`."""
    maps: Packing
    """That of the equivariant maps from these tensors to themselves."""
    gain: float = 1
    """The blocks' singular values times this are the orbit matrix's."""

    @abstractmethod
    def coordinates(self, signal: Float[Tensor, "... shape"]) -> Float[Tensor, "... size"]:
        """Of the signal's part in the band."""

    @abstractmethod
    def signal(self, coordinates: Float[Tensor, "... size"]) -> Float[Tensor, "... shape"]: ...
