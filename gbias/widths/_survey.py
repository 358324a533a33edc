"""The result of a survey."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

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
from gbias.models import Model, OutputChoice, fixed_batches
from gbias.spaces import SpaceLike
from gbias.spectra import Table, columns, wrap
from gbias.widths._choice import Ranking, measured_error
from gbias.widths._cut import Cut, runner_for
from gbias.widths._layer import KINDS, LayerMoments, check_alike, check_same_frame, source_of
from gbias.widths._source import Source
from gbias.widths._stored import decode_layer, encode_layer, rows_of

if TYPE_CHECKING:
    import pandas


_HOW_TO_READ = (
    "The effective rank counts the channels that both vary and affect the output, on this data. "
    "survey.cut(keep=0.5) names the copies to keep."
)
_IRREPS_SHOWN = 4


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """What `gbias.survey` returns. It prints as a table."""

    layers: dict[str, LayerMoments]
    """A `LayerSurvey` for each layer, by name."""
    samples: int
    """The number of samples that were seen."""
    output: str
    """What was differentiated, in words."""
    _assumptions: Sequence[str] = ()
    _caveats: Sequence[str] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """Assumptions and caveats that a reader of the values must know."""
        few = {name: layer for name, layer in self.layers.items() if layer.shortage() and not layer.shortage(1)}
        return (*self._concerns(), *_too_few(few, "come out too small"), *self._assumptions)

    def cut(
        self,
        keep: float | None = None,
        *,
        error: float | None = None,
        by: str = "balanced",
        drop: IrrepNames | None = None,
        model: Model | None = None,
        inputs: object = None,
        layers: Mapping[str, SpaceLike] | None = None,
        output: OutputChoice = None,
    ) -> Cut:
        """Keeps the copies with the largest values, by one threshold over all the layers.

        Args:
            keep: The largest share of all the layers' channels to keep.
            error: In place of `keep`, the most that the output may change, as a root mean square in its own
                units. The cut is the smallest that meets it both as predicted and as measured by running the
                model. It needs four sites a copy or more.
            by: The values to rank by. "balanced" uses activations and gradients, and "activations" gives
                principal components, as a control.
            drop: Irreps to remove whole, by label such as "1o" or by degree. It works alone, or with `keep` or
                `error`.
            model: The model on which `error` is measured. The default is the surveyed one. A survey from a
                file, a record or several ranks needs this and `inputs`.
            inputs: The data on which `error` is measured. The default is up to 64 of the survey's own batches,
                evenly spaced and of 2²² entries in all.
            layers: As for `Cut.applied`.
            output: As for `gbias.sweep`.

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
        if not any(layer.flat(getattr(layer, by)).any() for layer in self.layers.values()):
            raise ValueError(
                f"Every value is zero, so no copy ranks above another. {' '.join(self._concerns())}"
            )
        options = {} if output is None else {"output": output}
        ranking, measured = Ranking(self.layers, by, drop), None
        if error is None:
            count = ranking.within_share(1.0 if keep is None else float(keep))
        else:
            count, measured = ranking.within_error(
                float(error), self._measure(model, inputs, layers, error, options)
            )
        return Cut(ranking.cuts(count), float(ranking.errors[count]), by, measured, self._concerns())

    def merge(self, *others: Survey) -> Survey:
        """The survey of all their data together.

        Args:
            *others: Surveys of the same weights, layers and output.
        """
        for other in others:
            check_survey(other)
            check_alike(self.layers, other.layers)
            check_alike(other.layers, self.layers)
        return joined_surveys([self, *others])

    def save(self, path: FileName) -> None:
        """Writes a file for `Survey.load`, whole or not at all.

        Args:
            path: A new file. One that exists is never replaced.
        """
        with creating(read_path(path), ["surveys"]) as connection:
            raise_format(connection, 2)
            insert(connection, "surveys", pack(self._encoded()))

    @staticmethod
    def load(path: FileName) -> Survey:
        """The survey that `save` wrote, on the CPU. It needs neither the model nor its libraries.

        Args:
            path: The file.
        """
        with reading(read_path(path), is_survey=True) as connection:
            (stored,) = read_rows(connection, "surveys")
            return Survey._decoded(stored)

    def to_frame(self) -> pandas.DataFrame:
        """A tidy pandas DataFrame, with a row for each copy of each irrep of each layer.

        The columns are the layer's `name`, `irrep`, `dim`, the copy's `index`, and its values `balanced`,
        `activations` and `gradients`.
        """
        return to_frame(self._rows())

    def to_csv(self, path: FileName) -> None:
        """Writes the rows of `to_frame`. A name that a spreadsheet would take for a formula gets an apostrophe.

        Args:
            path: A new file, or an earlier CSV export, which is replaced.
        """
        to_csv(self._rows(), path)

    def to_json(self, path: FileName) -> None:
        """Writes the rows of `to_frame`, as a list of objects.

        Args:
            path: A new file, or an earlier JSON export, which is replaced.
        """
        to_json(self._rows(), path)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def __getstate__(self) -> dict[str, object]:
        """Without the user's functions and spaces, which may not pickle."""
        return vars(light(self))

    def _measure(
        self,
        model: Model | None,
        inputs: object,
        spaces: Mapping[str, SpaceLike] | None,
        error: float,
        options: Mapping[str, Any],
    ) -> Callable[[Any], float]:
        """What measures a cut's error."""
        if short := _too_few(
            {name: each for name, each in self.layers.items() if each.shortage()}, "come out too small"
        ):
            raise ValueError(f"{short[0]} Or cut by keep=, and measure that with gbias.sweep.")
        source = source_of(self.layers)
        model, inputs = (
            source.model if model is None else model,
            list(source.batches) if inputs is None else inputs,
        )
        if model is None or (isinstance(inputs, list) and not inputs):
            raise ValueError(
                "A cut by error= is measured on the model, which a survey from a file, a record or several "
                f"ranks does not hold. Pass cut(error={error}, model=model, inputs=inputs), or cut by keep=."
            )
        runner = runner_for(self.layers, model, spaces, **{**source.options, **options})
        batches = fixed_batches(runner.signature, inputs, runner.options.kwargs)
        return partial(
            measured_error, runner, batches, source.output, max(each.floor for each in self.layers.values())
        )

    def _rows(self) -> dict[str, np.ndarray]:
        pieces = [rows_of(name, layer) for name, layer in self.layers.items()]
        return {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}

    def _encoded(self) -> Stored:
        return {
            "layers": [(name, encode_layer(layer)) for name, layer in self.layers.items()],
            "samples": self.samples,
            **source_of(self.layers).encoded(),
            "assumptions": list(self._assumptions),
            "caveats": list(self._caveats),
        }

    @staticmethod
    def _decoded(stored: Stored) -> Survey:
        source = Source.decoded(stored)
        layers = {name: decode_layer(layer, stored["samples"], source) for name, layer in stored["layers"]}
        return Survey(layers, *(stored[key] for key in ("samples", "output", "assumptions", "caveats")))

    def _concerns(self) -> list[str]:
        """The notes that are also warned about."""
        zero = [
            name for name, layer in self.layers.items() if not any(part.any() for part in layer.activation_sums)
        ]
        unheard = [
            name for name, layer in self.layers.items() if not any(part.any() for part in layer.gradient_sums)
        ]
        causes = {"the activations are all zero": zero, "the gradients are all zero": unheard}
        return [
            *(
                f"In {_listed(names)} {cause}, so every balanced value there is zero. Look for dead units, or "
                "weights that start at zero."
                for cause, names in causes.items()
                if names
            ),
            *_too_few(
                {name: layer for name, layer in self.layers.items() if layer.shortage(1)},
                "are zero for that reason alone",
            ),
            *self._caveats,
        ]

    def _table(self) -> Table:
        head = [
            f"Survey of {self.samples:,} sample{'s' if self.samples > 1 else ''}",
            wrap(self.output, "  output  "),
        ]
        return Table([head, self._summary(), [wrap(note, "  ") for note in (*self.notes, _HOW_TO_READ)]])

    def _summary(self) -> list[str]:
        rows = [["layer", "sites", "channels", "effective rank", "by irrep, of its copies"]]
        for name, layer in self.layers.items():
            leading = sorted(layer.balanced, key=lambda label: -float(layer.balanced[label][0]))[:_IRREPS_SHOWN]
            shown = {label: values for label, values in layer.balanced.items() if label in leading}
            ranks = [f"{label}: {_effective(values):.1f}/{len(values)}" for label, values in shown.items()]
            rest = ["..."] if len(layer.balanced) > len(shown) else []
            figures = f"{layer.sites:,}", f"{layer.channels:,}", f"{layer.effective_rank:.1f}"
            rows.append([name, *figures, ", ".join(ranks + rest)])
        return columns(rows)


def joined_surveys(parts: Sequence[Survey]) -> Survey:
    """Of one model. A layer may be missing from some, as when a rank's data never reached it."""
    layers: dict[str, LayerMoments] = {}
    for name, layer in (entry for part in parts for entry in part.layers.items()):
        check_same_frame(name, layers.get(name, layer).frame, layer.frame)
        layers[name] = layers[name].merged(layer) if name in layers else layer
    sources, samples = [source_of(part.layers) for part in parts], sum(part.samples for part in parts)
    batches = [each for source in sources for each in source.batches] if all(s.batches for s in sources) else []
    source = replace(next((each for each in sources if each.model is not None), sources[0]), batches=batches)
    return Survey(
        {name: replace(layer, samples=samples, source=source) for name, layer in layers.items()},
        samples,
        source.output,
        list(dict.fromkeys(note for part in parts for note in part._assumptions)),
        list(dict.fromkeys(note for part in parts for note in part._caveats)),
    )


def light(survey: Survey, device: Device | None = None) -> Survey:
    """Without anything that refers to the model or its libraries."""
    source = source_of(survey.layers).light()
    return replace(
        survey, layers={name: one.placed(device, None, source) for name, one in survey.layers.items()}
    )


def placed_as(survey: Survey, own: Survey) -> Survey:
    """Undoes `light` with this rank's own survey, but for its batches: every rank must make the same cut."""
    source = replace(source_of(own.layers), batches=())
    device = next(iter(own.layers.values())).activation_sums[0].device
    spaces = {name: layer.origin.space for name, layer in own.layers.items()}
    return replace(
        survey,
        layers={name: one.placed(device, spaces.get(name), source) for name, one in survey.layers.items()},
    )


def check_survey(value: object) -> None:
    if not isinstance(value, Survey):
        raise TypeError(f"Expected what gbias.survey returns, received {type(value).__name__}.")


def _effective(values: Tensor) -> float:
    return float(((values / values[0]).sum() ** 2 / (values / values[0]).square().sum()).nan_to_num(0))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more" if names[3:] else "")


def _too_few(layers: Mapping[str, LayerMoments], effect: str) -> list[str]:
    if not layers:
        return []
    worst = max(layers.values(), key=lambda layer: layer.shortage() / max(layer.sites, 1))
    return [
        f"Too few sites for the width of {_listed(list(layers))}: {worst.sites:,}, where "
        f"{worst.shortage():,} or more are needed. The last values {effect}, so a cut's error will be "
        "underestimated. Survey more data."
    ]
