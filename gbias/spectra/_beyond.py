"""The energy that a signal has beyond a band: what its blocks lack of its squared length."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.spaces import Action
from gbias.spectra._floor import default_floor, is_half
from gbias.spectra._layout import Layout
from gbias.spectra._norms import PerSample
from gbias.spectra._signal import Signal
from gbias.spectra._summary import summarize


def point_weights(action: Action, device: torch.device) -> Float[Tensor, " points"] | None:
    if not action._is_band_limited:
        return None
    weights = np.ones(1) if action._weights is None else action._weights.array
    return torch.from_numpy(weights).to(device).expand(action.shape).flatten()


def share_beyond(
    shares: Float[Tensor, "batch values"], layout: Layout, signal: Signal, precision: torch.dtype
) -> PerSample:
    within = shares.detach().double()
    beyond = without_round_off((1 - within @ layout.weights.like(within)).clamp_max(1), precision)
    return beyond if signal.is_zero is None else beyond.masked_fill(signal.is_zero, 0)


def without_round_off(beyond: PerSample, precision: torch.dtype) -> PerSample:
    """As a difference of energies it has the error of an amplitude, so a share that small counts as zero."""
    round_off = max(10 * default_floor(precision), torch.finfo(precision).eps ** 2 if is_half(precision) else 0)
    return torch.threshold(beyond, round_off, 0)


def describe_beyond(shares: PerSample, action: Action) -> tuple[str, ...]:
    shares = shares[~shares.isnan()]
    if not len(shares):
        return ()
    middle, largest = summarize(shares).median, shares.max().item()
    if action._band_name is not None:
        median, least = (f"{100 * (1 - share):.3g}%" for share in (middle, largest))
        amount = "" if median == least else f" in the median, and at least {least}"
        return (f"{action._band_name} capture {median} of the energy{amount}. The figures leave out the rest.",)
    if not largest:
        return ()
    median, most = (f"{100 * share:.3g}%" for share in (middle, largest))
    amount = median if median == most else f"{median} in the median, and at most {most}"
    is_sampled = math.isinf(action.group.order)
    remedy = " It may also alias into the band, which a finer grid would prevent." if is_sampled else ""
    return (f"Energy beyond the band: {amount}. The figures leave it out.{remedy}",)
