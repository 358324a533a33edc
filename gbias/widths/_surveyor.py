"""The sums that a survey is made of, from one pass of the model a batch."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gbias.atoms import as_module
from gbias.common import GbiasWarning, torch_internals
from gbias.models import (
    Batch,
    Call,
    Jacobian,
    Layer,
    Model,
    Names,
    Options,
    OutputChoice,
    Replica,
    Runner,
    Tap,
    Trace,
    check_some,
    gather_once,
    process_group,
)
from gbias.plugin import first_answer
from gbias.spaces import Action, Site, SpaceLike, as_space, site_of
from gbias.spectra import Frame, Moment, default_floor, frame_of
from gbias.widths._layer import LayerSurvey, Origin
from gbias.widths._survey import Survey, check_same_frame
from gbias.widths._weights import sample_of

MOST_EXACT_OUTPUTS = 16
"""Each takes a backward pass. Beyond so many, one random sum of them a sample takes their place."""


@dataclass(frozen=True)
class Sums:
    """Of one layer."""

    frame: Frame
    origin: Origin
    floor: float
    sites: int
    carried: Moment
    heard: Moment


@dataclass
class Tally:
    """Of some batches."""

    layers: dict[str, Sums] = field(default_factory=dict)
    batches: int = 0
    samples: int = 0
    output: str = ""
    assumptions: dict[str, None] = field(default_factory=dict)
    caveats: dict[str, None] = field(default_factory=dict)

    def actions(self) -> dict[str, Action]:
        """At a site of each layer."""
        return {name: sums.carried.action for name, sums in self.layers.items()}

    def add_layer(self, name: str, new: Sums) -> None:
        if (old := self.layers.get(name)) is not None:
            check_same_frame(name, old.frame, new.frame)
            new = replace(
                old, sites=old.sites + new.sites, carried=old.carried + new.carried, heard=old.heard + new.heard
            )
        self.layers[name] = new

    def add(self, other: Tally) -> None:
        for name, sums in other.layers.items():
            self.add_layer(name, sums)
        self.batches, self.samples = self.batches + other.batches, self.samples + other.samples
        self.output = self.output or other.output
        self.assumptions |= other.assumptions
        self.caveats |= other.caveats


def survey(
    model: Model,
    inputs: object,
    space: SpaceLike | None = None,
    *,
    layers: Names = "all",
    output: OutputChoice = None,
    wrt: str | bool | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
    floor: float | None = None,
    progress: bool | None = None,
    gather: bool | None = None,
) -> Survey:
    """How many copies of each irrep some layers need, over all samples and all their pixels or nodes.

    It takes one forward and one backward pass a batch. The arguments not listed below are those of `analyze`.

    Args:
        layers: The modules whose outputs are surveyed, as names, patterns, "all", or a dict from those to
            spaces.
        wrt: An input to differentiate by. By default there is none.
        gather: Under torch.distributed every rank gets the survey of all ranks' data, unless this is False.

    Returns:
        For each layer and irrep, a value for each copy, descending. Its `cut` keeps the largest.

    Examples:
        >>> import torch, gbias
        >>> model = torch.nn.Sequential(torch.nn.Conv2d(1, 8, 1, bias=False), torch.nn.Conv2d(8, 1, 4))
        >>> result = gbias.survey(model, torch.randn(20, 1, 4, 4), layers={"0": "p1"})
        >>> result.cut(error=0).layers["0"].channels
        1
    """
    model, inputs, layers = as_module(model, inputs, layers)
    options = survey_options(space, layers, output, wrt, batch, kwargs, floor)
    surveyor, own = Surveyor(model, options), list[Survey]()

    def sent() -> list[Survey]:
        own.extend(surveyor.survey(inputs, progress))
        return [part._light("cpu") for part in own]

    ranks = process_group(model, gather, unless_wrapped=True)
    parts = (
        surveyor.survey(inputs, progress)
        if ranks is None
        else gather_once(ranks, "survey", surveyor.root, sent)
    )
    check_some(parts)
    result = parts[0].merge(*parts[1:])
    result = result._placed_as(own[0]) if own else result
    for concern in result._concerns():
        warnings.warn(concern, GbiasWarning, stacklevel=2)
    return result


def survey_options(
    space: SpaceLike | None,
    layers: Names | None,
    output: OutputChoice,
    wrt: str | bool | None,
    batch: str | bool | None,
    kwargs: Mapping[str, object] | None,
    floor: float | None,
) -> Options:
    """By default all layers, and no input."""
    return Options(
        space=space,
        output=output,
        layers=layers or "all",
        activations=True,
        wrt=wrt or False,
        batch=batch,
        kwargs=kwargs,
        floor=floor,
    )


class Surveyor(Runner):
    reads_caveats = True

    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options)
        self._notations: dict[str, tuple[str, Mapping[str, str]]] = {}

    def survey(self, inputs: object, progress: bool | None = None) -> list[Survey]:
        """One, or none if there is no batch."""
        total = Tally()
        self.map(lambda replica: self.tally(replica, total.batches), inputs, progress, then=total.add)
        return [self.result(total)] if total.batches else []

    def for_record(self, batches: Sequence[Batch]) -> Survey:
        """The caller may be inside a training pass, whose checkpoint must not count these operations."""
        total = Tally()
        for tally in map(self.passes(lambda replica: self.tally(replica, total.batches)), batches):
            with torch_internals.unseen_by_modes():
                total.add(tally)
        with torch_internals.unseen_by_modes():
            return self.result(total)._light("cpu")

    def result(self, tally: Tally) -> Survey:
        layers = {
            name: LayerSurvey(
                s.sites, s.floor, tally.samples, s.frame, s.origin, s.carried.factors(), s.heard.factors()
            )
            for name, s in tally.layers.items()
        }
        asked = {name: getattr(self.options, name) for name in ("output", "batch", "kwargs")}
        weights = sample_of(self.modules.values())
        return Survey(
            layers, tally.samples, tally.output, weights, list(tally.assumptions), list(tally.caveats), asked
        )

    def tally(self, replica: Replica, index: int) -> Tally:
        """Of the batch with this index. It changes nothing, since a pass may be tried again."""
        call = Call(self, replica.arguments(replica.inputs))
        if not call.samples.count:
            raise ValueError(f"Batch {index} is empty. inputs must be a batch of one or more samples.")
        trace = Trace(replica, call, self.options.output)
        _check_finite(trace.scores, "the output", index)
        tally = Tally(
            {}, 1, call.samples.count, trace.output, {}, dict.fromkeys([*replica.caveats, *trace.taps.doubts])
        )
        targets = trace.layer_targets()
        sites, heard = self._sites(trace, list(targets)), dict[Tap, Moment]()
        for jacobian in _jacobians(trace, index):
            for tap, gradient in zip(list(sites), jacobian.at([targets[tap] for tap in sites]), strict=True):
                if gradient is None:
                    trace.taps.left_out[tap.layer] = (
                        "the samples interact after it, or its axis 0 is not the batch"
                    )
                    del sites[tap]
                    continue
                _check_finite(gradient, f"the gradient at {tap.name!r}", index)
                new = Moment.of(sites[tap].gather(tap.action._from_gradient(gradient[:, 0])), sites[tap].action)
                heard[tap] = heard[tap] + new if tap in heard else new
        floor = default_floor(trace.precision.dtype) if self.options.floor is None else self.options.floor
        for tap, site in sites.items():
            x = site.gather(cast(Tensor, tap.value))
            _check_finite(x, f"the output of {tap.name!r}", index)
            least = floor if self.options.floor is not None else max(floor, site.action._round_off)
            frame, carried = frame_of(site.action, x.shape[1]), Moment.of(x, site.action)
            tally.add_layer(
                _name(tap), Sums(frame, self._origin(tap), least, len(x) * x.shape[2], carried, heard[tap])
            )
            tally.assumptions |= dict.fromkeys([*site.action.notes, *tap.notes])
            if _name(tap) != tap.name:
                tally.assumptions["A layer that is called several times has the sites of all its calls."] = None
        tally.assumptions |= dict.fromkeys(trace.explain_missing({tap.layer for tap in sites}))
        if trace.scores.shape[1] > MOST_EXACT_OUTPUTS:
            tally.assumptions["The gradients are estimated from one random sum of the outputs a sample."] = None
        trace.check_taps_changed_nothing()
        return tally

    def _sites(self, trace: Trace, taps: list[Tap]) -> dict[Tap, Site]:
        """A cut projects all calls of a module alike, so they must agree."""
        sites, frames, refused = {}, dict[str, Frame](), set[Layer]()
        for tap in (tap for tap in taps if tap.value is not None and tap.value.numel()):
            try:
                sites[tap] = site = site_of(tap.action, _is_declared(tap))
                frame = frame_of(site.action, site.width(cast(Tensor, tap.value).shape))
                if not frames.setdefault(_name(tap), frame).agrees(frame):
                    raise ValueError("its calls return different widths")
            except ValueError as error:
                trace.taps.left_out[tap.layer] = str(error).rstrip(".")
                refused.add(tap.layer)
        return {tap: site for tap, site in sites.items() if tap.layer not in refused}

    def _origin(self, tap: Tap) -> Origin:
        name, is_declared = _name(tap), _is_declared(tap)
        if name not in self._notations:
            self._notations[name] = (is_declared and first_answer("notation", tap.feature_type)) or ("", {})
        space = tap.layer.space or (as_space(tap.feature_type) if is_declared else self.options.space)
        return Origin(
            tap.layer.name,
            list(map(str, tap.place[1])),
            is_declared,
            *self._notations[name],
            space or tap.action,
        )


def _is_declared(tap: Tap) -> bool:
    return tap.layer.space is None and tap.feature_type is not None


def _name(tap: Tap) -> str:
    """Without the number of the call."""
    return tap.layer.name + re.sub(r"^#\d+", "", tap.name.removeprefix(tap.layer.name))


def _jacobians(trace: Trace, seed: int) -> Iterator[Jacobian]:
    """Each of one output. Random signs have the identity as their second moment, so B keeps its mean."""
    scores = trace.scores
    if scores.shape[1] <= MOST_EXACT_OUTPUTS:
        yield from map(trace.jacobian.of, scores.split(1, dim=1))
    else:
        signs = np.random.RandomState(seed).choice([-1.0, 1.0], tuple(scores.shape))
        yield trace.jacobian.of((scores * torch.from_numpy(signs).to(scores)).sum(dim=1, keepdim=True))


def _check_finite(x: Tensor, what: str, batch: int) -> None:
    if not torch.stack(x.detach().aminmax()).isfinite().all():
        raise ValueError(
            f"In batch {batch}, {what} has NaN or infinite entries, which would spoil the whole survey. "
            "Look for them in the inputs and the weights, or leave that batch out."
        )
