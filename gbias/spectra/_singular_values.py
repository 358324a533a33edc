"""Singular values of many small blocks. Batched LAPACK is slow on the smallest, which have closed forms."""

import torch
from jaxtyping import Float, Inexact
from torch import Tensor


def singular_values(
    blocks: Inexact[Tensor, "batch irreps rows columns"],
) -> Float[Tensor, "batch values irreps"]:
    """In descending order. Entries must be of moderate size, since their fourth powers are formed."""
    if blocks.shape[-2] > blocks.shape[-1]:
        blocks = blocks.mT
    if blocks.shape[-2] == 1:
        return _root(_sum(_square(blocks[..., 0, :])))[:, None]
    if blocks.shape[-2] == 2:
        return _of_two_rows(blocks[..., 0, :], blocks[..., 1, :])
    return torch.linalg.svdvals(blocks.mT).mT


def _of_two_rows(a: Tensor, b: Tensor) -> Tensor:
    """The larger value from the Gram matrix. That would halve the smaller's digits: it is area / larger."""
    tiny = torch.finfo(a.dtype).tiny
    aa, bb, ab = _sum(_square(a)), _sum(_square(b)), _sum(a.conj() * b)
    larger = _root((aa + bb) / 2 + _root(((aa - bb) / 2).square() + _square(ab)))
    if a.shape[-1] == 2:
        area = _root(_square(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]))
    else:
        area = _root(aa * _sum(_square(b - a * (ab / aa.clamp_min(tiny))[..., None])))
    return torch.stack([larger, torch.minimum(area / larger.clamp_min(tiny), larger)], dim=1)


def _square(z: Tensor) -> Tensor:
    return torch.addcmul(z.real.square(), z.imag, z.imag) if z.is_complex() else z.square()


def _sum(x: Tensor) -> Tensor:
    """Over the last axis. torch's reduction is slow on so short a one."""
    if x.shape[-1] <= 2:
        return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + x[..., 1]
    return x.sum(-1)


def _root(x: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    return x.where(x > 0, 1).sqrt().where(x > 0, 0) if x.requires_grad else x.sqrt()
