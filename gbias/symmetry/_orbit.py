"""`gbias.orbit_spectrum`."""

import math
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, overload

import numpy as np
import torch
from torch import Tensor

from gbias.common import GbiasWarning, check_not_empty, name_samples, truth_value, whole_number
from gbias.models import (
    Call,
    Control,
    Model,
    Names,
    Options,
    Place,
    Replica,
    Rows,
    Runner,
    by_name,
    check_size,
    check_some,
    is_many_batches,
)
from gbias.spaces import Action, Element, Orbit, SpaceLike, as_space, orbit_under
from gbias.spectra import OrbitSignal, Spectrum, join_spectra
from gbias.symmetry._lengths import is_inexact, length, wide
from gbias.symmetry._loop import Loop, subject
from gbias.symmetry._meter import Meter
from gbias.symmetry._motion import Inputs, Motion

FIRST_DEGREE, MOST_DEGREE, MOST_PASSES = 3, 128, 20_000
"""Of a band that follows the function."""
NEGLIGIBLE = 1e-3
"""The share of a sample's energy that may lie beyond such a band."""

_ELEMENTS_METERED = 32
_UNCLEAR_ROWS = (
    "its rows cannot be assigned to the samples. Axis 0 of the input must be the batch. For edges that the "
    "model finds itself, pass one graph a batch"
)


@overload
def orbit_spectrum(
    model: Model,
    inputs: object,
    space: SpaceLike,
    layers: None = ...,
    *,
    max_degree: int | None = ...,
    moves: Inputs = ...,
    batch: str | bool | None = ...,
    kwargs: Mapping[str, object] | None = ...,
    floor: float | None = ...,
    progress: bool | None = ...,
) -> Spectrum: ...


@overload
def orbit_spectrum(
    model: Model,
    inputs: object,
    space: SpaceLike,
    layers: Names,
    *,
    max_degree: int | None = ...,
    moves: Inputs = ...,
    batch: str | bool | None = ...,
    kwargs: Mapping[str, object] | None = ...,
    floor: float | None = ...,
    progress: bool | None = ...,
) -> dict[str, Spectrum]: ...


def orbit_spectrum(
    model: Model,
    inputs: object,
    space: SpaceLike,
    layers: Names | None = None,
    *,
    max_degree: int | None = None,
    moves: Inputs = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
    floor: float | None = None,
    progress: bool | None = None,
) -> Spectrum | dict[str, Spectrum]:
    """The irreps that a model's output or layers carry, from running it on transformed inputs.

    For each sample x and output h, it is the spectrum of the signal F(g) = h(g⁻¹·x) / √|G|, with h's entries as
    channels. It needs no layout and no gradient, and the model runs once for each element.

    Args:
        model: As for `analyze`.
        inputs: As for `analyze`.
        space: How the group acts on the input. An escnn `FieldType` stands for its exact rotations and mirrors.
        layers: Modules whose outputs are taken for h, in place of the model's, as names, patterns or "all". The
            name "" is the model's output. A second call is "name#2", and one of several tensors "name[key]".
        max_degree: The degree up to which a Lie group is sampled. By default it rises from 3 until under 0.1%
            of each sample's energy lies beyond it. If it is given, energy beyond it warns.
        moves: The inputs that move, by name, or a dict from names to their own spaces, such as
            `{"pos": None, "x": "0e + 1o"}`. The default is the first tensor of real numbers, or a graph's
            positions with its cell, shifts, edge vectors and the like, and each input whose type the model
            declares. If the model reads another input that may move, such as a mask or features that may be
            irreps, the call is refused until `moves` says whether it does.
        batch: As for `analyze`.
        kwargs: As for `analyze`.
        floor: As for `analyze`.
        progress: Whether a bar counts the passes. By default one appears in a terminal after a second.

    Returns:
        A `Spectrum` with one entry a sample, or with `layers` a dict of them by name.

    Examples:
        >>> import torch, gbias
        >>> from gbias import spaces
        >>> x = torch.tensor([[1.0, 2.0, 2.0]])
        >>> gbias.orbit_spectrum(lambda x: x[:, 0] ** 2, x, spaces.point_cloud("SO(3)"), max_degree=2).energy()
        tensor([[0.5556, 0.0000, 0.4444]], dtype=torch.float64)
    """
    progress = None if progress is None else truth_value(progress, "progress")
    orbits = Orbits(model, space, layers, max_degree, moves, batch, kwargs, floor)
    from tqdm.auto import tqdm  # Here, since it is slow to import.

    batches = operator.length_hint(inputs) if is_many_batches(inputs) else 1
    is_off = None if progress is None else not progress  # None is off unless stderr is a terminal.
    with tqdm(desc="gbias", unit="pass", delay=0 if progress else 1, leave=False, disable=is_off) as bar:

        def count(orbit: Orbit) -> None:
            is_new, bar.total = not bar.n, len(orbit) * batches or None
            if is_new and progress:
                bar.refresh()
            bar.update()

        orbits.on_pass = count
        parts = orbits.runner.map(orbits.measure, inputs, progress=False)
    check_some(parts)
    spectra = {
        name: join_spectra([part[name].spectrum for part in parts])
        for name in parts[0]
        if all(name in part for part in parts)
    }
    for name, spectrum in spectra.items():
        if skipped := spectrum._scale.isnan().nonzero().flatten().tolist():
            orbits.warn(
                f"Some figures of {parts[0][name].subject} are NaN: it is not finite in "
                f"{name_samples(skipped)}."
            )
    for concern in orbits.concerns(spectra):
        warnings.warn(concern, GbiasWarning, stacklevel=2)
    return spectra[""] if layers is None else spectra


class OrbitSpectrum(NamedTuple):
    spectrum: Spectrum
    subject: str


class Orbits:
    """Checks the arguments once. Without `layers` it measures the model's output, whose name is "".

    The band only rises, from batch to batch and from record to record.
    """

    def __init__(
        self,
        model: Model,
        space: SpaceLike,
        layers: Names | None,
        max_degree: int | None,
        moves: Inputs,
        batch: str | bool | None,
        kwargs: Mapping[str, object] | None,
        floor: float | None,
        control: Control = None,
    ) -> None:
        self._rules = {"": None} if layers is None else by_name(layers, "layers")
        if not self._rules:
            raise ValueError('layers is empty. Name some, pass "all", or leave it out for the model\'s output.')
        inner = [name for name in self._rules if name]
        options = Options(
            layers=inner, wrt=False, batch=batch, kwargs=kwargs, floor=floor, is_forward_only=True
        )
        self.runner = Runner(model, options, control)
        as_space(space)
        self._space, self._moves, self._follows = space, by_name(moves, "moves"), max_degree is None
        self._degree = FIRST_DEGREE if max_degree is None else whole_number(max_degree, "max_degree", minimum=0)
        self._actions: dict[object, Action] = {}
        self._concerns: dict[str, None] = {}
        self.on_pass: Callable[[Orbit], object] = len

    def new_meter(self) -> Meter:
        """For the error of each layer that has a space, from the passes of `measure`."""
        return Meter(self._rules, needs_space=True)

    def read(self, call: Call) -> tuple[Motion, Orbit]:
        """Refuses what can be refused without running the model."""
        motion = Motion(call, self._space, self.runner, self._moves)
        check_not_empty(motion.lead.tensor, "inputs")
        action = motion.mover.action
        # A framework's type is bound anew each time, and the records of a run are to share their space.
        return motion, orbit_under(self._actions.setdefault((action.name, action.shape), action), self._degree)

    def measure(self, replica: Replica, meter: Meter | None = None) -> dict[str, OrbitSpectrum]:
        motion, orbit = self.read(call := replica.call())
        loop = Loop(replica, motion.start(), has_output="" in self._rules)
        loop.try_assumptions()
        loop.refuse_unplaced(motion)
        self._concerns |= dict.fromkeys([*replica.caveats, *_dropped(motion)])
        rows = self._rows(replica.runner, loop)
        while True:
            found = self._along(replica, loop, motion, orbit, rows, meter)
            name, share = _furthest_beyond({name: each.spectrum for name, each in found.items()})
            if not self._follows or share < NEGLIGIBLE:
                return found
            degree, meter = math.ceil(1.5 * self._degree), None
            lie = motion.mover.lie
            if (
                lie is None
                or degree > MOST_DEGREE
                or math.prod(lie.smallest_grid(degree).grid_shape) > MOST_PASSES
            ):
                raise ValueError(
                    f"At degree {self._degree}, {100 * share:.3g}% of the energy of {found[name].subject} "
                    f"still lies beyond the band, and the limit is degree {MOST_DEGREE} or {MOST_PASSES:,} "
                    f"passes. To accept that, pass max_degree={self._degree}, and read beyond_band."
                )
            self._degree = degree
            orbit = self.read(call)[1]

    def warn(self, concern: str) -> None:
        self._concerns[concern] = None

    def concerns(self, spectra: Mapping[str, Spectrum]) -> list[str]:
        """What has come up since the last call, and how these fit a band that the user chose."""
        name, share = _furthest_beyond(spectra)
        if share and not self._follows:
            self.warn(
                f"Energy lies beyond the band: up to {100 * share:.3g}% in {subject(name)}. Some of it may "
                "have aliased into the band, whose figures are then off by as much. Raise max_degree, or leave "
                "it out."
            )
        found, self._concerns = list(self._concerns), {}
        return found

    def _rows(self, runner: Runner, loop: Loop) -> dict[Place, Rows]:
        """A layer that was named in full is an error, and so is finding nothing at all."""
        inexact = {place[:2] for place, leaf in loop.first.items() if is_inexact(leaf.tensor)}
        main = [
            place for place, leaf in loop.first.items() if is_inexact(leaf.tensor) or place[:2] not in inexact
        ]
        rows = {place: found for place in main if (found := loop.rows(place)) is not None}
        present = {place.layer for place in rows}
        wanted = {layer.name: layer.is_named for layer in runner.layers} | (
            {"": True} if "" in self._rules else {}
        )
        for name, is_named in wanted.items():
            if name not in present and (is_named or not present):
                cause = _UNCLEAR_ROWS if any(place.layer == name for place in main) else "it gives no tensor"
                raise ValueError(f"The orbit of {subject(name)} cannot be measured: {cause}.")
        if unclear := [place for place in main if place not in rows]:
            rest = f" and {len(unclear) - 5} more" if unclear[5:] else ""
            self.warn(f"Left out: {', '.join(map(subject, unclear[:5]))}{rest}. Of each, {_UNCLEAR_ROWS}.")
        return rows

    def _along(
        self,
        replica: Replica,
        loop: Loop,
        motion: Motion,
        orbit: Orbit,
        rows: dict[Place, Rows],
        meter: Meter | None,
    ) -> dict[str, OrbitSpectrum]:
        """The tensors of the model's result stand side by side, as one."""
        own = [place for place in rows if not place.layer]
        groups = {place.name: [place] for place in rows if place.layer} | ({"": own} if own else {})
        names, held = (
            {place: name for name, places in groups.items() for place in places},
            dict[Place, Tensor](),
        )

        def arranged(places: Sequence[Place], values: Mapping[Place, Tensor]) -> Tensor:
            parts = [rows[place].first(values[place]) for place in places]
            if len(parts) == 1:
                return parts[0]
            return torch.cat([rows[at].by_sample(y).flatten(1) for at, y in zip(places, parts, strict=True)], 1)

        def add(trial: int | None, element: Element, place: Place, y: Tensor) -> None:
            if meter is not None and trial is not None:
                meter.add(trial, element, place, y)
            if place in names:
                held[place], places = y, groups[names[place]]
                if all(each in held for each in places):
                    signals[names[place]].add(arranged(places, {each: held.pop(each) for each in places}))

        first = {place: leaf.tensor for place, leaf in loop.first.items()}
        like = {name: arranged(places, first) for name, places in groups.items()}
        entries = sum(OrbitSignal.entries(orbit, y.numel()) for y in like.values())
        check_size(entries, "The orbit's coefficients", "Use fewer layers, or a loader with smaller batches.")
        signals = {name: OrbitSignal(orbit, y.reshape(len(y), -1)) for name, y in like.items()}
        spread = np.linspace(0, len(orbit) - 1, min(len(orbit), _ELEMENTS_METERED)).round().astype(int)
        trials = {index: trial for trial, index in enumerate(spread.tolist())}
        if meter is not None:
            meter.start(replica, loop, motion.mover, len(trials), self._space)
        wanted = {*rows, *(meter.tracks if meter else ())}
        for index, (element, arguments) in enumerate(
            zip(orbit.inverses, motion.along(orbit.inverses), strict=True)
        ):
            read = partial(add, trials.get(index), element)
            if index == orbit.identity:
                for place in wanted:
                    read(place, first[place])
            else:
                loop.run(arguments, wanted, read)
            self.on_pass(orbit)
        results = {}
        for name, places in groups.items():
            by_sample = (rows[places[0]] if len(places) == 1 else Rows(loop.call.samples.count)).by_sample
            spectrum = signals.pop(name).spectrum(
                by_sample, replica.runner.options.floor, loop.precision(places)
            )
            results[name] = OrbitSpectrum(spectrum, subject(name))
        return results


def _dropped(motion: Motion) -> list[str]:
    action = motion.mover.action
    if not action._is_band_limited:
        return []
    x = wide(motion.lead.tensor.detach()).reshape(-1, *action.shape)
    if not length(x - motion.mover.in_band(x)) > 0.01 * length(x):
        return []
    return [f"The model gets only the part of the input that lies in the band of {action.name}."]


def _furthest_beyond(spectra: Mapping[str, Spectrum]) -> tuple[str, float]:
    shares = {name: each.beyond_band.nan_to_num(0).max().item() for name, each in spectra.items()}
    return max(shares.items(), key=lambda entry: entry[1])
