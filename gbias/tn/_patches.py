"""Non-overlapping patches, and the arguments that describe them."""

import operator
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, as_tensor, whole_number

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int]
Seed = int | torch.Generator | None

# Otherwise data that was drawn under the same seed would equal the templates.
_SEED_OFFSET = 1_700_000_021


def cut(x: Tensor, patch: Shape, cell: Shape | None = None) -> Float[Tensor, "batch patches channels *patch"]:
    """From (batch, channels, *grid). Each place of a patch may be a `cell`, whose entries become channels."""
    axes, cell = len(patch), cell or (1,) * len(patch)
    lengths = [n for size, p, c in zip(x.shape[2:], patch, cell, strict=True) for n in (size // (p * c), p, c)]
    ordered = x.reshape(*x.shape[:2], *lengths).permute(_order(axes))
    return ordered.flatten(1 + axes, 1 + 2 * axes).flatten(1, axes)


def join(patches: Tensor, grid: Shape, cell: Shape | None = None) -> Float[Tensor, "batch channels *grid"]:
    """The inverse of `cut`."""
    patch, cell = patches.shape[3:], cell or (1,) * len(grid)
    counts = [size // (p * c) for size, p, c in zip(grid, patch, cell, strict=True)]
    ordered = patches.unflatten(2, (-1, *cell)).unflatten(1, counts)
    by_channel = ordered.permute(np.argsort(_order(len(grid))).tolist())
    return by_channel.reshape(*by_channel.shape[:2], *grid)


def _order(axes: int) -> list[int]:
    outer, places, inner = (range(start, 2 + 3 * axes, 3) for start in (2, 3, 4))
    return [0, *outer, 1, *inner, *places]


def times(a: Shape, b: Shape) -> Shape:
    return tuple(map(operator.mul, a, b))


def describe(shape: Shape) -> str:
    return "x".join(map(str, shape))


def read_shape(value: ShapeLike, axes: int, name: str) -> Shape:
    """One number stands for that length on each of `axes` axes."""
    lengths = list(cast(Sequence[int], value)) if np.ndim(value) else [value] * axes
    if not lengths:
        raise ValueError(f"{name} must have at least one axis, received {value!r}.")
    return tuple(whole_number(length, f"Each length in {name}") for length in lengths)


def read_real(x: ArrayLike, name: str, like: Tensor | None = None) -> Tensor:
    """Arrays and integers take the dtype and device of `like`."""
    tensor = as_tensor(x, name)
    if tensor.is_complex():
        raise TypeError(f"{name} must be real, received {tensor.dtype}. Make the two parts two channels.")
    if like is not None and (tensor is not x or not tensor.is_floating_point()):
        return tensor.to(like)
    return tensor if tensor.is_floating_point() else tensor.double()


def check_finite(x: Tensor, name: str) -> None:
    if not x.isfinite().all():
        raise ValueError(f"There are NaN or infinite values in {name}. Leave those samples out.")


def generator_of(seed: Seed) -> torch.Generator | None:
    """With no seed, torch's global stream is used, as by torch's own modules."""
    if seed is None or isinstance(seed, torch.Generator):
        return seed
    return torch.Generator().manual_seed(whole_number(seed, "seed", minimum=0) + _SEED_OFFSET)


def noise(*shape: int, generator: torch.Generator | None = None) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
