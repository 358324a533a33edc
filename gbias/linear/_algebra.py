"""Products, norms and factors of filters, all in real Fourier coordinates."""

import functools
from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import BlockMatrix, Coordinates, RealFourier, count_terms, term_product

_FEW_TERMS = 2**14


def compose(fourier: RealFourier, filters: Sequence[Coordinates]) -> Coordinates:
    """β̂ = ŵ_L ⋯ ŵ_1."""
    signals = filters[0].numel() // fourier.size
    if all(w.shape[-3:-1] == (1, 1) for w in filters) and signals * count_terms(fourier) <= _FEW_TERMS:
        return functools.reduce(term_product(fourier), reversed(filters))
    layers = zip(*map(fourier.blocks, reversed(filters)), strict=True)
    return fourier.from_blocks([functools.reduce(_product, blocks) for blocks in layers])


def correlate(fourier: RealFourier, signals: Coordinates, filters: Coordinates) -> Coordinates:
    """x̂ ŵ†, with one row for each sample of x."""
    pairs = zip(fourier.blocks(signals), fourier.blocks(filters), strict=True)
    return fourier.from_blocks([_product(x, w.mH) for x, w in pairs])


def adjoint(fourier: RealFourier, signals: Coordinates) -> Coordinates:
    """x̂†."""
    return fourier.from_blocks([blocks.mH.resolve_conj() for blocks in fourier.blocks(signals)])


def log_schatten_norm(fourier: RealFourier, beta: Coordinates, p: float, floor: float) -> Float[Tensor, "..."]:
    """`gbias.spectrum(...).log_norm(p)`, for signals that are stacked as rows as well as columns."""
    values = [torch.linalg.svdvals(blocks).flatten(-2) for blocks in fourier.blocks(beta)]
    counts = [
        part.new_full(part.shape[-1:], section.multiplicity)
        for part, section in zip(values, fourier.sections, strict=True)
    ]
    singular, count = torch.cat(values, dim=-1), torch.cat(counts)
    singular = singular.where(singular > floor * (singular.square() @ count).sqrt()[..., None], 0)
    return (p * singular.log() + count.log()).logsumexp(dim=-1) / p


def operator_norm(fourier: RealFourier, beta: Coordinates) -> float:
    return max(torch.linalg.svdvals(blocks).max().item() for blocks in fourier.blocks(beta))


def map_singular_values(
    fourier: RealFourier, beta: Coordinates, function: Callable[[Tensor], Tensor], sides: str = "uv"
) -> Coordinates:
    """U f(S) V† for β̂ = U S V†, or U f(S) U† or V f(S) V†, as `sides` says. f(0) must be 0."""
    results = []
    for blocks in fourier.blocks(beta):
        u, values, v_adjoint = torch.linalg.svd(blocks, full_matrices=False)
        left, right = ({"u": u, "v": v_adjoint.mH}[side] for side in sides)
        results.append(left * function(values)[..., None, :] @ right.mH)
    return fourier.from_blocks(results)


def balanced_factors(fourier: RealFourier, beta: Coordinates, depth: int) -> list[Coordinates]:
    """The filters of least total norm that compose to β, with as few hidden channels as any β needs."""
    # Roots would lift round-off in the zero values, where the two sides' singular vectors need not match.
    zero = 1e-14 * operator_norm(fourier, beta)
    is_wide = beta.shape[-3] <= beta.shape[-2]
    turn, stretch = (
        map_singular_values(fourier, beta, lambda s: s.where(s > zero, 0) ** (1 / depth), sides)
        for sides in ("uv", "uu" if is_wide else "vv")
    )
    return [turn, *[stretch] * (depth - 1)] if is_wide else [*[stretch] * (depth - 1), turn]


def _product(a: BlockMatrix, b: BlockMatrix) -> BlockMatrix:
    return a * b if a.shape[-1] == 1 else a @ b
