"""What the chance level is measured on: standard Gaussian noise, from a fixed seed of its own."""

import math

import numpy as np
import torch
from torch import Tensor

from gbias.spaces import Action

_NOISE_ENTRIES = 2**17
_MOST_NOISE_ENTRIES = 2**26  # The figures of so large a sample hardly vary, so fewer draws do.


def draw_noise(
    action: Action, outputs: int, is_complex: bool, sizes: np.ndarray, fewest: int, most: int
) -> tuple[Tensor, np.ndarray]:
    """Each draw has as many channels as one quantile of the ascending `sizes`, and zeros after them."""
    shape = (outputs, int(sizes[-1]), math.prod(action.shape))
    draws = min(max(_NOISE_ENTRIES // math.prod(shape), fewest), most)
    draws = min(draws, max(_MOST_NOISE_ENTRIES // math.prod(shape), 1))
    random = np.random.RandomState(0)
    noise = random.standard_normal((draws, *shape))
    if is_complex:
        noise = (noise + 1j * random.standard_normal(noise.shape)) / math.sqrt(2)
    channels = sizes[(2 * np.arange(draws) + 1) * len(sizes) // (2 * draws)]
    noise *= np.arange(sizes[-1])[:, None] < channels[:, None, None, None]
    return action._isotropic(torch.from_numpy(noise).view(draws, -1, *action.shape)), channels
