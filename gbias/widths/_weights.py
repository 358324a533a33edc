"""A few of a model's weights, by which a survey knows it again in any dtype and on any device."""

from collections.abc import Iterable

import numpy as np
import torch
from jaxtyping import Float
from torch import nn

from gbias.models import weights_of

Sample = Float[np.ndarray, " entries"]

_ENTRIES_EACH = 8


def sample_of(modules: Iterable[nn.Module]) -> Sample:
    """Empty if the weights are sharded. All tensors are scaled alike, so that none hides the others."""
    weights = [weight for weight in weights_of(modules) if weight.numel()]
    if not weights or any(
        type(weight) is not nn.Parameter or weight.layout != torch.strided for weight in weights
    ):
        return np.zeros(0)
    parts = [
        weight.detach().flatten()[:: -(-weight.numel() // _ENTRIES_EACH)].cpu().double() for weight in weights
    ]
    return torch.cat([part / part.norm().clamp_min(1e-4) for part in parts]).numpy()


def are_alike(first: Sample, second: Sample) -> bool:
    """Up to the rounding of half precision."""
    if not (len(first) and len(second)):
        return True
    return first.shape == second.shape and bool(np.abs(first - second).max() < 0.02)
