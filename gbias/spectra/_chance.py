"""The chance level: the spectrum of standard Gaussian noise, from a fixed seed of its own."""

import math
from dataclasses import replace

import numpy as np
import torch

from gbias.spectra._measure import measure
from gbias.spectra._spectrum import Spectrum

_NOISE_ENTRIES = 2**17
_MOST_NOISE_ENTRIES = 2**26  # The figures of so large a sample hardly vary, so fewer draws do.
_FEWEST_DRAWS_OF_A_MIX = 33
_MOST_DRAWS_OF_GRAPHS = 513  # A saved run keeps these anew for each batch.


def chance_of(spectrum: Spectrum) -> Spectrum:
    """Noise of the same shape and band. It is kept only for a fixed size: graphs differ in every batch."""
    channels = np.broadcast_to(spectrum._channels, len(spectrum))
    # A sample without figures has no say in the medians that the noise is compared with.
    measured = channels[~spectrum._scale.isnan().cpu().numpy()]
    sizes = np.sort(measured if len(measured) else channels).clip(min=1)
    if sizes[0] < sizes[-1]:
        return _noise(spectrum, sizes, _FEWEST_DRAWS_OF_A_MIX, _MOST_DRAWS_OF_GRAPHS)
    if not isinstance(spectrum._channels, int):
        return _noise(spectrum, sizes, 4, _MOST_DRAWS_OF_GRAPHS)
    cache, key = spectrum._action._cache, ("chance", sizes[0], spectrum.outputs, spectrum._is_complex)
    if key not in cache:
        cache[key] = _noise(spectrum, sizes, 4, 4096)
    return cache[key]


@torch.inference_mode(False)
def _noise(like: Spectrum, sizes: np.ndarray, fewest: int, most: int) -> Spectrum:
    """Each draw has as many channels as one quantile of the ascending `sizes`, and zeros after them."""
    action = like._action
    shape = (like.outputs, int(sizes[-1]), math.prod(action.shape))
    draws = min(max(_NOISE_ENTRIES // math.prod(shape), fewest), most)
    draws = min(draws, max(_MOST_NOISE_ENTRIES // math.prod(shape), 1))
    random = np.random.RandomState(0)
    noise = random.standard_normal((draws, *shape))
    if like._is_complex:
        noise = (noise + 1j * random.standard_normal(noise.shape)) / math.sqrt(2)
    channels = sizes[(2 * np.arange(draws) + 1) * len(sizes) // (2 * draws)]
    noise *= np.arange(sizes[-1])[:, None] < channels[:, None, None, None]
    samples = action._isotropic(torch.from_numpy(noise).view(draws, -1, *action.shape))
    return replace(measure(samples, action, None, torch.float64, like.outputs), _channels=channels)
