"""`gbias.equivariance`: the meter's figure, with what it takes to read it."""

from __future__ import annotations

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gbias.analysis._controls import Control, read_control
from gbias.analysis._meter import Meter, Rule, run_meter, worded
from gbias.analysis._meter_errors import Track, subject
from gbias.common import GbiasWarning, truth_value
from gbias.models import Model, Names
from gbias.spaces import channel_irreps, describe_element
from gbias.spectra import Table, columns, wrap

_ELEMENTS_SHOWN = 12
_HOW_TO_READ = (
    "An error of 0 is exact, and one of 1 is as far as another sample would move the output. The interval is "
    "at 95%, for other samples like these."
)
_HOW_TO_READ_A_FIT = (
    "Fitted is the error on every other sample, after a change of channels that was fitted on the rest. It is "
    "lower in the control too, so compare the two."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equivariance:
    """What `gbias.equivariance` returns. `layers` and `control` hold further results of this class."""

    error: float
    """That of the worst element, as `invariance_error` gives it."""
    interval: tuple[float, float]
    """For that element's error on all the data that x is a sample of, at 95%."""
    elements: dict[str, float]
    """Each element's error, by a description of it."""
    fitted: float | None = None
    """With `fit`, the worst error on held-out samples that is left after a change of channels."""
    irreps: dict[str, float] = field(default_factory=dict)
    """With `fit`, the copies of each irrep in the fitted action. They are whole if it is exact."""
    control: Equivariance | None = None
    layers: dict[str, Equivariance] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    _title: str = "Equivariance"

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        parts = {**self.layers, "(output)": self}
        fits = any(part.fitted is not None for part in parts.values())
        heading = ["", "error", "interval", "control", *["fitted", "control"] * fits]
        rows = [[name, *part._cells()][: len(heading)] for name, part in parts.items()]
        worst = sorted(self.elements, key=self.elements.__getitem__, reverse=True)[:_ELEMENTS_SHOWN]
        others = self.control.elements if self.control else {}
        elements = [[name, _number(self.elements[name]), _number(others.get(name))] for name in worst]
        lead = f"worst {len(worst)} of {len(self.elements):,}" if len(worst) < len(self.elements) else "element"
        labels = list({label: None for part in parts.values() for label in part.irreps})
        copies = [
            [name + suffix, *(f"{round(each.irreps.get(label, math.nan), 1) + 0:.1f}" for label in labels)]
            for name, part in parts.items()
            for suffix, each in (("", part), (", control", part.control))
            if each is not None and each.irreps
        ]
        notes = [*self.notes, _HOW_TO_READ, *[_HOW_TO_READ_A_FIT] * fits]
        return Table(
            [
                [wrap(self._title, "")],
                columns([heading, *rows]),
                columns([[lead, "error", "control"], *elements]) if elements[1:] else [],
                columns([["copies in the fitted action", *labels], *copies]) if copies else [],
                [wrap(note, "  ") for note in notes],
            ]
        )

    def _cells(self) -> list[str]:
        error, fitted = (self.control.error, self.control.fitted) if self.control else (None, None)
        interval = " to ".join(map(_number, self.interval))
        return [_number(self.error), interval, *map(_number, (error, self.fitted, fitted))]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}" if value >= 1e-3 or not value else f"{value:.0e}"


def equivariance(
    model: Model,
    x: object,
    transform: Rule,
    *,
    output_transform: Rule = None,
    layers: Names | None = None,
    elements: int = 64,
    control: Control = True,
    fit: bool = False,
) -> Equivariance:
    """`invariance_error` with each element's error, an interval over the samples, and a control beside it.

    The arguments not listed below are those of `invariance_error`.

    Args:
        control: True or a seed, for the model with its weights shuffled. Or an untrained twin, or False.
        fit: Whether to fit an action on each output's channels, on half of the samples, and try it on the rest.

    Returns:
        The figures of the model's output, with those of the `layers` inside. It prints as a table.

    Examples:
        >>> import torch, gbias
        >>> from gbias import spaces
        >>> x = torch.randn(8, 1, 4, 4)
        >>> list(gbias.equivariance(lambda x: x[:, :, 0], x, spaces.image("D1")).elements)
        ['identity', 'mirror left-right']
    """
    other = read_control(model, control)
    x, again = itertools.tee(x) if isinstance(x, Iterator) and other is not None else (x, x)
    run = partial(
        run_meter,
        transform=transform,
        output_transform=output_transform,
        layers=layers,
        elements=elements,
        fits=truth_value(fit, "fit"),
    )
    meter = run(model, x)
    for note in meter.warnings:
        warnings.warn(note, GbiasWarning, stacklevel=2)
    notes, controls = [*meter.warnings, *_remarks(meter)], dict[str, Equivariance]()
    if other is not None:
        try:
            controls = _readings(run(model, again, control=other), {})
            notes.append(f"The control is one draw, of {other.kind}.")
        except ValueError as error:
            if other.seed is None:
                raise
            notes.append(f"There is no control. {error}")
    readings = _readings(meter, controls)
    return replace(readings.pop(""), layers=readings, notes=tuple(notes))


def _readings(meter: Meter, controls: Mapping[str, Equivariance]) -> dict[str, Equivariance]:
    from scipy import stats  # It takes a second to import.

    mover, elements = meter.variants.mover, meter.variants.elements
    names = _distinct([describe_element(mover, each) for each in elements] if mover else ["the function"])
    readings = {}
    for name, (figure, _) in meter.results.items():
        margin = stats.t.ppf(0.975, max(figure.count - 1, 1)) * figure.deviation
        low, high = (0, math.inf) if margin > 100 else figure.error * np.exp([-margin, margin])
        tracks = [track for call in meter.tallies[name] for track in call.tracks if track.fit is not None]
        worst = max(tracks, key=Track.fitted, default=None)
        irreps = {}
        if mover is not None and worst is not None and worst.fit is not None:
            traces = worst.fit.traces()
            tried = [elements[trial] for trial in traces]
            irreps = channel_irreps(mover, tried, np.array(list(traces.values())), worst.fit.rank)
        readings[name] = Equivariance(
            error=figure.error,
            interval=(float(low), float(high)),
            elements={names[trial]: error for trial, error in figure.errors.items()},
            fitted=None if worst is None else math.inf if math.isinf(figure.error) else worst.fitted(),
            irreps=irreps,
            control=controls.get(name),
            _title=f"Error of {subject(name)} under {mover.action.name if mover else 'a function'}",
        )
    return readings


def _remarks(meter: Meter) -> list[str]:
    """What needs no warning, but belongs beside the figures."""
    tracks = {name: [t for call in meter.tallies[name] for t in call.tracks] for name in meter.results}
    findings = {
        "For {}, the spaces leave open which elements are the same motion. The best reading counts.": [
            name for name in tracks if any(track.ways > 1 for track in tracks[name])
        ],
        "The error of {} is that of a tensor with no row for each sample, relative to its own length.": [
            name for name, (_, track) in meter.results.items() if track.spread is None
        ],
        "The fit for {} saw fewer than four sites a channel, and may do worse than none. Use more samples.": [
            name for name in tracks if any(track.fit and track.fit.lacks_data for track in tracks[name])
        ],
        **{
            f"Left out is {{}}: {cause}.": [name for name in meter.left_out if meter.left_out[name] == cause]
            for cause in meter.left_out.values()
        },
    }
    return [remark for remark in worded(findings) if remark not in meter.warnings]


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} #{trial}" for trial, name in enumerate(names)]
