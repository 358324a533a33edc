"""Lengths and comparisons of a model's tensors, in double precision and without overflow."""

import numpy as np
import torch
from torch import Tensor

_ROUND_OFF = 4  # Outputs that differ by no more than this many last digits do not vary.


def is_inexact(y: Tensor) -> bool:
    return y.is_floating_point() or y.is_complex()


def is_close(a: Tensor, b: Tensor) -> bool:
    """Up to round-off, which a group's matrices bring in."""
    if a.shape != b.shape or a.layout != b.layout:
        return False
    if a.layout != torch.strided:
        a, b = a.to_sparse_coo().coalesce(), b.to_sparse_coo().coalesce()
        return torch.equal(a.indices(), b.indices()) and is_close(a.values(), b.values())
    return not a.numel() or length((wide(a) - wide(b)).nan_to_num(0)) <= 4 * round_off(a) * length(
        wide(a).nan_to_num(0)
    )


def wide(y: Tensor) -> Tensor:
    return y.to(torch.promote_types(y.dtype, torch.float64))


def length(y: Tensor) -> float:
    """It is NaN unless y is finite."""
    largest = float(y.abs().max())
    return largest and largest * float(torch.linalg.vector_norm(y / largest))


def lengths(y: Tensor) -> np.ndarray:
    """Of each row."""
    largest = float(y.abs().max()) or 1.0
    return largest * torch.linalg.vector_norm((y / largest).reshape(len(y), -1), dim=1).cpu().numpy()


def round_off(y: Tensor) -> float:
    """Relative to y's length."""
    return _ROUND_OFF * torch.finfo(y.dtype if is_inexact(y) else torch.float64).eps


def pass_round_off(precision: torch.dtype) -> float:
    """The most that a whole pass of an exact model is taken to be off, relative to its output's length."""
    return {64: 1e-9, 32: 1e-4}.get(torch.finfo(precision).bits, 16 * torch.finfo(precision).eps)


def offset_round_off(precision: torch.dtype) -> float:
    """The same for a part of the output that all samples share."""
    return max(pass_round_off(precision) / 16, 16 * torch.finfo(precision).eps)
