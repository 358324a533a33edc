"""Records to rows and back. Spaces, layouts and chance levels repeat, so each is stored once."""

import math
import sqlite3
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import NoReturn

import torch

from gbias.analysis import BESIDE, SECTIONS, Measurement, Record
from gbias.common import Constant
from gbias.files import Stored, insert, pack, raise_format, read_rows
from gbias.groups import Group, Irrep
from gbias.spaces import Action, FrequencyPlane, frequency_plane
from gbias.spectra import Layout, Spectrum, chance_of
from gbias.widths import Survey

Share = Callable[[tuple[Hashable, ...], Callable[[], Stored]], int]
"""The id of a shared row, given a key for it and a function that makes it if it is new."""

_LAYOUT_ARRAYS = ("dims", "weights", "columns", "owners")
_FACTS = ("_kind", "_is_at_input", "_data_of", "_marks", "equivariance_error")
_SECTIONS_OF_FORMAT_1 = ("layers", "activations", "watched")
_MIXED = "a record does not fit its space, as when two jobs wrote to one path"


def write_record(connection: sqlite3.Connection, record: Record, ids: dict[Hashable, int]) -> None:
    """`ids` has the shared rows that are known to be in the file, and gains the new ones."""

    def share(key: tuple[Hashable, ...], make: Callable[[], Stored]) -> int:
        if key not in ids:
            row = pack(make())
            query = "SELECT id FROM shared WHERE description = ? AND data = ? AND checksum = ?"
            # Only a space is looked for. Graphs add a chance level with each record, and a search would slow.
            found = connection.execute(query, row).fetchall() if key[0] == "space" else []
            ids[key] = found[0][0] if found else insert(connection, "shared", row)
        return ids[key]

    surveyed = {} if record.survey is None else {"survey": record.survey._encoded()}
    if record.orbits or record._beside() or surveyed:
        raise_format(connection, 2)
    insert(connection, "records", pack({"step": record.step, **_encode(record, share), **surveyed}))


def read_records(connection: sqlite3.Connection) -> tuple[list[Record], list[Stored]]:
    """With the sessions."""
    # Records first: a writer stores what a record refers to no later than the record.
    records, shared, sessions = (list(read_rows(connection, t)) for t in ("records", "shared", "sessions"))
    decoder = _Decoder(shared, sessions)
    return [decoder.record(stored, stored["step"]) for stored in records], sessions


def _encode(part: Measurement, share: Share) -> Stored:
    spectrum = part.spectrum
    # The sizes of the samples that have figures are all that the chance level depends on.
    measured = spectrum.channels[~spectrum._scale.isnan()]
    sizes = (measured if len(measured) else spectrum.channels).sort().values.tolist()
    mix = sizes[0] if isinstance(spectrum._channels, int) else tuple(sizes)
    key = ("chance", spectrum._action, spectrum.outputs, spectrum._is_complex, mix)
    known = vars(spectrum).get("chance")  # A loaded record's space cannot draw it again.
    return {
        "spectrum": _encode_spectrum(spectrum, share),
        "chance": share(key, lambda: _encode_spectrum(known or chance_of(spectrum), share)),
        "depth": part.depth,
        "subject": part.subject,
        "output": part.output,
        "skipped": list(part.skipped.items()),
        "caveats": list(part._caveats),
        "assumptions": list(part._assumptions),
        "facts": {name.lstrip("_"): getattr(part, name) for name in _FACTS},
        "read_from_model": list(part._read_from_model),
        "log_real_norm": part._log_real().numpy(),
        **{
            s: [(name, _encode(one, share)) for name, one in getattr(part, s).items()]
            for s in SECTIONS
            if s in _SECTIONS_OF_FORMAT_1 or getattr(part, s)
        },
        **{name: _encode(other, share) for name, other in part._beside().items()},
        **({"control_kind": part._control_kind} if part._control_kind else {}),
    }


def _encode_spectrum(spectrum: Spectrum, share: Share) -> Stored:
    action, layout = spectrum._action, spectrum._layout
    arrays = {name: getattr(layout, name).array for name in _LAYOUT_ARRAYS}
    return {
        "space": share(("space", action), lambda: _encode_action(action)),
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


def _encode_action(action: Action) -> Stored:
    group, plane = action.group, frequency_plane(action)
    return {
        "name": action.name,
        "shape": list(map(int, action.shape)),
        "notes": action.notes,
        "band": action._band_name,
        "band_of": action._band_of,
        "plane": plane and vars(plane),
        "group": {
            "name": group.name,
            "order": None if math.isinf(group.order) else int(group.order),
            "labels": [irrep.label for irrep in group.irreps],
            "dims": [int(irrep.dim) for irrep in group.irreps],
            "indicators": [int(irrep.indicator) for irrep in group.irreps],
        },
    }


class _Decoder:
    """`shared` holds the shared rows, whose ids count from 1."""

    def __init__(self, shared: Sequence[Stored], sessions: Sequence[Stored]) -> None:
        self._sessions = sessions
        self._action = cache(lambda row: StoredAction(shared[row - 1]))
        self._layout = cache(lambda row: _layout(shared[row - 1]))
        self._chance = cache(lambda row: self._spectrum(shared[row - 1]))

    def record(self, stored: Stored, step: int) -> Record:
        spectrum = self._spectrum(stored["spectrum"])
        chance = vars(spectrum)["chance"] = self._chance(stored["chance"])
        if (chance._action.name, chance.outputs) != (spectrum._action.name, spectrum.outputs):
            raise ValueError(_MIXED)
        parts: Stored = {s: {name: self.record(one, step) for name, one in stored.get(s, ())} for s in SECTIONS}
        parts |= {f"_{name}": self.record(stored[name], step) for name in BESIDE if name in stored}
        return Record(
            step=step,
            survey=Survey._decoded(stored["survey"]) if "survey" in stored else None,
            spectrum=spectrum,
            depth=stored["depth"],
            subject=stored["subject"],
            output=stored["output"],
            skipped=dict(stored["skipped"]),
            _caveats=stored["caveats"],
            _assumptions=stored["assumptions"],
            **{name: (stored.get("facts") or _earlier_facts(stored))[name.lstrip("_")] for name in _FACTS},
            _read_from_model=stored["read_from_model"],
            _log_real_norm=torch.from_numpy(stored["log_real_norm"]),
            _control_kind=stored.get("control_kind", ""),
            _model=self._sessions[-1]["model"],
            _theorem=self._sessions[-1]["theorem"],
            **parts,
        )

    def _spectrum(self, stored: Stored) -> Spectrum:
        action, layout = self._action(stored["space"]), self._layout(stored["layout"])
        if not _fits(stored, action, layout):
            raise ValueError(_MIXED)
        return Spectrum(
            _action=action,
            _layout=layout,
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


def _fits(stored: Stored, action: Action, layout: Layout) -> bool:
    """Whether a spectrum can belong to the shared rows that it names."""
    weights = layout.weights.array
    if stored["shares"].shape[1] != len(weights) or layout.owners.array.max() >= len(action.group.irreps):
        return False
    # Parseval: a sample's shares sum to 1, less what lies below the floor or beyond a band.
    totals, floored = stored["shares"] @ weights, stored["floor"] ** 2 * weights.sum()
    is_off = (totals > 1.02) | ((totals > 0) & (totals + floored < 0.98))
    return stored["beyond"] is not None or not is_off.any()


def _layout(stored: Stored) -> Layout:
    layout = Layout.__new__(Layout)
    vars(layout).update({name: Constant(stored[name]) for name in _LAYOUT_ARRAYS}, keys=stored["keys"])
    return layout


class StoredGroup(Group):
    def __init__(self, stored: Stored) -> None:
        self.name, self.order = stored["name"], stored["order"] or math.inf
        self._irreps = tuple(map(Irrep, stored["labels"], stored["dims"], stored["indicators"]))

    @property
    def irreps(self) -> Sequence[Irrep]:
        return self._irreps


class StoredAction(Action):
    def __init__(self, stored: Stored) -> None:
        self.name, self.group = stored["name"], StoredGroup(stored["group"])
        self.shape, self.notes = tuple(stored["shape"]), tuple(stored["notes"])
        self._band_name, self._band_of = stored["band"], stored.get("band_of")
        self.plane = stored["plane"] and FrequencyPlane(**stored["plane"])

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ValueError(f"A saved run only describes its space, {self.name}. Build it again to measure in it.")

    _split = act = _refuse
    _mover = cached_property(_refuse)


@frequency_plane.register
def _(action: StoredAction) -> FrequencyPlane | None:
    return action.plane


def _earlier_facts(stored: Stored) -> Stored:
    """The first two releases stored these only in the words of the subject and the notes."""
    subject, notes = stored["subject"], " ".join(stored["assumptions"])
    kinds = {
        "data": "value",
        "activations": "activation",
        "tensor": "tensor",
        "neurons": "neuron",
        "orbit": "orbit",
    }
    marks = {
        "assumed": "The layer declares no type",
        "equivariant": "Its output moves",
        "not equivariant": "Its output does not move",
        "unchecked": "Its space could not be checked",
    }
    kind = kinds.get(subject.split()[0], "gradient")
    return {
        "kind": kind,
        "is_at_input": subject.startswith("local linearizations"),
        "data_of": subject.removeprefix("data behind the ") if kind == "value" else "",
        "marks": ", ".join(mark for mark, words in marks.items() if words in notes),
        "equivariance_error": None,
    }
