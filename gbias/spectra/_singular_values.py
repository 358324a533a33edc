"""Singular values of many small blocks. Batched LAPACK is slow on the smallest, which have closed forms.

With two rows, the Gram matrix gives the larger value in full but would halve the smaller's digits. That one
comes from the area which the rows span.
"""

import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias.spectra import _three_columns

_LARGEST_BATCHED = 32  # CUDA takes the SVDs of larger matrices one at a time.
_MATRICES_AT_ONCE = 2**14  # CUDA's batched eigh fails from about twice as many.


def squared_singular_values(
    blocks: Inexact[Tensor, "batch *irreps rows columns"],
) -> list[Float[Tensor, "batch *irreps"]]:
    """σ² for every block's largest value, then for its second largest, and so on. Every device does the same.

    Entries must be of moderate size: fourth powers are formed.
    """
    tall = blocks if blocks.shape[-2] >= blocks.shape[-1] else blocks.mT
    if tall.shape[-1] == 1:
        return [_squared_length(tall[..., 0])]
    if tall.shape[-1] == 2:
        return _two_vectors(*tall.unbind(-1))
    if _three_columns.suits(tall):
        return _three_columns.squared_values(tall)
    solve = _from_gram if tall.dtype.to_real() == torch.float32 else _from_triangle
    values = torch.cat(list(map(solve, tall.flatten(0, -3).split(_MATRICES_AT_ONCE))))
    return list(values.unflatten(0, tall.shape[:-2]).unbind(-1))


def differentiable_singular_values(
    blocks: Inexact[Tensor, "... rows columns"],
) -> Float[Tensor, "... values"]:
    """In no fixed order. The gradient is U V†, with no division by a gap between values."""
    if 1 in blocks.shape[-2:]:
        return torch.linalg.vector_norm(blocks, dim=(-2, -1))[..., None]
    tall = blocks if blocks.shape[-2] >= blocks.shape[-1] else blocks.mT
    if tall.shape[-2] > _LARGEST_BATCHED and tall.dtype.to_real() == torch.float32:
        squares = _gram_eigenvalues(tall)
        return (squares.where(squares > 0, 1).sqrt() * (squares > 0)).float()
    return torch.linalg.svdvals(blocks)


def eigh(
    matrices: Inexact[Tensor, "... size size"],
) -> tuple[Float[Tensor, "... size"], Inexact[Tensor, "... size size"]]:
    """`torch.linalg.eigh` for a batch of any size."""
    chunks = map(torch.linalg.eigh, matrices.flatten(0, -3).split(_MATRICES_AT_ONCE))
    values, vectors = map(torch.cat, zip(*chunks, strict=True))
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def _from_gram(tall: Inexact[Tensor, "blocks rows size"]) -> Float[Tensor, "blocks size"]:
    return _gram_eigenvalues(tall).flip(-1).float().clamp_min(0)


def _gram_eigenvalues(tall: Inexact[Tensor, "... rows size"]) -> Float[Tensor, "... size"]:
    """A Gram matrix halves the small values' digits. In double precision that leaves enough for single."""
    wide = tall.to(torch.promote_types(tall.dtype, torch.float64))
    return torch.linalg.eigvalsh(wide.mH @ wide)


def _from_triangle(tall: Inexact[Tensor, "blocks rows size"]) -> Float[Tensor, "blocks size"]:
    """The triangle of a QR has the same values and every digit, but no gradient."""
    if tall.shape[-1] <= _LARGEST_BATCHED < tall.shape[-2] and not tall.requires_grad:
        tall = torch.linalg.qr(tall, mode="r").R
    return torch.linalg.svdvals(tall).square()


def _two_vectors(u: Tensor, v: Tensor) -> list[Tensor]:
    tiny = torch.finfo(u.dtype).tiny
    uu, vv, uv = _squared_length(u), _squared_length(v), torch.linalg.vecdot(u, v)[..., None]
    height = v - u * (uv / uu.clamp_min(tiny)[..., None])
    gap = uu - vv
    radicand = _squared_length(uv).addcmul_(gap, gap, value=0.25)
    # Where the two values meet, the root has no gradient, and their sum needs none from it.
    root = radicand.clamp_min(tiny).sqrt() if radicand.requires_grad else radicand.sqrt_()
    larger = root.add(gap, alpha=0.5).add_(vv)
    return [larger, torch.minimum(uu * _squared_length(height) / larger.clamp_min(tiny), larger)]


def _squared_length(vectors: Tensor) -> Tensor:
    if not vectors.is_complex():
        return vectors.square().sum(-1)
    return vectors.real.square().addcmul_(vectors.imag, vectors.imag).sum(-1)
