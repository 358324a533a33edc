"""The round-off floor: singular values up to this share of norm(2) count as zero."""

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import real_number

SINGLE_PRECISION_FLOOR = 1e-6
DOUBLE_PRECISION_FLOOR = 1e-12


def read_floor(floor: float | None) -> float | None:
    if floor is None:
        return None
    if not 0 <= real_number(floor, "floor") < 1:
        raise ValueError(f"floor is a share of norm(2), at least 0 and below 1, received {floor!r}.")
    return float(floor)


def default_floor(precision: torch.dtype) -> float:
    """For data that came in this dtype. Integers are exact."""
    return DOUBLE_PRECISION_FLOOR if _bits(precision) == 64 else SINGLE_PRECISION_FLOOR


def is_half(precision: torch.dtype) -> bool:
    return _bits(precision) < 32


def half_precision_cut(
    shares: Float[Tensor, "batch values"],
    weights: Float[Tensor, " values"],
    precision: torch.dtype,
    roundings: int,
) -> Float[Tensor, " batch"]:
    """The largest of the `shares`, σ² / norm(2)², that rounding to half precision may account for.

    A fixed share of half precision's size would wipe out a flat spectrum. Rounding moves at most (eps/2)² of
    the energy, so drop only the smallest values that together hold no more. Each step of a model's pass
    moves about a third of that.
    """
    ascending, order = shares.detach().sort(dim=1)
    within = (ascending * weights[order]).cumsum(dim=1) <= max(1, roundings / 2) * (
        torch.finfo(precision).eps / 2
    ) ** 2
    return (ascending * within).amax(dim=1)


def _bits(dtype: torch.dtype) -> int:
    return torch.finfo(dtype).bits if dtype.is_floating_point or dtype.is_complex else 64
