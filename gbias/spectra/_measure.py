"""From a tensor to its spectrum."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gbias._tensors import as_tensor, full_precision, to_working_dtype, with_exact_products
from gbias.fourier import Coefficients, inverse
from gbias.plugin import _first_answer
from gbias.spaces._base import Action
from gbias.spaces._convert import as_space
from gbias.spectra._beyond import point_weights, share_beyond
from gbias.spectra._floor import default_floor, half_precision_cut, is_half, read_floor
from gbias.spectra._layout import Layout
from gbias.spectra._signal import Signal
from gbias.spectra._singular_values import squared_singular_values
from gbias.spectra._spectrum import Spectrum

_NOISE_ENTRIES = 2**17


def spectrum(x: Any, space: Any = None, *, floor: float | None = None) -> Spectrum:
    """The singular values of each sample's orbit matrix, whose row g is g·x, by irrep.

    Axis 0 of x is the batch, the group acts on the last axes, and those between are channels. `space` may be
    left out for `Coefficients` and for an escnn `GeometricTensor`. Values up to `floor` · norm(2) count as
    zero; the default is 1e-6 in single precision and 1e-12 in double.

    >>> from gbias import groups
    >>> spectrum([[1, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1]], groups.dihedral(3)).rank()
    tensor([6, 1])
    """
    if isinstance(x, Coefficients):
        x, space = inverse(x), x.group if space is None else space
    plain, feature_type = _first_answer("unwrap", x) or (as_tensor(x, "x"), None)
    if space is None and feature_type is None:
        raise TypeError('Say how the group acts on x: pass space=, such as a group or spaces.image("p4m").')
    check_not_empty(plain, "x")
    action = as_space(feature_type if space is None else space)._bind(tuple(plain.shape), narrow=space is None)
    return measure(plain, action, read_floor(floor), plain.dtype)


def check_not_empty(x: Tensor, name: str) -> None:
    if not x.ndim or not x.numel():
        raise ValueError(f"{name} must be a batch of one or more samples, received shape {tuple(x.shape)}.")


def measure(x: Tensor, action: Action, floor: float | None, precision: torch.dtype) -> Spectrum:
    """`precision` is the dtype that the data came in, which sets the default floor."""
    root_mass = math.sqrt(action.group._mass)
    with full_precision(x.device):
        samples = with_exact_products(to_working_dtype(x)).reshape(x.shape[0], -1)
        signal = Signal(samples, root_mass, point_weights(action, x.device))
        squares, layout = _squared_values(signal.samples, action)
    norms = signal.lengths * root_mass
    shares, scale = squares.div_(norms.square()[:, None]), norms.double() * signal.unit
    beyond = share_beyond(shares, layout, signal, precision) if action._is_band_limited else None
    is_default = floor is None
    floor = max(default_floor(precision), action.round_off) if floor is None else floor
    shares, floors = torch.threshold_(shares, floor**2, 0), torch.full_like(scale, floor)
    if is_default and is_half(precision):
        largest_dropped = half_precision_cut(shares, layout.weights.like(shares), precision)
        shares = shares.where(shares > largest_dropped[:, None], 0)
        floors = floors.maximum(largest_dropped.sqrt())
    chance = _Chance(action, signal.samples.shape[1], x.is_complex())
    return Spectrum(action, layout, shares, scale, floors, signal, floor, chance, beyond)


def _squared_values(samples: Tensor, action: Action) -> tuple[Tensor, Layout]:
    blocks = action._split(samples.view(samples.shape[0], -1, *action.shape))
    key = ("layout", samples.shape[1], samples.is_complex())
    if key not in action._cache:
        action._cache[key] = Layout(blocks)
    parts = [
        part.flatten(1) if stack.gain == 1 else part.flatten(1) * stack.gain**2
        for stack in blocks
        for part in squared_singular_values(stack.values, stack.imaginary)
    ]
    del blocks  # Their memory is still in the cache, and the result can have it.
    return torch.cat(parts, dim=1), action._cache[key]


class _Chance:
    """Measures standard Gaussian noise of the same shape and band, from a fixed seed of its own."""

    def __init__(self, action: Action, size: int, is_complex: bool) -> None:
        self.action, self.size, self.is_complex = action, size, is_complex

    def __call__(self) -> Spectrum:
        key = ("chance", self.size, self.is_complex)
        if key not in self.action._cache:
            shape = (min(max(_NOISE_ENTRIES // self.size, 4), 4096), self.size)
            random = np.random.RandomState(0)
            noise = random.standard_normal(shape)
            if self.is_complex:
                noise = (noise + 1j * random.standard_normal(shape)) / math.sqrt(2)
            with torch.inference_mode(False):
                samples = self.action._isotropic(torch.from_numpy(noise).unflatten(1, (-1, *self.action.shape)))
                self.action._cache[key] = measure(samples, self.action, None, torch.float64)
        return self.action._cache[key]
