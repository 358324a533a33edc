"""The product of two signals' blocks, written out as one list of terms in their real coordinates.

On a small group the time goes into calling torch, and this takes five calls where the blocks take dozens.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import Constant
from gbias.fourier._real import RealFourier
from gbias.fourier._section import Section


class TermProduct:
    def __init__(self, fourier: RealFourier) -> None:
        starts = np.cumsum([0, *(section.size for section in fourier.sections)])
        terms = [_terms(section, start) for section, start in zip(fourier.sections, starts, strict=False)]
        left, right, result = np.concatenate(terms, axis=1).astype(np.int64)
        self._left, self._right, self._result = (Constant(np.abs(codes) - 1) for codes in (left, right, result))
        self._factors = Constant(np.sign(left * right) / fourier.plancherel.array[result - 1])

    def __call__(self, a: Float[Tensor, "... size"], b: Float[Tensor, "... size"]) -> Tensor:
        """The coordinates of â b̂."""
        terms = a.index_select(-1, self._left.like(a)) * b.index_select(-1, self._right.like(a))
        return torch.zeros_like(a).index_add(-1, self._result.like(a), terms * self._factors.like(a))


def count_terms(fourier: RealFourier) -> int:
    return sum(part.size * part.dim * (1 if part.indicator == 1 else 2) for part in fourier.sections)


def term_product(fourier: RealFourier) -> TermProduct:
    if "terms" not in fourier.group._cache:
        fourier.group._cache["terms"] = TermProduct(fourier)
    return fourier.group._cache["terms"]


def _terms(section: Section, start: int) -> Float[np.ndarray, "3 terms"]:
    """Follows signed, 1-based positions through `unpack`, the matrix product and `pack`."""
    positions = torch.from_numpy(start + 1.0 + np.arange(section.size))
    blocks = section.unpack(positions)
    a, b = torch.broadcast_tensors(blocks.movedim(-1, 0)[..., None], blocks.movedim(-2, 0)[..., None, :])
    if section.indicator != 1:
        # ab = Re(a) b + Im(a) ib
        a, b = torch.cat([a.real, a.imag]) * (1 + 1j), torch.cat([b, 1j * b])
    return torch.stack(torch.broadcast_tensors(section.pack(a), section.pack(b), positions)).flatten(1).numpy()
