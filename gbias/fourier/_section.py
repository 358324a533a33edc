"""The real numbers that a real signal's blocks are made of, by the type of their irrep."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float, Inexact
from torch import Tensor

from gbias.common import Constant


@dataclass(frozen=True)
class Section:
    """The irreps of one dimension and type whose blocks have one shape. Of two conjugates it holds one."""

    dim: int
    indicator: int
    count: int
    shape: tuple[int, ...]
    basis: Constant | None = None

    @property
    def multiplicity(self) -> int:
        """How often a singular value of one of these blocks counts in a Schatten norm."""
        return self.dim if self.indicator else 2 * self.dim

    @property
    def size(self) -> int:
        return self.count * self.shape[0] * self.shape[1] * (1 if self.indicator else 2)

    def pack(self, blocks: Inexact[Tensor, "... count rows columns"]) -> Float[Tensor, "... size"]:
        if self.indicator == 1:
            return blocks.real.flatten(-3)
        independent = blocks[..., ::2, :] if self.indicator else blocks
        return torch.stack([independent.real, independent.imag], dim=-1).flatten(-4)

    def unpack(self, numbers: Float[Tensor, "... size"]) -> Inexact[Tensor, "... count rows columns"]:
        rows, columns = self.shape
        if self.indicator == 1:
            return numbers.unflatten(-1, (self.count, rows, columns))
        rows = rows // 2 if self.indicator else rows
        blocks = torch.complex(*numbers.unflatten(-1, (self.count, rows, columns, 2)).unbind(-1))
        if not self.indicator:
            return blocks
        below = torch.stack([-blocks[..., 1::2], blocks[..., ::2]], dim=-1).flatten(-2).conj()
        return torch.stack([blocks, below], dim=-2).flatten(-3, -2)


def real_basis(samples: Complex[np.ndarray, "samples irreps dim dim"], indicator: int) -> np.ndarray:
    """Unitary V such that V† f̂ V is real, or made of 2×2 cells [[a, b], [-b̄, ā]], for every real f.

    `samples` are the blocks of some random real signals. The eigenspaces of one block's Hermitian part are the
    lines of such a basis (planes, for quaternions), and another block's first column fixes their phases. The
    result does not depend on LAPACK's choice of eigenvectors, so saved coordinates open anywhere.
    """
    cell = 1 if indicator == 1 else 2
    first, *others = samples
    irreps, dim = first.shape[:2]
    vectors = np.linalg.eigh(first + _adjoint(first))[1]
    spans = vectors.reshape(irreps, dim, dim // cell, cell).swapaxes(1, 2)
    anchor = spans[:, 0] @ _unitary_factor(_adjoint(spans[:, 0]) @ first[..., :cell])
    links = _adjoint(spans) @ (np.stack(others) @ anchor)[:, :, None]
    # A link near zero has few digits in its phase.
    strongest = np.linalg.norm(links, axis=(-2, -1), keepdims=True).argmax(axis=0)
    spans = spans @ _unitary_factor(np.take_along_axis(links, strongest[None], axis=0)[0])
    return spans.swapaxes(1, 2).reshape(irreps, dim, dim)


def _unitary_factor(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def _adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(-2, -1)
