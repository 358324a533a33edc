"""The sums that a survey is made of, from one pass of the model a batch."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gbias.atoms import as_module
from gbias.common import GbiasWarning
from gbias.models import (
    ASSUMED,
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
    isolated,
    process_group,
)
from gbias.plugin import first_answer
from gbias.spaces import Action, Site, SpaceLike, channel_axes, site_of
from gbias.spectra import Frame, Moment, default_floor, frame_of
from gbias.symmetry import check_layouts
from gbias.widths._layer import LayerMoments, Origin, check_same_frame
from gbias.widths._padding import Masks
from gbias.widths._source import Source
from gbias.widths._survey import Survey, joined_surveys, light, placed_as

_ENTRIES_KEPT = 2**22
"""Of the inputs, on which a cut's error is measured. One batch is kept whatever its size."""
MOST_EXACT_OUTPUTS = 16
"""Each takes a backward pass. Beyond so many, one random sum of them a sample takes their place."""


@dataclass(frozen=True)
class Sums:
    """Of one layer."""

    frame: Frame
    origin: Origin
    floor: float
    sites: int
    activations: Moment
    gradients: Moment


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

    It takes one forward and one backward pass a batch, and keeps the second moments of each layer's activations
    and gradients. A *site* is a pixel, voxel, token, node or edge, and otherwise a row of axis 0. Sites that a
    mask hides from the output do not count, whether it is an input such as `attention_mask`, a boolean tensor
    that the model builds, or a vector of lengths. With fewer sites than copies, some values are zero for that
    reason alone, and the survey warns.

    Args:
        model: As for `analyze`.
        inputs: A batch or a loader, as for `analyze`. It should be typical of the data that the model will see.
        space: How the group acts on the input, and on layers that declare none. A plain model without one is
            surveyed under the trivial group.
        layers: The modules whose outputs are surveyed, as names, patterns, "all", or a dict from those to
            spaces. Of matches that contain each other, the innermost count, and a gate or the like is one
            layer. The calls of one module are pooled. Two named layers that return the same tensor are refused.
        output: As for `analyze`. "all" takes a backward pass for each of up to 16 outputs, and beyond that one
            pass for a random sum of them.
        wrt: An input to differentiate by, as for `analyze`. By default there is none.
        batch: As for `analyze`.
        kwargs: As for `analyze`.
        floor: Values up to this share of a layer's largest count as zero. The default follows the precision of
            the pass.
        progress: As for `analyze`.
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
    runner = Runner(model, survey_options(space, layers, output, wrt, batch, kwargs, floor))
    surveyor = Surveyor(runner)

    def own_shard() -> list[Survey]:
        """One, or none if there is no batch."""
        return [surveyor.result()] if runner.map(surveyor.add, inputs, progress) else []

    if (ranks := process_group(model, gather, unless_wrapped=True)) is None:
        check_some(parts := own_shard())
        result = parts[0]
    else:
        check_some(
            parts := gather_once(ranks, "survey", runner.root, lambda: [light(p, "cpu") for p in own_shard()])
        )
        result = (
            placed_as(joined_surveys(parts), surveyor.result()) if surveyor.samples else joined_surveys(parts)
        )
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
        wrt=wrt or False,
        batch=batch,
        kwargs=kwargs,
        floor=floor,
        needs_no_group=True,
    )


def survey_for_record(runner: Runner, batches: list[Batch]) -> Survey:
    """The caller may be inside a training pass, whose checkpoint must not count these operations."""
    surveyor = Surveyor(runner)
    runner.map(surveyor.add, batches, progress=False)
    return isolated(lambda: light(surveyor.result(), "cpu"))


class Surveyor:
    """`add` takes each batch. Its runner has `survey_options`."""

    def __init__(self, runner: Runner) -> None:
        self.samples, self._runner, self._batches, self._output = 0, runner, 0, ""
        self._layers: dict[str, Sums] = {}
        self._assumptions: dict[str, None] = {}
        self._caveats: dict[str, None] = {}
        self._kept, self._stride = list[tuple[Batch, int]](), 1

    def actions(self) -> dict[str, Action]:
        """At a site of each layer."""
        return {name: sums.activations.action for name, sums in self._layers.items()}

    def result(self) -> Survey:
        source = Source.of(self._runner, self._output, [batch for batch, _ in self._kept])
        layers = {
            name: LayerMoments(
                s.sites,
                s.floor,
                self.samples,
                s.frame,
                s.origin,
                s.activations.factors(),
                s.gradients.factors(),
                source,
            )
            for name, s in self._layers.items()
        }
        return Survey(layers, self.samples, self._output, list(self._assumptions), list(self._caveats))

    def add(self, replica: Replica) -> None:
        call, index = replica.call(), self._batches
        if not call.samples.count:
            raise ValueError(f"Batch {index} is empty. inputs must be a batch of one or more samples.")
        replica.prepare()
        with Masks(call) as masks:
            trace = Trace(replica, call, keeps_values=True)
        _check_finite(trace.scores, "the output", index)
        targets = trace.layer_targets()
        fitting = _sites(trace, list(targets))
        sites = distinct = {tap: fitting[tap] for tap in _distinct(self._runner, list(fitting))}
        moments, has_gradient = dict[Tap, Moment](), dict[Tap, Tensor]()
        for jacobian in _jacobians(trace, index):
            wanted = {tap: targets[tap] for tap in sites}
            gradients = trace.layer_gradients(wanted, jacobian.at(list(wanted.values())))
            sites = {tap: sites[tap] for tap in gradients}
            for tap, gradient in gradients.items():
                _check_finite(gradient, f"the gradient at {tap.place.name!r}", index)
                y = sites[tap].gather(tap.layout.action._from_gradient(gradient[:, 0]))
                new = Moment.of(y, sites[tap].action)
                moments[tap] = moments[tap] + new if tap in moments else new
                has_gradient[tap] = y.any(dim=1) | has_gradient.get(tap, False)
        sites = _checked(replica, trace, sites)
        for tap, site in sites.items():
            x, is_padding = (
                site.gather(cast(Tensor, tap.value)),
                masks.padding(site, tap.shape, has_gradient[tap]),
            )
            count = int((~is_padding).sum())
            if is_padding.any():
                x = x.masked_fill(is_padding[:, None], 0)
            _check_finite(x, f"the output of {tap.place.name!r}", index)
            floor = self._runner.options.floor
            floor = (
                max(default_floor(trace.precision.dtype), site.action._round_off) if floor is None else floor
            )
            frame, activations = frame_of(site.action, x.shape[1]), Moment.of(x, site.action)
            self._add_layer(tap, Sums(frame, _origin(tap), floor, count, activations, moments[tap]))
        covered = {tap.layer for tap in sites} | {tap.layer for tap in fitting if tap not in distinct}
        notes = trace.explain_missing(covered if sites else set())
        if trace.scores.shape[1] > MOST_EXACT_OUTPUTS:
            notes.append("The gradients are estimated from one random sum of the outputs a sample.")
        self._assumptions |= dict.fromkeys(notes)
        self._caveats |= dict.fromkeys([*replica.caveats, *trace.doubts])
        self._keep(call)
        self.samples, self._batches, self._output = self.samples + call.samples.count, index + 1, trace.output

    def _add_layer(self, tap: Tap, new: Sums) -> None:
        name, notes = _name(tap), list(new.activations.action.notes)
        if (old := self._layers.get(name)) is not None:
            check_same_frame(name, old.frame, new.frame)
            activations, gradients = old.activations + new.activations, old.gradients + new.gradients
            new = replace(old, sites=old.sites + new.sites, activations=activations, gradients=gradients)
        if tap.layout.is_assumed:
            notes.append(ASSUMED)
        if tap.place.call > 1:
            notes.append("A layer that is called several times has the sites of all its calls.")
        self._layers[name] = new
        self._assumptions |= dict.fromkeys(notes)

    def _keep(self, call: Call) -> None:
        """Batches that are evenly spaced, since a loader may be sorted."""
        if self._batches % self._stride:
            return
        arguments = call.changed(lambda leaf: leaf.tensor.detach().to("cpu", copy=True))
        self._kept.append((Batch(arguments, is_loaded=True), sum(leaf.tensor.numel() for leaf in call.leaves)))
        if self._kept[1:] and (len(self._kept) > 64 or sum(size for _, size in self._kept) > _ENTRIES_KEPT):
            self._kept, self._stride = self._kept[::2], 2 * self._stride


def _sites(trace: Trace, taps: list[Tap]) -> dict[Tap, Site]:
    """A cut projects all calls of a module alike, so they must agree."""
    sites, frames, refused = {}, dict[str, Frame](), set[Layer]()
    for tap in (tap for tap in taps if tap.shape.numel()):
        try:
            sites[tap] = site = site_of(tap.layout.action, tap.layout.declared is not None)
            if len(axes := channel_axes(site, tap.shape)) > 1:
                trace.mistakable.add(tap.layer)
                raise ValueError(
                    f"its axes of lengths {axes} may each be channels or sites, such as pixels. Say which with "
                    'spaces.rearranged: sites join the batch, as n does in "b c n d -> (b n) c d", and '
                    "channels join each other"
                )
            frame = frame_of(site.action, site.width(tap.shape))
            if not frames.setdefault(_name(tap), frame).agrees(frame):
                raise ValueError("its calls return different widths")
        except ValueError as error:
            trace.left_out[tap.layer] = str(error).rstrip(".")
            refused.add(tap.layer)
    return {tap: site for tap, site in sites.items() if tap.layer not in refused}


def _distinct(runner: Runner, taps: list[Tap]) -> list[Tap]:
    """Each tensor once. Of matches that contain each other the innermost stay, and a gate or the like is
    one."""
    layers = {tap.layer for tap in taps}

    def is_whole(layer: Layer) -> bool:
        inner = list(layer.module.modules())[1:]
        has_layers = any(plugin.is_layer(module) for plugin in runner.plugins for module in inner)
        return not has_layers and any(plugin.input_types(layer.module) for plugin in runner.plugins)

    nested = [(a, b) for a in layers for b in layers if b.name.startswith(f"{a.name}.")]
    whole = {outer for outer in {outer for outer, _ in nested} if is_whole(outer)}
    dropped = {inner if outer in whole else outer for outer, inner in nested}
    kept = [tap for tap in taps if tap.layer.is_named or tap.layer not in dropped]
    for tap in list(kept):
        earlier = tap.repeats
        while earlier is not None and earlier not in kept:
            earlier = earlier.repeats
        if earlier is not None and tap.layer.is_named and earlier.layer.is_named:
            raise ValueError(
                f"The layers {earlier.layer.name!r} and {tap.layer.name!r} return the same tensor, which a "
                "survey would count twice. Leave one out."
            )
        if earlier is not None:
            kept.remove(earlier if tap.layer.is_named else tap)
    return kept


def _checked(replica: Replica, trace: Trace, sites: dict[Tap, Site]) -> dict[Tap, Site]:
    """Without the layers whose channels move with the group, unlike their space: a cut would break the
    symmetry."""
    space = replica.runner.options.space
    wanted = {
        tap.place: (space or tap.layout.space, tap.layout.action)
        for tap in sites
        if tap.layout.declared is None and tap.layout.action.group.order > 1
    }
    checks, misread = check_layouts(replica, trace.call, wanted), set[Layer]()
    for tap in sites:
        if (check := checks.get(tap.place)) is not None and check.moves_channels:
            misread.add(tap.layer)
            trace.left_out[tap.layer] = check.refusal(tap.layer.name)
    trace.mistakable |= misread
    return {tap: site for tap, site in sites.items() if tap.layer not in misread}


def _origin(tap: Tap) -> Origin:
    layout = tap.layout
    separator, terms = first_answer("notation", layout.declared) or ("", {})
    path = list(map(str, tap.place.path))
    return Origin(
        tap.layer.name, path, layout.declared is not None, separator, terms, layout.space, layout.channel_axis
    )


def _name(tap: Tap) -> str:
    """Without the number of the call."""
    return tap.layer.name + tap.place.keys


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
