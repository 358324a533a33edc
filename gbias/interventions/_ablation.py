"""Running a model with one tensor replaced by a part of it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from gbias.common import GbiasWarning, html_lines, html_table
from gbias.groups import IrrepNames
from gbias.interventions._project import Projection
from gbias.models import (
    Call,
    Model,
    Options,
    Replica,
    Runner,
    Samples,
    Trace,
    Visit,
    check_loss,
    check_some,
    leaves,
    mean_loss,
    names_weight,
    padded,
    replacing,
)
from gbias.spaces import Action, SpaceLike

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True, repr=False)
class Ablation:
    """The loss of the unchanged model, with only the chosen part `kept`, and with that part `removed`."""

    full: float
    kept: float
    removed: float
    description: str

    def __repr__(self) -> str:
        return "\n".join([self.description, *(f"  {name:<14}{value:>10}" for name, value in self._rows())])

    def _repr_html_(self) -> str:
        return html_lines([self.description]) + html_table(self._rows())

    def _rows(self) -> list[tuple[str, str]]:
        losses = {"unchanged": self.full, "only those": self.kept, "without those": self.removed}
        return [("", "loss"), *((name, f"{loss:.4g}") for name, loss in losses.items())]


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

    The part is what `project` gives. The arguments not listed below are those of `analyze`.

    Args:
        loss: Maps the model's output to a number, or to numbers of which the mean is taken. Over a loader it
            may take the labels too.
        space: That of the tensor which is replaced.
        irreps: As for `project`.
        rank: As for `project`.
        layer: A module, whose output is replaced, or a weight. The default is the input.

    Returns:
        The three losses, as `full`, `kept` and `removed`.

    Examples:
        >>> import torch, gbias
        >>> x = torch.tensor([[1.0, 2.0, 3.0, 6.0]])
        >>> result = gbias.ablate(lambda x: x.sum(1), x, torch.square, "C4", irreps="k=0")
        >>> result.full, result.kept, result.removed  # a sum sees only the mean
        (144.0, 144.0, 0.0)
    """
    check_loss(loss)
    projection, place = Projection(irreps, rank, follows_directions=True), {str(layer): space}
    if layer is None:
        where, options = "the input", Options(space=space, wrt=wrt, batch=batch, kwargs=kwargs)
    elif names_weight(model, layer):
        where, options = f"the weight {layer!r}", Options(watch=place, wrt=False, batch=batch, kwargs=kwargs)
    else:
        where, options = (
            f"the output of {layer!r}",
            Options(layers=place, wrt=False, batch=batch, kwargs=kwargs),
        )
    parts = Runner(model, options).map(partial(_losses, loss, projection), inputs)
    check_some(parts)
    losses, counts, actions, doubts = zip(*parts, strict=True)
    full, kept, removed = np.average(losses, axis=0, weights=np.divide(counts, sum(counts))).tolist()
    description = f"{projection.describe()} of {where}, as {actions[0]}"
    if options.watch:
        return Ablation(full, kept, removed, ". ".join([description, *doubts[0]]))
    for doubt in dict.fromkeys(doubts[0]):
        warnings.warn(doubt, GbiasWarning, stacklevel=2)
    return Ablation(full, kept, removed, description)


def _losses(
    loss: Callable[..., Any], projection: Projection, replica: Replica
) -> tuple[list[float], int, Action, list[str]]:
    """Unchanged, with the projection, and with the rest. And the number of samples."""
    subject, call = replica.subject, Call(replica.subject, replica.arguments(replica.inputs))
    mean_of = mean_loss(replica, loss)
    find = _at_weight if subject.watched else _at_layer if subject.layers else _at_input
    site = find(replica, call, projection.is_by_sample)

    def by_sample(x: Tensor) -> Tensor:
        if (owners := site.owners.get(len(x))) is None:
            return projection(x, site.action)
        return _through(
            lambda rows: padded(rows, owners, call.samples.count)[0], x, partial(projection, action=site.action)
        )

    def kept(x: Tensor) -> Tensor:
        return _through(site.arrange, x, by_sample)

    losses = [mean_of(site.run(change)) for change in (lambda x: x, kept, lambda x: x - kept(x))]
    return losses, call.samples.count, site.action, site.doubts


def _any_scores(samples: Samples, result: object) -> Tensor:
    """The first pass only finds spaces and samples, so any number of each sample will do."""
    real = [leaf.tensor for leaf in leaves(result) if leaf.tensor.is_floating_point()]
    total = torch.stack([tensor.sum() for tensor in real]).sum()
    lengths = (samples.count, -1 if samples.nodes is None else len(samples.nodes))
    for rows in (tensor.reshape(len(tensor), -1) for tensor in real if tensor.ndim and len(tensor) in lengths):
        # Unequal weights, since probabilities have a constant sum. The zero keeps every output in the graph.
        return rows @ torch.arange(1, 1 + rows.shape[1], device=rows.device).sqrt().to(rows) + 0 * total
    return total.expand(samples.count)


def _owners_by_rows(trace: Trace, edges: list[tuple[GradientEdge, int]]) -> dict[int, Tensor | None]:
    owners = {}
    for edge, rows in edges:
        target = trace.jacobian.target(edge, rows)
        if target is None or trace.jacobian.at([target])[0] is None:
            raise ValueError(
                "rank= needs each sample's own tensor, but its axis 0 is not the batch, or samples interact "
                "after it. Pass one sample at a time, or use irreps=."
            )
        owners[rows] = target.owners
    return owners


def _through(arrange: Change, x: Tensor, change: Change) -> Tensor:
    """`arrange` only moves entries and adds zeros, so its adjoint moves them back."""
    source = x if x.requires_grad else x.detach().requires_grad_()
    arranged = arrange(source)
    return torch.autograd.grad(arranged, source, change(arranged), create_graph=x.requires_grad)[0]


def _at_input(replica: Replica, call: Call, is_by_sample: bool) -> _Site:
    trace = Trace(replica, call, partial(_any_scores, call.samples))
    if (x := trace.x) is None:
        raise ValueError("The model has no input of real numbers. Name a layer with layer=.")
    action, arrange, _ = trace.input_action(x)
    owners = _owners_by_rows(trace, [(get_gradient_edge(x), len(x))] * is_by_sample)
    return _Site(
        action,
        lambda change: replica.run(call.arguments(change(x))),
        owners,
        lambda x: arrange(x[:, None])[:, 0],
        trace.taps.doubts,
    )


def _at_layer(replica: Replica, call: Call, is_by_sample: bool) -> _Site:
    layer, *others = replica.subject.layers
    if others:
        raise ValueError(f"layer= must name one module, but it matches {layer.name!r} and {len(others)} more.")
    trace = Trace(replica, call, partial(_any_scores, call.samples))
    taps, lead = trace.taps.found, f"The layer {layer.name!r} cannot be ablated"
    if not taps:
        cause = trace.taps.left_out[layer].partition(". Pass")[0]
        raise ValueError(f"{lead}: {cause}. Check its name, or pass space=.")
    if len({tap.action.name for tap in taps}) > 1 or taps[0].name.endswith("]"):
        raise ValueError(f"{lead}: it returns several tensors, or spaces. Name a module inside it or after it.")
    edges = [(tap.edge, tap.rows) for tap in taps if tap.edge.node in trace.graph]
    if not edges:
        raise ValueError(f"{lead}: the output does not depend on it. Name another.")

    def visit(change: Change) -> Visit:
        return replacing(lambda _, leaf: change if leaf.tensor.is_floating_point() else None)

    owners = _owners_by_rows(trace, edges * is_by_sample)
    return _Site(
        taps[0].action,
        lambda change: replica.run(call.arguments(), visit(change)),
        owners,
        lambda x: x,
        trace.taps.doubts,
    )


def _at_weight(replica: Replica, call: Call, is_by_sample: bool) -> _Site:
    (watched,) = replica.subject.watched.values()
    weight = replica.weight(watched, call.arguments())
    if weight.is_padded:
        raise ValueError(
            "A kernel's projection under translations fills the whole grid, and is no kernel. Ablate the "
            'output of its layer, or use a group without translations, such as spaces.image("D4").'
        )
    read = _through(weight.arrange, weight.tensor.detach(), torch.Tensor.detach)
    spare = weight.tensor.detach() - read

    def run(change: Change) -> object:
        weight.tensor.data = change(read).detach() + spare
        return replica.run(call.arguments())

    return _Site(weight.action, run, {}, weight.arrange, weight.notes)
