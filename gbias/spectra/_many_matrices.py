"""Eigenvalues of many small symmetric matrices. LAPACK takes one at a time, and waits on each division.

These are its steps, Householder's reduction and the QR iteration without roots, on all the matrices at once.
"""

import torch
from jaxtyping import Float
from torch import Tensor

_FEWEST_FOR_A_ROW, _LARGEST_SIZE = 250, 8  # Otherwise LAPACK is faster.
_MATRICES_IN_CACHE = 8192
_TINY = 1e-140
_NEGLIGIBLE = 1e-15


def eigenvalues(gram: Float[Tensor, "... size size"]) -> Float[Tensor, "size ..."]:
    """Descending, of Gram matrices in double precision on a CPU."""
    flat, size = gram.flatten(0, -3), gram.shape[-1]
    if len(flat) < _FEWEST_FOR_A_ROW * size or size > _LARGEST_SIZE:
        return torch.linalg.eigvalsh(gram).flip(-1).movedim(-1, 0)
    chunks = flat.chunk(-(-len(flat) // _MATRICES_IN_CACHE))
    return torch.cat(list(map(_together, chunks)), dim=1).unflatten(1, gram.shape[:-2])


def _together(gram: Float[Tensor, "count size size"]) -> Float[Tensor, "size count"]:
    """Each value gets a fixed number of steps. LAPACK takes the matrices for which those were too few."""
    planes = gram.permute(1, 2, 0).clone(memory_format=torch.contiguous_format)
    scale = planes.diagonal().sum(-1).clamp_min_(_TINY)
    diagonal, squares = _tridiagonal(planes.div_(scale))
    dropped = torch.zeros_like(scale)
    for size in range(len(diagonal), 1, -1):
        for _ in range(1 if size == 2 else 5 if size == len(diagonal) else 3):
            _qr_step(diagonal, squares, size)
        dropped += squares.pop()
    for start in range(len(diagonal)):  # As many rounds of swaps between neighbours sort them.
        for i in range(start % 2, len(diagonal) - 1, 2):
            diagonal[i : i + 2] = torch.maximum(*diagonal[i : i + 2]), torch.minimum(*diagonal[i : i + 2])
    values = torch.stack(diagonal)
    # No value moves by more than the root of what was dropped. Single precision would not show this much.
    is_done = dropped.sqrt_() <= (2e-8 * values[-1]).clamp_min_(_NEGLIGIBLE)
    values, (others,) = values.mul_(scale), (~is_done).nonzero(as_tuple=True)
    return values.index_copy_(1, others, torch.linalg.eigvalsh(gram[others]).flip(-1).T)


def _tridiagonal(planes: Float[Tensor, "size size count"]) -> tuple[list[Tensor], list[Tensor]]:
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
    return [*diagonal, planes[0, 0], planes[1, 1]], [*squares, planes[0, 1].square()]


def _qr_step(diagonal: list[Tensor], squares: list[Tensor], size: int) -> None:
    """On the leading rows, with Wilkinson's shift. `cosine` and `sine` are squared. 0 / 0 is left to LAPACK."""
    last, corner = diagonal[size - 1], squares[size - 2]
    gap = (diagonal[size - 2] - last).mul_(0.5)
    shift = last.addcdiv(corner, corner.addcmul(gap, gap).sqrt_().copysign_(gap).add_(gap), value=-1)
    gamma = diagonal[0] - shift
    pivot, sine = gamma.square(), None
    for i in range(size - 1):
        total = pivot + squares[i]
        cosine, new_sine = pivot.div_(total), squares[i] / total
        if sine is not None:
            squares[i - 1] = sine.mul_(total)
        following = (diagonal[i + 1] - shift).mul_(cosine).addcmul_(sine := new_sine, gamma, value=-1)
        diagonal[i], gamma = gamma.add_(diagonal[i + 1]).sub_(following), following
        pivot = (gamma * gamma).div_(cosine)
    squares[size - 2], diagonal[size - 1] = pivot.mul_(new_sine), gamma.add_(shift)
