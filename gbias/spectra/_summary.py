"""A figure over the samples that have one."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class Summary:
    """What `summary` returns: a figure's median and spread over the samples."""

    median: float
    """The median. Of an even count it is the mean of the middle two, as in numpy and unlike in torch."""
    low: float
    """The 10th percentile."""
    high: float
    """The 90th percentile."""
    count: int
    """The number of samples that have the figure."""
    left_out: int
    """The number of further samples whose figure is NaN."""


def summarize(values: Tensor | np.ndarray, are_logarithms: bool = False) -> Summary:
    """The median is the usual one, as in numpy and pandas. torch's own is the lower of the middle two."""
    every = torch.as_tensor(values).detach()
    count = int(every.isnan().logical_not().sum())
    low, median, high = low_median_high(every, are_logarithms).tolist() if count else [math.nan] * 3
    return Summary(median, low, high, count, len(every) - count)


def low_median_high(values: Float[Tensor, "... samples"], are_logarithms: bool) -> Float[Tensor, "... 3"]:
    """Of the samples that are not NaN. For logarithms, the logarithms of the numbers' own three points."""
    last = (values.isnan().logical_not().sum(-1, keepdim=True) - 1).clamp(min=0)
    places = torch.cat([last // 10, last // 2, last - last // 2, last - last // 10], dim=-1)
    low, below, above, high = values.double().sort().values.gather(-1, places).unbind(-1)  # NaN sorts last.
    middle = below.logaddexp(above) - math.log(2) if are_logarithms else below / 2 + above / 2
    return torch.stack([low, below.where(below == above, middle), high], dim=-1)
