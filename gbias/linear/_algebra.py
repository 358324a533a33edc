"""Products, norms and factors of filters, all in real Fourier coordinates."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import (
    BlockMatrix,
    Coordinates,
    Packing,
    RealFourier,
    RealTransform,
    count_terms,
    term_product,
)

_FEW_TERMS = 2**14


def compose(
    fourier: RealTransform, filters: Sequence[Coordinates], packings: Sequence[Packing] = ()
) -> Coordinates:
    """β̂ = ŵ_L ⋯ ŵ_1. Without `packings`, the filters are those of a G-CNN."""
    signals, is_single = (
        filters[0].numel() // fourier.size,
        all(w.shape[-3:] == (1, 1, fourier.size) for w in filters),
    )
    if isinstance(fourier, RealFourier) and is_single and signals * count_terms(fourier) <= _FEW_TERMS:
        return functools.reduce(term_product(fourier), reversed(filters))
    packings = packings or [*[fourier.maps] * (len(filters) - 1), fourier]
    layers = [packing.blocks(w) for packing, w in zip(packings, filters, strict=True)]
    return fourier.from_blocks(
        [functools.reduce(_product, blocks) for blocks in zip(*layers[::-1], strict=True)]
    )


def correlate(fourier: RealTransform, signals: Coordinates, filters: Coordinates) -> Coordinates:
    """x̂ ŵ†, with one row for each sample of x."""
    pairs = zip(fourier.blocks(signals), fourier.maps.blocks(filters), strict=True)
    return fourier.from_blocks([_product(x, w.mH) for x, w in pairs])


def log_schatten_norm(
    fourier: RealTransform, beta: Coordinates, p: float, floor: float
) -> Float[Tensor, "..."]:
    """`gbias.spectrum(...).log_norm(p)`, for signals that are stacked as rows as well as columns."""
    values = [torch.linalg.svdvals(blocks).flatten(-2) for blocks in fourier.blocks(beta)]
    counts = [
        part.new_full(part.shape[-1:], section.multiplicity)
        for part, section in zip(values, fourier.sections, strict=True)
    ]
    singular, count = torch.cat(values, dim=-1), torch.cat(counts)
    singular = singular.where(singular > floor * (singular.square() @ count).sqrt()[..., None], 0)
    return (p * singular.log() + count.log()).logsumexp(dim=-1) / p + math.log(fourier.gain)


def log_least_weights(fourier: RealTransform, depth: int, log_norm: float) -> float:
    """Of ‖W‖² = L Σ d σ^(2/L) / |G|, for a G-CNN whose β has this Schatten norm."""
    return math.log(depth / fourier.mass) + 2 / depth * (log_norm - math.log(fourier.gain))


def operator_norm(fourier: RealTransform, beta: Coordinates) -> float:
    return max(torch.linalg.svdvals(blocks).max().item() for blocks in fourier.blocks(beta))


def map_singular_values(
    fourier: RealTransform, beta: Coordinates, function: Callable[[Tensor], Tensor]
) -> Coordinates:
    """U f(S) V† for β̂ = U S V†."""
    factors = (torch.linalg.svd(blocks, full_matrices=False) for blocks in fourier.blocks(beta))
    return fourier.from_blocks([u * function(values)[..., None, :] @ v for u, values, v in factors])


def balanced_factors(fourier: RealTransform, beta: Coordinates, depth: int) -> list[list[BlockMatrix]]:
    """Each layer's blocks, of least total norm and as narrow as any β allows, that compose to β."""
    # Roots would lift round-off in the zero values, where the two sides' singular vectors need not match.
    zero, sections = 1e-14 * operator_norm(fourier, beta), []
    for blocks in fourier.blocks(beta):
        u, values, v_adjoint = torch.linalg.svd(blocks, full_matrices=False)
        roots = values.where(values > zero, 0)[..., None, :] ** (1 / depth)
        # Not U and V† themselves, which need not be real or quaternionic where the blocks are.
        turn = u * roots @ v_adjoint
        if blocks.shape[-2] <= blocks.shape[-1]:
            sections.append([turn, *[u * roots @ u.mH] * (depth - 1)])
        else:
            sections.append([*[v_adjoint.mH * roots @ v_adjoint] * (depth - 1), turn])
    return [list(layer) for layer in zip(*sections, strict=True)]


def balanced_filters(fourier: RealTransform, beta: Coordinates, depth: int, channels: int) -> list[Coordinates]:
    """The same as the filters of a G-CNN, whose further hidden copies are zero."""
    filters = []
    for index, layer in enumerate(balanced_factors(fourier, beta, depth), start=1):
        padded = []
        for section, blocks in zip(fourier.sections, layer, strict=True):
            rows, columns = (channels * section.shape[1] - size for size in blocks.shape[-2:])
            padding = (0, 0 if index == 1 else columns, 0, 0 if index == depth else rows)
            padded.append(torch.nn.functional.pad(blocks, padding))
        filters.append((fourier if index == depth else fourier.maps).from_blocks(padded))
    return filters


def _product(a: BlockMatrix, b: BlockMatrix) -> BlockMatrix:
    return a * b if a.shape[-1] == 1 else a @ b
