"""The spectra of several batches as one, and the reverse."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gbias.spectra._layout import Layout
from gbias.spectra._spectrum import Spectrum


def join_spectra(parts: Sequence[Spectrum]) -> Spectrum:
    """The batches may differ in their number of channels. The result does not keep their tensors."""
    kinds = list(dict.fromkeys((part._action.name, part._action.shape, part.outputs) for part in parts))
    if len(kinds) > 1:
        first, second = (f"{name} (last axes {shape}, {outputs} outputs)" for name, shape, outputs in kinds[:2])
        raise ValueError(f"The batches lie in different spaces, {first} and {second}. Analyse each size apart.")
    widest = max(parts, key=lambda part: part._shares.shape[1])
    channels = np.concatenate([np.broadcast_to(part._channels, len(part)) for part in parts])
    return replace(
        widest,
        _shares=torch.cat([_in_layout(part, widest._layout) for part in parts]),
        _scale=torch.cat([part._scale for part in parts]),
        floor=torch.cat([part.floor for part in parts]),
        _signal=None,
        _beyond=None if widest._beyond is None else torch.cat([part.beyond_band for part in parts]),
        _channels=int(channels[0]) if channels.min() == channels.max() else channels,
    )


def split_spectrum(whole: Spectrum, count: int) -> list[Spectrum]:
    """Into so many batches of one size, each of which has the same channels."""
    if count == 1:
        return [whole]
    size = len(whole) // count
    return [
        replace(
            whole,
            _shares=whole._shares[rows].clone(),
            _scale=whole._scale[rows].clone(),
            floor=whole.floor[rows].clone(),
            _signal=whole._signal and whole._signal.part(rows),
            _beyond=None if whole._beyond is None else whole._beyond[rows].clone(),
        )
        for rows in (slice(start, start + size) for start in range(0, len(whole), size))
    ]


def _in_layout(part: Spectrum, layout: Layout) -> Tensor:
    """A narrower block has zeros for the values that it lacks."""
    if np.array_equal(part._layout.keys, layout.keys):
        return part._shares
    order = np.argsort(layout.keys)
    columns = order[np.searchsorted(layout.keys, part._layout.keys, sorter=order)]
    shares = part._shares.new_zeros(len(part), len(order))
    return shares.index_copy_(1, torch.from_numpy(columns).to(shares.device), part._shares)
