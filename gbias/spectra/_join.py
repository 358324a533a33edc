"""The spectra of several batches as one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gbias.spectra._spectrum import Spectrum


def join_spectra(parts: Sequence[Spectrum]) -> Spectrum:
    """The batches may differ in their number of channels, and orbits in their band.

    The result does not keep their tensors."""
    kinds = list(dict.fromkeys((part._action.name, part._action.shape, part.outputs) for part in parts))
    bands = {part._action._band_of for part in parts}
    if len(kinds) > 1 and (len(bands) > 1 or None in bands):
        first, second = (f"{name} (last axes {shape}, {outputs} outputs)" for name, shape, outputs in kinds[:2])
        raise ValueError(
            f"The batches lie in different spaces, {first} and {second}. Analyse each size separately."
        )
    widest = max(parts, key=lambda part: part._shares.shape[1])
    channels = np.concatenate([np.broadcast_to(part._channels, len(part)) for part in parts])
    return replace(
        widest,
        _shares=torch.cat([_in_layout(part, widest) for part in parts]),
        _scale=torch.cat([part._scale for part in parts]),
        floor=torch.cat([part.floor for part in parts]),
        _signal=None,
        _beyond=None if widest._beyond is None else torch.cat([part.beyond_band for part in parts]),
        _channels=int(channels[0]) if channels.min() == channels.max() else channels,
    )


def _in_layout(part: Spectrum, widest: Spectrum) -> Tensor:
    """A narrower block has zeros for the values that it lacks, and so has a lower band."""
    keys, layout = part._layout.keys, widest._layout
    if part._action.name != widest._action.name:
        places = {irrep.label: place for place, irrep in enumerate(widest.group.irreps)}
        keys = (
            keys // 2**32 * 2**32 + np.array([places[each.label] for each in part.group.irreps])[keys % 2**32]
        )
    elif np.array_equal(keys, layout.keys):
        return part._shares
    order = np.argsort(layout.keys)
    columns = order[np.searchsorted(layout.keys, keys, sorter=order)]
    shares = part._shares.new_zeros(len(part), len(order))
    return shares.index_copy_(1, torch.from_numpy(columns).to(shares.device), part._shares)
