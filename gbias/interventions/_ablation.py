"""Running a model with one tensor replaced by a part of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from gbias.common import as_tensor
from gbias.interventions._project import Projection
from gbias.interventions._session import Session
from gbias.models import Forward, Jacobian, Leaf, Samples, leaves, padded, replace_leaves
from gbias.spaces import Action

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Site:
    """The tensor that is replaced. `edges` has its node and number of rows each time that it is computed."""

    action: Action
    arrange: Change
    edges: list[tuple[GradientEdge, int]]
    run: Callable[[Change], Any]


@torch.inference_mode(False)
def losses_under(
    session: Session, loss: Callable[[Any], Any], projection: Projection
) -> tuple[list[float], Action]:
    """Unchanged, with the projection, and with the rest."""
    samples = session.call.samples

    def measure(forward: Forward) -> tuple[list[float], Action]:
        site = (_at_layer if session.analyzer.layers else _at_input)(session, forward)
        owners = _owners_by_rows(forward, samples, site) if projection.is_by_sample else {}

        def by_sample(x: Tensor) -> Tensor:
            if (owner := owners.get(len(x))) is None:
                return projection(x, site.action)
            return _through(
                lambda rows: padded(rows, owner, samples.count)[0], x, partial(projection, action=site.action)
            )

        def kept(x: Tensor) -> Tensor:
            return _through(site.arrange, x, by_sample)

        losses = (loss(site.run(change)) for change in (lambda x: x, kept, lambda x: x - kept(x)))
        return [as_tensor(value, "The loss").double().mean().item() for value in losses], site.action

    return session.watch(partial(_any_scores, samples), measure)


def _any_scores(samples: Samples, result: Any) -> Tensor:
    """The first pass only finds spaces and samples, so any number of each sample will do."""
    real = [leaf.tensor for leaf in leaves(result) if leaf.tensor.is_floating_point()]
    total = torch.stack([tensor.sum() for tensor in real]).sum()
    lengths = (samples.count, -1 if samples.nodes is None else len(samples.nodes))
    for rows in (tensor.reshape(len(tensor), -1) for tensor in real if tensor.ndim and len(tensor) in lengths):
        # Unequal weights, since probabilities have a constant sum. The zero keeps every output in the graph.
        return rows @ torch.arange(1, 1 + rows.shape[1], device=rows.device).sqrt().to(rows) + 0 * total
    return total.expand(samples.count)


def _owners_by_rows(forward: Forward, samples: Samples, site: _Site) -> dict[int, Tensor | None]:
    jacobian, owners = Jacobian(forward.scores, forward.graph, samples), {}
    for edge, rows in site.edges:
        target = jacobian.target(edge, rows)
        if target is None or jacobian.at([target], forward.dtypes)[0] is None:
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


def _at_input(session: Session, forward: Forward) -> _Site:
    x = forward.x
    if x is None:
        raise ValueError("The model has no input of real numbers. Name a layer with layer=.")
    action, arrange = session.input_action(forward, x)
    return _Site(action, arrange, [(get_gradient_edge(x), len(x))], lambda change: session.call.run(change(x)))


def _at_layer(session: Session, forward: Forward) -> _Site:
    layer, *others = session.analyzer.layers
    if others:
        raise ValueError(f"layer= must name one module, but it matches {layer.name!r} and {len(others)} more.")
    taps, lead = forward.taps.found, f"The layer {layer.name!r} cannot be ablated"
    if not taps:
        cause = forward.taps.left_out[layer].partition(". Pass")[0]
        raise ValueError(f"{lead}: {cause}. Check its name, or pass space=.")
    if len({tap.action.name for tap in taps}) > 1 or taps[0].name.endswith("]"):
        raise ValueError(f"{lead}: it returns several tensors, or spaces. Name a module inside it or after it.")
    edges = [(tap.edge, tap.rows) for tap in taps if tap.edge.node in forward.graph]
    if not edges:
        raise ValueError(f"{lead}: the output does not depend on it. Name another.")

    def run(change: Change) -> Any:
        versions: dict[Tensor, int] = {}

        def changed(leaf: Leaf) -> Tensor:
            if not leaf.tensor.is_floating_point():
                return leaf.tensor
            # The caller of a layer that works in place may go on with the tensor that it passed in.
            is_in_place = versions.get(leaf.tensor, leaf.tensor._version) != leaf.tensor._version
            return leaf.tensor.copy_(change(leaf.tensor.clone())) if is_in_place else change(leaf.tensor)

        def note(module: Any, args: Any) -> None:
            versions.update({leaf.tensor: leaf.tensor._version for leaf in leaves(args)})

        with (
            layer.module.register_forward_pre_hook(note),
            layer.module.register_forward_hook(lambda _, args, result: replace_leaves(result, changed)),
        ):
            return session.call.run(None)

    return _Site(taps[0].action, lambda tensor: tensor, edges, run)
