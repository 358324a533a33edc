"""`gbias.orbit_spectrum`."""

import math
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, overload

import torch
from torch import Tensor

from gbias.analysis._controls import Control, in_turn, read_control
from gbias.analysis._meter_inputs import is_close, length, reordered, wide
from gbias.analysis._motion import Motion
from gbias.analysis._results import Analysis, Record, join_by_name
from gbias.analysis._rows import Rows, find_rows
from gbias.common import GbiasWarning, check_not_empty, truth_value, whole_number
from gbias.models import (
    Arguments,
    Batch,
    Call,
    Layer,
    Model,
    Names,
    Options,
    Output,
    Replica,
    Runner,
    by_name,
    check_size,
    check_some,
    is_many_batches,
    replace_leaves,
)
from gbias.spaces import Orbit, SpaceLike, as_space, orbit_under
from gbias.spectra import OrbitSignal, Spectrum

Inputs = str | Iterable[str] | None
"""The names of some of a model's inputs."""

Keep = Callable[[str, Layer | None, Tensor], object]
"""Gets each tensor with its name, and its layer unless it is of the model's result."""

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
    max_degree: int = ...,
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
    max_degree: int = ...,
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
    max_degree: int = 3,
    moves: Inputs = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
    floor: float | None = None,
    progress: bool | None = None,
) -> Spectrum | dict[str, Spectrum]:
    """The irreps that a model's output or layers carry, from running it on transformed inputs.

    For each sample x and output h, it is the spectrum of the signal F(g) = h(g⁻¹·x) / √|G|, with h's entries as
    channels. It needs no layout and no gradient, and the model runs once for each element. The arguments not
    listed below are those of `analyze`.

    Args:
        space: How the group acts on the input.
        layers: Modules whose outputs are taken for h, in place of the model's.
        max_degree: The degree up to which a Lie group is sampled.
        moves: The inputs that move, by name. By default a graph's cell rotates with its positions.

    Returns:
        A `Spectrum` with one entry a sample, or with `layers` a dict of them by name.

    Examples:
        >>> import torch, gbias
        >>> from gbias import spaces
        >>> x = torch.tensor([[1.0, 2.0, 2.0]])
        >>> gbias.orbit_spectrum(lambda x: x[:, 0] ** 2, x, spaces.point_cloud("SO(3)"), max_degree=2).energy()
        tensor([[0.5556, 0.0000, 0.4444]], dtype=torch.float64)
    """
    orbits = Orbits(model, space, layers, max_degree, moves, batch, kwargs, floor)
    progress = None if progress is None else truth_value(progress, "progress")
    with _Bar(progress, operator.length_hint(inputs) if is_many_batches(inputs) else 1) as bar:
        parts = orbits.map(partial(orbits.measure, depth=2, step=bar), inputs, progress=False)
    check_some(parts)
    results = join_by_name(parts)
    concerns = [
        *(caveat for part in parts for each in part.values() for caveat in each._caveats),
        *(f"Of the {each.subject}: {each._concerns()[0]}" for each in results.values() if each.skipped),
        *_beyond_band(results),
    ]
    for concern in dict.fromkeys(concerns):
        warnings.warn(concern, GbiasWarning, stacklevel=2)
    spectra = {name: each.spectrum for name, each in results.items()}
    return spectra[""] if layers is None else spectra


class Orbits(Runner):
    """Checks the arguments once. Without `layers` it measures the model's output, whose name is ""."""

    reads_caveats = True

    def __init__(
        self,
        model: Model,
        space: SpaceLike,
        layers: Names | None,
        max_degree: int,
        moves: Inputs,
        batch: str | bool | None,
        kwargs: Mapping[str, object] | None,
        floor: float | None,
        control: Control = None,
    ) -> None:
        names = [""] if layers is None else list(by_name(layers, "layers"))
        if not names:
            raise ValueError('layers is empty. Name some, pass "all", or leave it out for the model\'s output.')
        inner = [name for name in names if name]
        options = Options(layers=inner, wrt=False, batch=batch, kwargs=kwargs, floor=floor, has_orbits=True)
        super().__init__(model, options)
        as_space(space)
        self._space, self._has_output, self._moves = space, "" in names, list(by_name(moves, "moves"))
        self._max_degree = whole_number(max_degree, "max_degree", minimum=0)
        self._orbits: dict[object, Orbit] = {}
        self._control: tuple[Orbits, str] | None = None
        if (other := read_control(model, control)) is not None:
            self._control = (
                Orbits(other.model, space, layers, max_degree, moves, batch, kwargs, floor),
                other.kind,
            )
            other.prepare(self._control[0], self)

    def passes(self, work: Callable[[Replica], Any], is_linked: bool = False) -> Callable[[Batch], Any]:
        own = super().passes(work, is_linked)
        return own if self._control is None else in_turn(own, self._control[0].passes(work), self._control[1])

    def read(self, arguments: Arguments) -> tuple[Call, Motion, Orbit]:
        """Refuses what can be refused without running the model."""
        call = Call(self, arguments)
        motion = Motion(call.leaves, self._space, self.input_type(), self._moves)
        check_not_empty(motion.moved[0].tensor, "inputs")
        action = motion.mover.action
        # A framework's type is bound anew each time, and the records of a run are to share their space.
        if (key := (action.name, action.shape)) not in self._orbits:
            self._orbits[key] = orbit_under(action, self._max_degree)
        return call, motion, self._orbits[key]

    def measure(
        self, replica: Replica, depth: int, step: Callable[[Orbit], object] = len
    ) -> dict[str, Analysis]:
        """`step` is called after each pass."""
        for weight in replica.root.parameters():  # Gradients stay on, for a model that takes its own.
            weight.requires_grad_(False)
        call, motion, orbit = self.read(replica.arguments(replica.inputs))
        variants = map(call.changed, motion.along(orbit))
        run = partial(self._run, replica)
        sites = _Sites(run, next(variants), call, orbit, replica.subject.layers)
        step(orbit)
        for arguments in variants:
            sites.add(arguments)
            step(orbit)
        caveats = [*motion.doubts, *_dropped(motion), *replica.caveats, *sites.caveats]
        dtypes = [leaf.tensor.dtype for leaf in motion.moved] + [
            each.dtype for each in replica.root.parameters()
        ]
        results = sites.results(self.options.floor, dtypes, depth)
        return {name: replace(each, _caveats=caveats) for name, each in results.items()}

    def analyse(self, replica: Replica, depth: int) -> Analysis:
        """For a probe. The first orbit leads."""
        found = self.measure(replica, depth)
        key, first = "" if "output" in found else "output", next(iter(found.values()))
        parts = {name or key: replace(each, _caveats=()) for name, each in found.items()}
        return replace(first, orbits=parts, _caveats=[*first._caveats, *_beyond_band(found)])

    def _run(self, replica: Replica, arguments: Arguments, keep: Keep) -> None:
        calls = Counter[Layer]()

        def visit(layer: Layer | None, output: Output) -> None:
            name = ""
            if layer is not None:
                calls[layer] += 1
                name = layer.name if calls[layer] == 1 else f"{layer.name}#{calls[layer]}"
            found = [
                leaf for leaf in output.leaves if leaf.tensor.is_floating_point() or leaf.tensor.is_complex()
            ]
            for leaf in found or output.leaves:
                is_one = len(found or output.leaves) == 1
                keep(name + "".join(f"[{key}]" for key in leaf.path if not is_one), layer, leaf.tensor.detach())

        result = replica.run(arguments, visit)
        if self._has_output:
            visit(None, replica.sites.output(None, result))


def with_orbits(lead: Record, followed: Record) -> Record:
    caveats = dict.fromkeys([*lead._caveats, *followed._caveats])
    return replace(lead, orbits=followed.orbits, _caveats=list(caveats))


class _Sites:
    """The first pass shows which tensors there are, and where the samples lie in them."""

    def __init__(
        self,
        run: Callable[[Arguments, Keep], None],
        arguments: Arguments,
        call: Call,
        orbit: Orbit,
        layers: list[Layer],
    ) -> None:
        self._run, self.caveats = run, list[str]()
        self._layers: dict[str, Layer | None] = {}
        stream, first = torch.get_rng_state(), self._outputs(arguments)
        if not stream.equal(torch.get_rng_state()):
            again = self._outputs(arguments)
            if not all(is_close(y, again.get(name, y[..., None])) for name, y in first.items()):
                self.caveats.append(
                    "The model is random, and its noise shows in every irrep. Turn off its sampling or dropout."
                )
        shuffled = cache(lambda: self._outputs(_shuffled(arguments, call.samples.count)))
        found = {
            name: find_rows(y, call.samples, lambda name=name: shuffled().get(name))  # type: ignore[misc]
            for name, y in first.items()
        }
        self._rows = {name: rows for name, rows in found.items() if rows is not None}
        self._explain_missing(layers, [name for name in found if name not in self._rows])
        self._like = {name: (first[name].shape, first[name].dtype) for name in self._rows}
        self._joined = [name for name in self._rows if self._layers[name] is None]
        if len(self._joined) == 1:
            self._joined = self._joined if self._joined != [""] else []
        values = dict(self._arranged(first))
        entries = sum(OrbitSignal.entries(orbit, y.numel()) for y in values.values())
        check_size(entries, "The orbit's coefficients", "Use fewer layers, or a loader with smaller batches.")
        self._signals = {name: OrbitSignal(orbit, y.reshape(len(y), -1)) for name, y in values.items()}
        for name, y in values.items():
            self._signals[name].add(y)

    def add(self, arguments: Arguments) -> None:
        missing, parts = set(self._rows), dict[str, Tensor]()

        def keep(name: str, layer: Layer | None, y: Tensor) -> None:
            if name in missing and y.shape == self._like[name][0]:
                missing.remove(name)
                if name in self._joined:
                    parts[name] = y
                else:
                    self._signals[name].add(self._rows[name].of(y))

        self._run(arguments, keep)
        if missing:
            raise ValueError(
                f"The {_subject(min(missing))} changes its shape along the orbit, or is not always made. Leave "
                "that layer out."
            )
        for name, y in self._arranged(parts):
            self._signals[name].add(y)

    def results(self, floor: float | None, dtypes: list[torch.dtype], depth: int) -> dict[str, Analysis]:
        results = {}
        for name in list(self._signals):
            sources = self._joined if self._joined and not name else [name]
            used = [torch.float64, *dtypes, *(self._like[each][1] for each in sources)]
            inexact = (each.to_real() for each in used if each.is_floating_point or each.is_complex)
            rows = Rows(self._rows[sources[0]].count) if sources is self._joined else self._rows[name]
            precision = max(inexact, key=lambda each: torch.finfo(each).eps)
            spectrum, is_bad = self._signals.pop(name).spectrum(rows.by_sample, floor, precision)
            results[name] = Analysis(
                spectrum=spectrum,
                depth=depth,
                subject=f"orbit of the {_subject(name)}",
                output="",
                skipped=dict.fromkeys(is_bad.nonzero().flatten().tolist(), "non-finite output"),
                _log_real_norm=torch.full_like(spectrum.floor, math.nan),
            )
        return results

    def _outputs(self, arguments: Arguments) -> dict[str, Tensor]:
        outputs = {}

        def keep(name: str, layer: Layer | None, y: Tensor) -> None:
            outputs[name], self._layers[name] = y.clone(), layer

        self._run(arguments, keep)
        return outputs

    def _arranged(self, outputs: Mapping[str, Tensor]) -> Iterable[tuple[str, Tensor]]:
        """With the rows first. The tensors of the model's result stand side by side."""
        rows = {name: self._rows[name].of(outputs[name]) for name in self._rows if name in outputs}
        parts = [self._rows[name].by_sample(rows.pop(name)) for name in self._joined]
        joined = [("", torch.cat([part.reshape(len(part), -1) for part in parts], dim=1))] if parts else []
        return [*rows.items(), *joined]

    def _explain_missing(self, layers: list[Layer], unclear: list[str]) -> None:
        """A layer that was named in full is an error, and so is finding nothing at all."""
        present, called = {self._layers[name] for name in self._rows}, set(self._layers.values())
        for layer in (*layers, *{None} & called, *[None] * (not layers)):
            if layer not in present and (layer is None or layer.is_named or not present):
                cause = _UNCLEAR_ROWS if layer in called else "it gives no tensor"
                raise ValueError(f"The {_subject(layer.name if layer else '')} cannot be measured: {cause}.")
        if unclear:
            rest = f" and {len(unclear) - 5} more" if unclear[5:] else ""
            names = ", ".join(f"the {_subject(name)}" for name in unclear[:5])
            self.caveats.append(f"Left out: {names}{rest}. Of each, {_UNCLEAR_ROWS}.")


class _Bar:
    """Counts the passes of all batches. With `progress` None it appears after a second."""

    def __init__(self, progress: bool | None, batches: int) -> None:
        from tqdm.auto import tqdm  # Here, since it is slow to import.

        settings = {"desc": "gbias", "unit": "pass", "delay": 0 if progress else 1, "leave": False}
        self._new = partial(tqdm, disable=progress is False, **settings)
        self._batches = batches
        self._bar: tqdm | None = None

    def __call__(self, orbit: Orbit) -> None:
        if self._bar is None:
            self._bar = self._new(total=len(orbit) * self._batches or None)
        self._bar.update()

    def __enter__(self) -> "_Bar":
        return self

    def __exit__(self, *details: object) -> None:
        if self._bar is not None:
            self._bar.close()


def _shuffled(arguments: Arguments, count: int) -> Arguments:
    return replace_leaves(
        arguments, lambda leaf: reordered(leaf.tensor, 0) if leaf.tensor.shape[:1] == (count,) else leaf.tensor
    )


def _dropped(motion: Motion) -> list[str]:
    if not motion.mover.action._is_band_limited:
        return []
    x = wide(motion.batch(motion.moved[0]))
    if not length(x - motion.mover.in_band(x)) > 0.01 * length(x):
        return []
    return [f"The model gets only the part of the input that lies in the band of {motion.mover.action.name}."]


def _beyond_band(results: Mapping[str, Analysis]) -> list[str]:
    shares = {name: each.spectrum.beyond_band.nan_to_num(0).max().item() for name, each in results.items()}
    worst = max(shares, key=shares.__getitem__)
    return [
        f"Energy lies beyond the band: up to {100 * shares[worst]:.3g}% in the {_subject(worst)}. Some of it "
        "may have folded into the band, whose figures are then off by as much. Raise max_degree."
    ] * (shares[worst] > 0)


def _subject(name: str) -> str:
    return f"output of {name!r}" if name[:1] not in "[" else f"model's output{name}"
