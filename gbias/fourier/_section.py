"""The real numbers that a real signal's blocks are made of, by the type of their irrep."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias.common import Constant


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
