"""Singular values of many small blocks. Batched LAPACK is slow on the smallest, which have closed forms.

With two rows, the Gram matrix gives the larger value in full but would halve the smaller's digits. That one
comes from the area which the rows span.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias.spectra import _many_matrices, _three_columns

Term = tuple[int, Tensor, Tensor]


def squared_singular_values(
    stacks: Iterable[tuple[Inexact[Tensor, "batch *irreps rows columns"], Tensor | None]],
) -> list[list[Float[Tensor, "batch *irreps"]]]:
    """For each stack of blocks, σ² for every block's largest value, then for its second largest, and so on.

    A stack may have its imaginary part beside it. Entries must be of moderate size: fourth powers are formed.
    """
    found: dict[int, list[Tensor]] = {}
    grams = defaultdict[int, dict[int, Tensor]](dict)  # Those of one size are solved together.
    for index, (blocks, imaginary) in enumerate(stacks):
        if blocks.shape[-2:] in ((1, 1), (2, 2)):
            # In real arithmetic, where torch vectorises far better.
            parts = (blocks.real, blocks.imag) if blocks.is_complex() else (blocks, imaginary)
            entries = [entry for part in parts if part is not None for entry in _entries(part)]
            found[index] = [_sum_of_squares(*entries)] if blocks.shape[-1] == 1 else _two_by_two(*entries)
            continue
        blocks = blocks if imaginary is None else torch.complex(blocks, imaginary)
        tall = blocks if blocks.shape[-2] >= blocks.shape[-1] else blocks.mT
        if tall.shape[-1] == 1:
            found[index] = [_squared_length(tall[..., 0])]
        elif tall.shape[-1] == 2:
            found[index] = _two_vectors(*tall.unbind(-1))
        elif _three_columns.suits(tall):
            found[index] = _three_columns.squared_values(tall)
        elif tall.dtype == torch.float32 and tall.is_cpu and not tall.requires_grad:
            grams[tall.shape[-1]][index] = _many_matrices.gram_of(tall)
        else:
            found[index] = list(torch.linalg.svdvals(tall).square().unbind(-1))
    for alike in grams.values():
        found.update(zip(alike, map(list, _many_matrices.eigenvalues(list(alike.values()))), strict=True))
    return [found[index] for index in range(len(found))]


def _entries(blocks: Tensor) -> list[Tensor]:
    return [entry for row in blocks.unbind(-2) for entry in row.unbind(-1)]


def _two_by_two(a: Tensor, b: Tensor, c: Tensor, d: Tensor, *imaginary: Tensor) -> list[Tensor]:
    """Of [[a, b], [c, d]]."""
    if not imaginary:
        overlap = [_total((1, a, c), (1, b, d))]
        determinant = [_total((1, a, d), (-1, b, c))]
    else:
        ai, bi, ci, di = imaginary
        overlap = [
            _total((1, a, c), (1, ai, ci), (1, b, d), (1, bi, di)),
            _total((1, a, ci), (-1, ai, c), (1, b, di), (-1, bi, d)),
        ]
        determinant = [
            _total((1, a, d), (-1, ai, di), (-1, b, c), (1, bi, ci)),
            _total((1, a, di), (1, ai, d), (-1, b, ci), (-1, bi, c)),
        ]
    top, bottom = _sum_of_squares(a, b, *imaginary[:2]), _sum_of_squares(c, d, *imaginary[2:])
    return _from_gram_and_area(top, bottom, _sum_of_squares(*overlap), _sum_of_squares(*determinant))


def _two_vectors(u: Tensor, v: Tensor) -> list[Tensor]:
    uu, uv = _squared_length(u), torch.linalg.vecdot(u, v)[..., None]
    height = v - u * (uv / uu.clamp_min(torch.finfo(uu.dtype).tiny)[..., None])
    return _from_gram_and_area(uu, _squared_length(v), _squared_length(uv), uu * _squared_length(height))


def _from_gram_and_area(uu: Tensor, vv: Tensor, uv_squared: Tensor, area_squared: Tensor) -> list[Tensor]:
    tiny = torch.finfo(uu.dtype).tiny
    gap = uu - vv
    radicand = uv_squared.addcmul_(gap, gap, value=0.25)
    # Where the two values meet, the root has no gradient, and their sum needs none from it.
    root = radicand.clamp_min(tiny).sqrt() if radicand.requires_grad else radicand.sqrt_()
    larger = root.add(gap, alpha=0.5).add_(vv)
    return [larger, torch.minimum(area_squared / larger.clamp_min(tiny), larger)]


def _squared_length(vectors: Tensor) -> Tensor:
    parts = (vectors.real, vectors.imag) if vectors.is_complex() else (vectors,)
    return _sum_of_squares(*parts).sum(-1)


def _sum_of_squares(*tensors: Tensor) -> Tensor:
    return _total(*((1, tensor, tensor) for tensor in tensors))


def _total(first: Term, *others: Term) -> Tensor:
    """The sum of sign · x · y over the terms. The first sign is 1."""
    total = first[1] * first[2]
    for sign, x, y in others:
        total.addcmul_(x, y, value=sign)
    return total
