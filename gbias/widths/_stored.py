"""A survey's layers as JSON and arrays, and as tidy rows."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gbias.files import Stored, Table
from gbias.spectra import Frame
from gbias.widths._layer import KINDS, LayerSurvey, Origin


def encode_layer(layer: LayerSurvey) -> Stored:
    return {
        "sites": layer.sites,
        "floor": layer.floor,
        "frame": vars(layer._frame) | {"is_real": layer._frame.is_real.astype(np.int64)},
        "origin": vars(replace(layer._origin, space=None)),
        "carried": list(map(_as_array, layer._carried)),
        "heard": list(map(_as_array, layer._heard)),
    }


def decode_layer(stored: Stored, samples: int) -> LayerSurvey:
    frame = Frame(**stored["frame"] | {"is_real": stored["frame"]["is_real"].astype(bool)})
    carried, heard = (list(map(_as_factor, stored[name])) for name in ("carried", "heard"))
    return LayerSurvey(
        stored["sites"], stored["floor"], samples, frame, Origin(**stored["origin"]), carried, heard
    )


def _as_array(factor: Tensor) -> np.ndarray:
    """A complex one gets a last axis of two."""
    return (torch.view_as_real(factor.resolve_conj()) if factor.is_complex() else factor).numpy(force=True)


def _as_factor(array: np.ndarray) -> Tensor:
    return torch.view_as_complex(torch.from_numpy(array)) if array.ndim == 4 else torch.from_numpy(array)


def rows_of(name: str, layer: LayerSurvey) -> Table:
    """One for each copy."""
    counts = [len(values) for values in layer.balanced.values()]
    return {
        "name": np.full(sum(counts), name, dtype=object),
        "irrep": np.repeat(np.array(list(layer.dims), dtype=object), counts),
        "dim": np.repeat(list(layer.dims.values()), counts),
        "index": np.concatenate(list(map(np.arange, counts))),
        **{kind: torch.cat(list(getattr(layer, kind).values())).cpu().numpy() for kind in KINDS},
    }
