"""Singular values of many small real blocks. LAPACK takes one at a time, and waits on each division.

These are its steps, Householder's reduction and the QR iteration without roots, on all Gram matrices at once.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor

_FEWEST_FOR_A_ROW, _LARGEST_SIZE = 160, 8  # Otherwise LAPACK is faster.
_MATRICES_IN_CACHE, _ENTRIES_IN_CACHE = 12288, 2**16
_TINY = 1e-140
_NEGLIGIBLE = 1e-15


def gram_of(tall: Float[Tensor, "... rows size"]) -> Float[Tensor, "... size size"]:
    """It halves the digits of the small values. In double precision that leaves enough for single."""
    flat, size = tall.flatten(0, -3), tall.shape[-1]
    gram = flat.new_empty(len(flat), size, size, dtype=torch.float64)
    step = max(1, _ENTRIES_IN_CACHE // tall.shape[-2:].numel())
    for blocks, result in zip(flat.split(step), gram.split(step), strict=True):
        wide = blocks.double()
        torch.bmm(wide.mT, wide, out=result)
    return gram.unflatten(0, tall.shape[:-2])


def eigenvalues(grams: Sequence[Float[Tensor, "... size size"]]) -> list[Float[Tensor, "size ..."]]:
    """Descending and in single precision, of Gram matrices of one size on a CPU."""
    stacks = [gram.flatten(0, -3) for gram in grams]
    flat, size = torch.cat(stacks) if stacks[1:] else stacks[0], grams[0].shape[-1]
    if len(flat) < _FEWEST_FOR_A_ROW * size or size > _LARGEST_SIZE:
        values = torch.linalg.eigvalsh(flat).flip(-1).T
    else:
        values = torch.cat(list(map(_together, flat.chunk(-(-len(flat) // _MATRICES_IN_CACHE)))), dim=1)
    parts = values.float().clamp_min_(0).split(list(map(len, stacks)), dim=1)
    return [part.unflatten(1, gram.shape[:-2]) for part, gram in zip(parts, grams, strict=True)]


def _together(gram: Float[Tensor, "count size size"]) -> Float[Tensor, "size count"]:
    """Each value gets a fixed number of steps. LAPACK takes the matrices for which those were too few."""
    planes = gram.flatten(1).T.contiguous().unflatten(0, gram.shape[1:])
    scale = planes.diagonal().sum(-1).clamp_min_(_TINY)
    diagonal, squares = _tridiagonal(planes.div_(scale))
    is_sound = _iterate(diagonal, squares)
    # Dropping b beside a value moves no value by more than |b|, nor b² over its gap to those before it.
    gaps = torch.stack([(diagonal[:i] - diagonal[i]).abs_().amin(0) for i in range(1, len(diagonal))])
    error = squares.div(gaps.square_().add_(squares).add_(_TINY).sqrt_()).sum(0)
    rows = list(diagonal)
    for start in range(len(rows)):  # As many rounds of swaps between neighbours sort them.
        for i in range(start % 2, len(rows) - 1, 2):
            rows[i : i + 2] = torch.maximum(*rows[i : i + 2]), torch.minimum(*rows[i : i + 2])
    # Then no root moves by more than 1e-8 of the block's norm, which single precision does not show.
    is_done = is_sound & (error.square_() <= (4e-16 * rows[-1]).clamp_min_(_NEGLIGIBLE**2))
    values, (others,) = torch.stack(rows).mul_(scale), (~is_done).nonzero(as_tuple=True)
    return values.index_copy_(1, others, torch.linalg.eigvalsh(gram[others]).flip(-1).T)


def _tridiagonal(planes: Float[Tensor, "size size count"]) -> tuple[Tensor, Tensor]:
    """The diagonal, and the squares of the entries beside it. It overwrites `planes`."""
    diagonal, squares = [], []
    while len(planes) > 2:
        diagonal.append(planes[0, 0])
        normal, planes = planes[0, 1:], planes[1:, 1:]
        squares.append(normal.square().sum(0))
        length = squares[-1].sqrt().add_(_TINY).copysign_(normal[0])
        normal[0] += length
        normal *= normal.square().sum(0).div_(2).rsqrt_()
        image = planes[0] * normal[0]
        for row, entry in zip(planes[1:], normal[1:], strict=True):
            image.addcmul_(row, entry)
        image.addcmul_(normal, (image * normal).sum(0), value=-0.5)
        planes.addcmul_(image[:, None], normal, value=-1).addcmul_(normal[:, None], image, value=-1)
    return torch.stack([*diagonal, planes[0, 0], planes[1, 1]]), torch.stack([*squares, planes[0, 1].square()])


def _iterate(
    diagonal: Float[Tensor, "size count"], squares: Float[Tensor, "size-1 count"]
) -> Bool[Tensor, " count"]:
    """QR steps in place, in Reinsch's form, with Wilkinson's shift. False where a pivot was too small to use.

    A call costs as much as a row's arithmetic, so only the recurrence goes row by row.
    """
    gammas, products, totals = diagonal.new_empty(3, *diagonal.shape)
    d, e, gamma, product, total = (each.unbind() for each in (diagonal, squares, gammas, products, totals))
    shifted, least = torch.zeros_like(d[0]), torch.ones_like(d[0])
    for last in range(len(squares), 0, -1):
        upper, lower, corner = slice(last), slice(1, last + 1), e[last - 1]
        for _ in range(_steps(last + 1, len(d))):
            gap = (d[last - 1] - d[last]).mul_(0.5)
            shift = d[last].addcdiv(corner, corner.addcmul(gap, gap).sqrt_().copysign_(gap).add_(gap), value=-1)
            shifted += shift
            diagonal[: last + 1].sub_(shift)
            pivot = gamma[0].copy_(d[0])
            for i in range(last):
                torch.add(torch.mul(pivot, gamma[i], out=product[i]), e[i], out=total[i])
                pivot = d[i + 1].addcdiv(e[i], pivot, value=-1)
                torch.div(product[i], total[i], out=gamma[i + 1]).mul_(pivot)
            least = least.minimum(products[upper].amin(0))
            torch.mul(pivot, gamma[last], out=total[last])
            squares[upper].div_(totals[upper]).mul_(totals[lower])
            torch.sub(gammas[upper] + diagonal[lower], gammas[lower], out=diagonal[upper])
            d[last].copy_(gamma[last])
        d[last].add_(shifted)
    d[0].add_(shifted)
    return least > _TINY**2


def _steps(size: int, full_size: int) -> int:
    """Enough for about 97% of matrices. The later values have gained from the steps for the earlier ones."""
    return 4 if size == full_size else 3 if size > 5 else 2 if size > 2 else 1
