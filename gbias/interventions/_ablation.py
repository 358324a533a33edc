"""Running a model with one tensor replaced by a part of it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from gbias.common import GbiasWarning
from gbias.groups import IrrepNames
from gbias.interventions._project import Projection
from gbias.models import (
    Call,
    FirstPass,
    Losses,
    Model,
    Observed,
    Options,
    Replica,
    Runner,
    Trace,
    Visit,
    check_some,
    leaves,
    names_weight,
    padded,
    replacing,
)
from gbias.spaces import Action, SpaceLike
from gbias.spectra import Table, columns
from gbias.symmetry import check_layouts

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True, repr=False)
class Ablation:
    """What `gbias.ablate` returns: the loss with and without a part of the spectrum."""

    full: float
    """The loss of the unchanged model."""
    kept: float
    """The loss with only the chosen part."""
    removed: float
    """The loss with everything but the chosen part."""
    description: str
    """Which part was chosen, and of which tensor."""

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        losses = {"unchanged": self.full, "only those": self.kept, "without those": self.removed}
        rows = [["", "loss"], *([name, f"{loss:.4g}"] for name, loss in losses.items())]
        return Table([[self.description], columns(rows)])


@dataclass(frozen=True)
class _Site:
    """The tensor that is replaced. `run` calls the model with a change of it.

    `owners` gives each row's sample, by the number of rows, where those are nodes or edges.
    """

    action: Action
    run: Callable[[Change], object]
    owners: Mapping[int, Tensor | None]
    arrange: Change
    doubts: list[str]


def ablate(
    model: Model,
    inputs: object,
    loss: Callable[..., Any],
    space: SpaceLike | None = None,
    *,
    irreps: IrrepNames | None = None,
    rank: int | None = None,
    layer: str | None = None,
    wrt: str | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
) -> Ablation:
    """Tests whether a model needs a part of the spectrum, by running it on only that part and on only the rest.

    The part is what `project` gives.

    Args:
        model: As for `analyze`.
        inputs: As for `analyze`.
        loss: Maps the model's output to a number, or to numbers of which the mean is taken. If it requires more
            arguments, as `cross_entropy` does, it gets a loader's labels, or the dict or graph itself. Over a
            loader, a loss of one number is called on all the outputs joined, which are kept until then. One of
            many numbers, as with `reduction="none"`, keeps nothing.
        space: How the group acts on the tensor that is replaced. By default it is read from escnn and e3nn
            modules.
        irreps: As for `project`.
        rank: As for `project`.
        layer: The name of a module, whose output is replaced in every call, or of a weight such as
            "embed.weight", whose axes are read as for `analyze(watch=...)`. The default is the input.
        wrt: The input to replace, chosen as for `analyze`.
        batch: As for `analyze`.
        kwargs: As for `analyze`.

    Returns:
        The three losses, as `full`, `kept` and `removed`.

    Examples:
        >>> import torch, gbias
        >>> x = torch.tensor([[1.0, 2.0, 3.0, 6.0]])
        >>> result = gbias.ablate(lambda x: x.sum(1), x, torch.square, "C4", irreps="k=0")
        >>> result.full, result.kept, result.removed  # a sum sees only the mean
        (144.0, 144.0, 0.0)
    """
    losses, projection = Losses(loss), Projection(irreps, rank, follows_directions=True)
    options = partial(Options, batch=batch, kwargs=kwargs, labels=losses.labels)
    if layer is None:
        where, chosen = "the input", options(space=space, wrt=wrt)
    elif names_weight(model, layer):
        where, chosen = f"the weight {layer!r}", options(watch={layer: space}, wrt=False)
    else:
        where, chosen = f"the output of {layer!r}", options(layers={layer: space}, wrt=False)
    parts = Runner(model, chosen).map(partial(_add_losses, losses, projection), inputs)
    check_some(parts)
    actions, doubts = zip(*parts, strict=True)
    full, kept, removed = map(losses.mean, range(3))
    description = f"{projection.describe()} of {where}, as {actions[0]}"
    if chosen.watch:
        return Ablation(full, kept, removed, ". ".join([description, *doubts[0]]))
    for doubt in dict.fromkeys(doubts[0]):
        warnings.warn(doubt, GbiasWarning, stacklevel=2)
    return Ablation(full, kept, removed, description)


def _add_losses(losses: Losses, projection: Projection, replica: Replica) -> tuple[Action, list[str]]:
    """Unchanged, with the projection, and with the rest."""
    runner, call = replica.runner, replica.call()
    find = _at_weight if runner.watched else _at_layer if runner.layers else _at_input
    site = find(replica, call, projection.is_by_sample)

    def by_sample(x: Tensor) -> Tensor:
        if (owners := site.owners.get(len(x))) is None:
            return projection(x, site.action)
        return _through(
            lambda rows: padded(rows, owners, call.samples.count)[0], x, partial(projection, action=site.action)
        )

    def kept(x: Tensor) -> Tensor:
        return _through(site.arrange, x, by_sample)

    for run, change in enumerate((lambda x: x, kept, lambda x: x - kept(x))):
        losses.add(run, replica, call.samples, site.run(change))
    return site.action, site.doubts


def _owners_by_rows(trace: Trace, edges: list[tuple[GradientEdge, torch.Size]]) -> dict[int, Tensor | None]:
    owners = {}
    for edge, shape in edges:
        target = trace.jacobian.target(edge, shape)
        if target is None or trace.jacobian.at([target])[0] is None:
            raise ValueError(
                "rank= needs each sample's own tensor, but its axis 0 is not the batch, or samples interact "
                "after it. Pass one sample at a time, or use irreps=."
            )
        owners[shape[0]] = target.owners
    return owners


def _through(arrange: Change, x: Tensor, change: Change) -> Tensor:
    """`arrange` only moves entries and adds zeros, so its adjoint moves them back."""
    source = x if x.requires_grad else x.detach().requires_grad_()
    arranged = arrange(source)
    return torch.autograd.grad(arranged, source, change(arranged), create_graph=x.requires_grad)[0]


def _at_input(replica: Replica, call: Call, is_by_sample: bool) -> _Site:
    trace = Trace(replica, call, has_scores=False)
    if (x := trace.x) is None:
        raise ValueError("The model has no input of real numbers. Name a layer with layer=.")
    action, arrange, _ = trace.input_action(x)
    owners = _owners_by_rows(trace, [(get_gradient_edge(x), x.shape)]) if is_by_sample else {}
    return _Site(
        action,
        lambda change: replica.run(call.arguments(change(x))),
        owners,
        lambda x: arrange(x[:, None])[:, 0],
        trace.doubts,
    )


def _at_layer(replica: Replica, call: Call, is_by_sample: bool) -> _Site:
    layer, *others = replica.runner.layers
    if others:
        raise ValueError(f"layer= must name one module, but it matches {layer.name!r} and {len(others)} more.")
    trace = Trace(replica, call, has_scores=False)
    taps, lead = trace.taps, f"The layer {layer.name!r} cannot be ablated"
    if not taps:
        raise ValueError(f"{lead}: {trace.left_out[layer]}. Here the layer's space is space=.")
    if len({tap.layout.action.name for tap in taps}) > 1 or not taps[0].place.is_alone:
        raise ValueError(f"{lead}: it returns several tensors, or spaces. Name a module inside it or after it.")
    edges = [(tap.edge, tap.shape) for tap in taps if tap.edge.node in trace.graph]
    if not edges:
        raise ValueError(f"{lead}: the output does not depend on it. Name another.")
    owners = _owners_by_rows(trace, edges) if is_by_sample else {}
    given = {tap.place: (layer.space, tap.layout.action) for tap in taps if layer.space is not None}
    for check in filter(None, check_layouts(replica, call, given).values()):
        if check.moves_channels:
            raise ValueError(f"{lead}: {check.refusal(layer.name)}. Here the layer's space is space=.")

    def visit(change: Change) -> Visit:
        return replacing(lambda _, leaf: change if leaf.tensor.is_floating_point() else None)

    return _Site(
        taps[0].layout.action,
        lambda change: replica.run(call.arguments(), visit(change)),
        owners,
        lambda x: x,
        trace.doubts,
    )


def _at_weight(replica: Replica, call: Call, is_by_sample: bool) -> _Site:
    (watched,) = replica.runner.watched.values()
    weight = watched.in_copy(replica, call.arguments())
    if weight.is_padded:
        raise ValueError(
            "A kernel's projection under translations fills the whole grid, so it is no longer a kernel. "
            'Ablate the output of its layer, or use a group without translations, such as spaces.image("D4").'
        )
    read = _through(weight.arrange, weight.tensor.detach(), torch.Tensor.detach)
    whole = weight.tensor.detach().clone()

    def observe(other: Call) -> Observed:
        return {leaf.path: leaf.tensor.detach() for leaf in leaves(replica.run(other.arguments()))}

    def run(change: Change) -> object:
        own = watched.in_copy(replica, call.arguments()).tensor  # The copy may be a new one.
        replica.until_next_batch.callback(setattr, own, "data", own.data)
        own.data = change(read).detach() + (whole - read)
        return replica.run(call.arguments())

    replica.plan_trial(FirstPass(call, observe(call), observe, whole.dtype))
    return _Site(weight.action, run, {}, weight.arrange, weight.notes)
