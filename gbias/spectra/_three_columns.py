"""Singular values of many single-precision blocks with three columns, as colour images have, in closed form.

A Gram matrix halves the digits of the small values, so it is formed in double precision, which leaves enough.
"""

import torch
from jaxtyping import Float, Inexact
from torch import Tensor

_FEWEST_BLOCKS, _MOST_ROWS = 512, 48  # Otherwise LAPACK is faster.
_TINY = 1e-100

Complex = tuple[Tensor, Tensor]


def suits(tall: Tensor) -> bool:
    return (
        tall.shape[-1] == 3
        and tall.shape[-2] <= _MOST_ROWS
        and tall.shape[:-2].numel() >= _FEWEST_BLOCKS
        and tall.dtype.to_real() == torch.float32
        and not tall.requires_grad
    )


def squared_values(tall: Inexact[Tensor, "... rows 3"]) -> list[Float[Tensor, "..."]]:
    """Descending."""
    parts = torch.view_as_real(tall.resolve_conj()) if tall.is_complex() else tall[..., None]
    parts = parts.reshape(-1, *parts.shape[-3:])
    values = _eigenvalues(*_gram(parts)).float()
    return list(values.unflatten(1, tall.shape[:-2]))


def _gram(parts: Float[Tensor, "blocks rows 3 parts"]) -> tuple[Tensor, Complex]:
    """The diagonal, and the entries 01, 12 and 20."""
    planes = parts.permute(3, 1, 2, 0).to(torch.float64, memory_format=torch.contiguous_format)
    diagonal, real, imaginary = planes.new_zeros(3, 3, len(parts))
    for row in planes.unbind(1):
        following = row.roll(-1, dims=1)
        for part, next_part in zip(row, following, strict=True):
            diagonal.addcmul_(part, part)
            real.addcmul_(part, next_part)
        if len(row) == 2:
            imaginary.addcmul_(row[0], following[1]).addcmul_(row[1], following[0], value=-1)
    return diagonal, (real, imaginary)


def _eigenvalues(diagonal: Tensor, above: Complex) -> Float[Tensor, "3 blocks"]:
    """The cubic's formula gives the largest. It would blur two small ones, so they come from a quadratic."""
    squares = above[0].square() + above[1].square()
    (x, y, z), (xi, yi, zi) = above
    path = (z * x - zi * xi, z * xi + zi * x)  # Entry 20 times entry 01.

    mean = diagonal.mean(dim=0)
    centred = diagonal - mean
    spread = ((centred.square() + 2 * squares).sum(dim=0) / 6).sqrt()
    skew = centred.prod(dim=0) + 2 * (path[0] * y - path[1] * yi) - (centred * squares.roll(-1, 0)).sum(dim=0)
    angle = (skew / (2 * spread**3).clamp_min(_TINY**3)).clamp(-1, 1).acos() / 3
    largest = mean + 2 * spread * angle.cos()

    # By elimination, since the determinant's six terms would cancel.
    pivot = diagonal[0].clamp_min(_TINY)
    second, third = diagonal[1] - squares[0] / pivot, diagonal[2] - squares[2] / pivot
    corner = (y - path[0] / pivot).square() + (yi + path[1] / pivot).square()
    product = (diagonal[0] * (second * third - corner) / largest.clamp_min(_TINY)).clamp_min(0)
    half_sum = ((3 * mean - largest) / 2).clamp_min(0)
    middle = torch.minimum(half_sum + (half_sum.square() - product).clamp_min(0).sqrt(), largest)
    return torch.stack([largest, middle, torch.minimum(product / middle.clamp_min(_TINY), middle)])
