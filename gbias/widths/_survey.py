"""The result of a survey."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from torch import Tensor

from gbias.common import Device, one_of, real_number
from gbias.files import (
    FileName,
    Stored,
    creating,
    insert,
    pack,
    raise_format,
    read_path,
    read_rows,
    reading,
    to_csv,
    to_frame,
    to_json,
)
from gbias.groups import IrrepNames
from gbias.models import Model, Options, Subject, by_name
from gbias.spaces import SpaceLike
from gbias.spectra import Frame, Table, columns, wrap
from gbias.widths._cut import Cut, choose
from gbias.widths._layer import KINDS, LayerSurvey
from gbias.widths._stored import decode_layer, encode_layer, rows_of
from gbias.widths._weights import Sample, are_alike

if TYPE_CHECKING:
    import pandas

Made = TypeVar("Made", bound=Subject)

_HOW_TO_READ = (
    "The effective rank counts the channels that are both carried and listened to, on this data. "
    "survey.cut(keep=0.5) names the copies to keep."
)
_IRREPS_SHOWN = 4


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """What `gbias.survey` returns: a `LayerSurvey` by name in `layers`, over so many `samples`.

    `output` says what was differentiated.
    """

    layers: dict[str, LayerSurvey]
    samples: int
    output: str
    _weights: Sample
    _assumptions: Sequence[str] = ()
    _caveats: Sequence[str] = ()
    _asked: Mapping[str, Any] = field(default_factory=dict)  # How the model was run, for a sweep.

    @property
    def notes(self) -> tuple[str, ...]:
        """Assumptions and caveats that a reader of the values must know."""
        few = {
            name: layer for name, layer in self.layers.items() if layer._shortage() and not layer._shortage(1)
        }
        return (*self._concerns(), *_too_few(few, "come out too small"), *self._assumptions)

    def cut(
        self,
        keep: float | None = None,
        *,
        error: float | None = None,
        by: str = "balanced",
        drop: IrrepNames | None = None,
    ) -> Cut:
        """Keeps the copies with the largest values, by one threshold over all the layers.

        Args:
            keep: The most that stays, as a share of all their channels.
            error: In place of `keep`, the most that the output is predicted to change, as a root mean square in
                its own units.
            by: The values to rank by, "balanced" or "activations".
            drop: Irreps, or degrees by their numbers, of which nothing is kept.

        Returns:
            The copies that each layer keeps. The model changes only inside the cut's `applied`.
        """
        if (keep is not None and error is not None) or (keep is None and error is None and drop is None):
            raise TypeError("Pass either keep=, a share of the channels such as 0.5, or error= to stay within.")
        if keep is not None and not 0 <= real_number(keep, "keep") <= 1:
            raise ValueError(f"keep is a share of the channels, from 0 to 1, received {keep!r}.")
        if error is not None and not 0 <= real_number(error, "error") < math.inf:
            raise ValueError(f"error is a change of the output, 0 or more, received {error!r}.")
        by = one_of(by, KINDS[:2], "by")
        if not any(layer._flat(getattr(layer, by)).any() for layer in self.layers.values()):
            raise ValueError(
                f"Every value is zero, so no copy ranks above another. {' '.join(self._concerns())}"
            )
        most, within = 1.0 if keep is None else float(keep), None if error is None else float(error)
        return Cut(*choose(self.layers, most, within, by, drop), by, self)

    def merge(self, *others: Survey) -> Survey:
        """The survey of all their data together.

        Args:
            *others: Surveys of the same model and output.
        """
        layers = dict(self.layers)
        for other in others:
            self._check_alike(other, needs_all=False)
            layers |= {
                name: layers[name]._merged(one) if name in layers else one for name, one in other.layers.items()
            }
        parts = [self, *others]
        samples = sum(part.samples for part in parts)
        return replace(
            self,
            layers={name: replace(layer, _samples=samples) for name, layer in layers.items()},
            samples=samples,
            _assumptions=list(dict.fromkeys(note for part in parts for note in part._assumptions)),
            _caveats=list(dict.fromkeys(note for part in parts for note in part._caveats)),
        )

    def save(self, path: FileName) -> None:
        """Writes a new file for `Survey.load`, whole or not at all. It never replaces one."""
        with creating(read_path(path), ["surveys"]) as connection:
            raise_format(connection, 2)
            insert(connection, "surveys", pack(self._encoded()))

    @staticmethod
    def load(path: FileName) -> Survey:
        """The survey that `save` wrote, on the CPU. It needs neither the model nor its libraries."""
        with reading(read_path(path), is_survey=True) as connection:
            (stored,) = read_rows(connection, "surveys")
            return Survey._decoded(stored)

    def to_frame(self) -> pandas.DataFrame:
        """A tidy pandas DataFrame, with a row for each copy of each irrep of each layer."""
        return to_frame(self._rows())

    def to_csv(self, path: FileName) -> None:
        """The same rows. A name that a spreadsheet would take for a formula gets a leading apostrophe."""
        to_csv(self._rows(), path)

    def to_json(self, path: FileName) -> None:
        """The same rows, as a list of objects."""
        to_json(self._rows(), path)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def __getstate__(self) -> dict[str, object]:
        """Without the user's functions and spaces, which may not pickle."""
        return vars(self._light())

    @property
    def _channels(self) -> int:
        return sum(layer.channels for layer in self.layers.values())

    def _rows(self) -> dict[str, np.ndarray]:
        pieces = [rows_of(name, layer) for name, layer in self.layers.items()]
        return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}

    def _encoded(self) -> Stored:
        return {
            "layers": [(name, encode_layer(layer)) for name, layer in self.layers.items()],
            "samples": self.samples,
            "output": self.output,
            "weights": self._weights,
            "assumptions": list(self._assumptions),
            "caveats": list(self._caveats),
        }

    @staticmethod
    def _decoded(stored: Stored) -> Survey:
        layers = {name: decode_layer(layer, stored["samples"]) for name, layer in stored["layers"]}
        return Survey(
            layers, *(stored[key] for key in ("samples", "output", "weights", "assumptions", "caveats"))
        )

    def _light(self, device: Device | None = None) -> Survey:
        """Without anything that refers to the model or its libraries."""
        return replace(
            self, layers={name: one._placed(device, None) for name, one in self.layers.items()}, _asked={}
        )

    def _placed_as(self, own: Survey) -> Survey:
        """Undoes `_light`, with what this process's own survey has."""
        placed = {
            name: self.layers[name]._placed(one._carried[0].device, one._origin.space)
            for name, one in own.layers.items()
        }
        return replace(self, layers=self.layers | placed, _asked=own._asked)

    def _subject(
        self,
        kind: Callable[[Model, Options], Made],
        model: Model,
        spaces: Mapping[str, SpaceLike] | None,
        **options: Any,
    ) -> Made:
        """The model, with the surveyed layers chosen."""
        origins = [layer._origin for layer in self.layers.values()]
        layers = {origin.module: None if origin.is_declared else origin.space for origin in origins}
        if strays := by_name(spaces, "layers").keys() - layers.keys():
            raise ValueError(
                f"layers: {min(strays)!r} was not surveyed. There are {', '.join(map(repr, layers))}."
            )
        chosen = Options(layers=layers | by_name(spaces, "layers"), wrt=False, **options)
        try:
            return kind(model, chosen)
        except ValueError as error:
            raise ValueError(
                f"The survey is of another model. {str(error).removeprefix('layers: ')}"
            ) from error

    def _check_alike(self, other: Survey, needs_all: bool) -> None:
        check_survey(other)
        missing = [name for name in self.layers if name not in other.layers]
        if missing and (needs_all or len(missing) == len(self.layers)):
            raise ValueError(f"The other survey lacks the layer {missing[0]!r}. Survey the same layers.")
        for name in (name for name in self.layers if name in other.layers):
            check_same_frame(name, self.layers[name]._frame, other.layers[name]._frame)
        if not are_alike(self._weights, other._weights):
            raise ValueError("The surveys are of different weights. Take both from one model at one step.")
        if self.output != other.output:
            raise ValueError(f"The surveys are of different outputs: {self.output}, and {other.output}.")

    def _concerns(self) -> list[str]:
        """The notes that are also warned about."""
        zero = [name for name, layer in self.layers.items() if not any(part.any() for part in layer._carried)]
        unheard = [name for name, layer in self.layers.items() if not any(part.any() for part in layer._heard)]
        causes = {"the activations are all zero": zero, "the gradients are all zero": unheard}
        return [
            *(
                f"In {_listed(names)} {cause}, so every balanced value there is zero. Look for dead units, or "
                "weights that start at zero."
                for cause, names in causes.items()
                if names
            ),
            *_too_few(
                {name: layer for name, layer in self.layers.items() if layer._shortage(1)},
                "are zero for that reason alone",
            ),
            *self._caveats,
        ]

    def _table(self) -> Table:
        head = [f"Survey of {self.samples:,} sample{'s' * (self.samples > 1)}", wrap(self.output, "  output  ")]
        return Table([head, self._summary(), [wrap(note, "  ") for note in (*self.notes, _HOW_TO_READ)]])

    def _summary(self) -> list[str]:
        rows = [["layer", "sites", "channels", "effective rank", "by irrep, of its copies"]]
        for name, layer in self.layers.items():
            leading = sorted(layer.balanced, key=lambda label: -float(layer.balanced[label][0]))[:_IRREPS_SHOWN]
            shown = {label: values for label, values in layer.balanced.items() if label in leading}
            ranks = [f"{label}: {_effective(values):.1f}/{len(values)}" for label, values in shown.items()]
            rest = ["..."] * (len(layer.balanced) > len(shown))
            figures = f"{layer.sites:,}", f"{layer.channels:,}", f"{layer.effective_rank:.1f}"
            rows.append([name, *figures, ", ".join(ranks + rest)])
        return columns(rows)


def check_survey(value: object) -> None:
    if not isinstance(value, Survey):
        raise TypeError(f"Expected what gbias.survey returns, received {type(value).__name__}.")


def check_same_frame(name: str, first: Frame, second: Frame) -> None:
    if not first.agrees(second):
        other = "the same in another basis" if str(first) == str(second) else second
        raise ValueError(
            f"The layer {name!r} holds {first} in one place, and {other} in another. A survey needs one width. "
            "If an axis of sites was taken for channels, flatten it into axis 0."
        )


def _effective(values: Tensor) -> float:
    return float(((values / values[0]).sum() ** 2 / (values / values[0]).square().sum()).nan_to_num(0))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more" if names[3:] else "")


def _too_few(layers: Mapping[str, LayerSurvey], effect: str) -> list[str]:
    if not layers:
        return []
    worst = max(layers.values(), key=lambda layer: layer._shortage() / max(layer.sites, 1))
    return [
        f"Too few sites for the width of {_listed(list(layers))}: {worst.sites:,}, where "
        f"{worst._shortage():,} or more are needed. The last values {effect}, and a cut will look too "
        "cheap. Survey more data."
    ]
