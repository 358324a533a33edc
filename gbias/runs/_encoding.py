"""Records to rows and back. Spaces, layouts and chance levels repeat, so each is stored once."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gbias.analysis import SECTIONS, Measurement, Record
from gbias.common import Constant
from gbias.groups import Group, Irrep
from gbias.spaces import Action, Blocks, FrequencyPlane, frequency_plane
from gbias.spectra import Layout, Spectrum, chance_of

Share = Callable[[Any, Callable[[], Any]], int]
"""The id of a shared row, given a key for it and a function that makes it if it is new."""

_LAYOUT_ARRAYS = ("dims", "weights", "columns", "owners")


def encode(part: Measurement, share: Share) -> dict[str, Any]:
    spectrum = part.spectrum
    # The sizes of the samples that have figures are all that the chance level depends on.
    measured = spectrum.channels[~spectrum._scale.isnan()]
    sizes = (measured if len(measured) else spectrum.channels).sort().values.tolist()
    mix = sizes[0] if isinstance(spectrum._channels, int) else tuple(sizes)
    key = ("chance", spectrum._action, spectrum.outputs, spectrum._is_complex, mix)
    return {
        "spectrum": _encode_spectrum(spectrum, share),
        "chance": share(key, lambda: _encode_spectrum(chance_of(spectrum), share)),
        "depth": part.depth,
        "subject": part.subject,
        "output": part.output,
        "skipped": list(part.skipped.items()),
        "caveats": list(part._caveats),
        "assumptions": list(part._assumptions),
        "read_from_model": list(part._read_from_model),
        "log_real_norm": part._log_real().numpy(),
        **{s: [(name, encode(one, share)) for name, one in getattr(part, s).items()] for s in SECTIONS},
    }


def _encode_spectrum(spectrum: Spectrum, share: Share) -> dict[str, Any]:
    action, layout = spectrum._action, spectrum._layout
    arrays = {name: getattr(layout, name).array for name in _LAYOUT_ARRAYS}
    return {
        "space": share(("space", action), lambda: describe_action(action)),
        "layout": share(("layout", action, layout.keys.tobytes()), lambda: arrays | {"keys": layout.keys}),
        "shares": spectrum._shares.numpy(),
        "scale": spectrum._scale.numpy(),
        "floor": spectrum.floor.numpy(),
        "real_floor": float(spectrum._signal_floor),
        "beyond": None if spectrum._beyond is None else spectrum._beyond.numpy(),
        "channels": spectrum._channels,
        "outputs": spectrum.outputs,
        "is_complex": spectrum._is_complex,
    }


class Decoder:
    """`shared` holds the shared rows, whose ids count from 1."""

    def __init__(self, shared: Sequence[Any]) -> None:
        self._action = cache(lambda row: StoredAction(shared[row - 1]))
        self._layout = cache(lambda row: _layout(shared[row - 1]))
        self._chance = cache(lambda row: self._spectrum(shared[row - 1]))

    def record(self, stored: dict[str, Any], step: int) -> Record:
        spectrum = self._spectrum(stored["spectrum"])
        vars(spectrum)["chance"] = self._chance(stored["chance"])
        parts: dict[str, Any] = {s: {name: self.record(one, step) for name, one in stored[s]} for s in SECTIONS}
        return Record(
            step=step,
            spectrum=spectrum,
            depth=stored["depth"],
            subject=stored["subject"],
            output=stored["output"],
            skipped=dict(stored["skipped"]),
            _caveats=stored["caveats"],
            _assumptions=stored["assumptions"],
            _read_from_model=stored["read_from_model"],
            _log_real_norm=torch.from_numpy(stored["log_real_norm"]),
            **parts,
        )

    def _spectrum(self, stored: dict[str, Any]) -> Spectrum:
        return Spectrum(
            _action=self._action(stored["space"]),
            _layout=self._layout(stored["layout"]),
            _shares=torch.from_numpy(stored["shares"]),
            _scale=torch.from_numpy(stored["scale"]),
            floor=torch.from_numpy(stored["floor"]),
            _signal=None,
            _signal_floor=stored["real_floor"],
            _beyond=None if stored["beyond"] is None else torch.from_numpy(stored["beyond"]),
            _channels=stored["channels"],
            outputs=stored["outputs"],
            _is_complex=stored["is_complex"],
        )


def _layout(stored: dict[str, Any]) -> Layout:
    layout = Layout.__new__(Layout)
    vars(layout).update({name: Constant(stored[name]) for name in _LAYOUT_ARRAYS}, keys=stored["keys"])
    return layout


class StoredGroup(Group):
    def __init__(self, stored: dict[str, Any]) -> None:
        self.name, self.order = stored["name"], stored["order"] or math.inf
        self._irreps = tuple(map(Irrep, stored["labels"], stored["dims"], stored["indicators"]))

    @property
    def irreps(self) -> Sequence[Irrep]:
        return self._irreps


class StoredAction(Action):
    def __init__(self, stored: dict[str, Any]) -> None:
        self.name, self.group = stored["name"], StoredGroup(stored["group"])
        self.shape, self.notes = tuple(stored["shape"]), tuple(stored["notes"])
        self._band_name = stored["band"]
        self.plane = stored["plane"] and FrequencyPlane(**stored["plane"])

    def _split(self, x: Tensor) -> list[Blocks]:
        raise ValueError(f"A saved run only describes its space, {self.name}. Build it again to measure in it.")


@frequency_plane.register
def _(action: StoredAction) -> FrequencyPlane | None:
    return action.plane


def describe_action(action: Action) -> dict[str, Any]:
    group, plane = action.group, frequency_plane(action)
    return {
        "name": action.name,
        "shape": list(map(int, action.shape)),
        "notes": action.notes,
        "band": action._band_name,
        "plane": plane and vars(plane),
        "group": {
            "name": group.name,
            "order": None if math.isinf(group.order) else int(group.order),
            "labels": [irrep.label for irrep in group.irreps],
            "dims": [int(irrep.dim) for irrep in group.irreps],
            "indicators": [int(irrep.indicator) for irrep in group.irreps],
        },
    }
