"""A survey's layers as JSON and arrays, and as tidy rows."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gbias.files import Stored, Table
from gbias.spectra import Frame
from gbias.widths._layer import KINDS, LayerMoments, Origin
from gbias.widths._source import Source


def encode_layer(layer: LayerMoments) -> Stored:
    return {
        "sites": layer.sites,
        "floor": layer.floor,
        "frame": vars(layer.frame) | {"is_real": layer.frame.is_real.astype(np.int64)},
        "origin": vars(replace(layer.origin, space=None)),
        "carried": list(map(_as_array, layer.activation_sums)),
        "heard": list(map(_as_array, layer.gradient_sums)),
    }


def decode_layer(stored: Stored, samples: int, source: Source) -> LayerMoments:
    frame = Frame(**stored["frame"] | {"is_real": stored["frame"]["is_real"].astype(bool)})
    carried, heard = (list(map(_as_factor, stored[name])) for name in ("carried", "heard"))
    return LayerMoments(
        stored["sites"], stored["floor"], samples, frame, Origin(**stored["origin"]), carried, heard, source
    )


def _as_array(factor: Tensor) -> np.ndarray:
    """A complex one gets a last axis of two."""
    return (torch.view_as_real(factor.resolve_conj()) if factor.is_complex() else factor).numpy(force=True)


def _as_factor(array: np.ndarray) -> Tensor:
    return torch.view_as_complex(torch.from_numpy(array)) if array.ndim == 4 else torch.from_numpy(array)


def rows_of(name: str, layer: LayerMoments) -> Table:
    """One for each copy."""
    counts = [len(values) for values in layer.balanced.values()]
    return {
        "name": np.full(sum(counts), name, dtype=object),
        "irrep": np.repeat(np.array(list(layer.dims), dtype=object), counts),
        "dim": np.repeat(list(layer.dims.values()), counts),
        "index": np.concatenate(list(map(np.arange, counts))),
        **{kind: torch.cat(list(getattr(layer, kind).values())).cpu().numpy() for kind in KINDS},
    }
