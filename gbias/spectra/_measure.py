"""From a tensor to its squared singular values, as shares of its energy."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gbias.common import full_precision, to_working_dtype, with_exact_products
from gbias.spaces import Action, Blocks
from gbias.spectra._beyond import point_weights, share_beyond
from gbias.spectra._floor import default_floor, half_precision_cut, is_half
from gbias.spectra._layout import Layout
from gbias.spectra._norms import PerSample
from gbias.spectra._signal import Signal
from gbias.spectra._singular_values import squared_singular_values

_ENTRIES_AT_ONCE = 2**20


def measure_shares(
    x: Tensor, action: Action, floor: float | None, precision: torch.dtype, outputs: int, roundings: int
) -> tuple[Layout, Tensor, PerSample, PerSample, Signal, float, PerSample | None, int]:
    """The fields of a `Spectrum` that are computed, in its order."""
    root_mass = math.sqrt(action.group._mass)
    with full_precision(x.device):
        samples = with_exact_products(to_working_dtype(x)).reshape(x.shape[0], -1)
        signal = Signal(samples, root_mass, point_weights(action, x.device))
        squares, layout = _squared_values(signal.samples, action, outputs)
    norms = signal.lengths * root_mass
    shares, scale = squares.div_(norms.square()[:, None]), norms.double() * signal.unit * action._gain
    beyond = share_beyond(shares, layout, signal, precision) if action._is_band_limited else None
    is_default = floor is None
    floor = max(default_floor(precision), action._round_off) if floor is None else floor
    shares, floors = torch.threshold_(shares, floor**2, 0), torch.full_like(scale, floor)
    if is_default and is_half(precision):
        largest_dropped = half_precision_cut(shares, layout.weights.like(shares), precision, roundings)
        shares = shares.where(shares > largest_dropped[:, None], 0)
        floors = floors.maximum(largest_dropped.sqrt())
    channels = samples.shape[1] // (outputs * math.prod(action.shape))
    return layout, shares, scale, floors, signal, floor, beyond, channels


def _squared_values(samples: Tensor, action: Action, outputs: int) -> tuple[Tensor, Layout]:
    """A CPU splits a few samples at a time, so that the steps stay in its cache and reuse their memory."""
    chunks = samples.chunk(-(-samples.numel() // _ENTRIES_AT_ONCE)) if samples.is_cpu else [samples]
    key, rows = ("layout", samples.shape[1], samples.is_complex(), outputs), []
    for chunk in chunks:
        blocks = action._split(chunk.view(len(chunk) * outputs, -1, *action.shape))
        if outputs > 1:
            blocks = [_outputs_to_rows(stack, outputs) for stack in blocks]
        if key not in action._cache:
            action._cache[key] = Layout(blocks, outputs)
        parts = [
            part.flatten(1) if stack.gain == 1 else part.flatten(1) * stack.gain**2
            for stack in blocks
            for part in squared_singular_values(stack.values)
        ]
        rows.append(torch.cat(parts, dim=1))
    return torch.cat(rows) if rows[1:] else rows[0], action._cache[key]


def _outputs_to_rows(blocks: Blocks, outputs: int) -> Blocks:
    return replace(blocks, values=blocks.values.unflatten(0, (-1, outputs)).movedim(1, -3).flatten(-3, -2))
