"""A figure over the samples that have one."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Summary:
    """The `median` of `count` samples, and their 10% and 90% points. `left_out` more had no figure."""

    median: float
    low: float
    high: float
    count: int
    left_out: int


def summarize(values: Tensor | np.ndarray) -> Summary:
    """Each number is some sample's own, so it commutes with a logarithm."""
    every = torch.as_tensor(values).detach()
    kept = every[~every.isnan()].sort().values
    last = len(kept) - 1
    median, low, high = (
        kept[[last // 2, last // 10, last - last // 10]].tolist() if len(kept) else [math.nan] * 3
    )
    return Summary(median, low, high, len(kept), len(every) - len(kept))
