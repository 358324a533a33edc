"""Running a model with one tensor replaced by a part of it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gbias.interventions._project import Projection
from gbias.interventions._session import Session
from gbias.probe._forward import Forward
from gbias.probe._samples import padded
from gbias.probe._trees import leaves, replace_leaves
from gbias.spaces._base import Action

Change = Callable[[Tensor], Tensor]


@torch.inference_mode(False)
def losses_under(
    session: Session, loss: Callable[[Any], Any], projection: Projection
) -> tuple[list[float], Action]:
    """Unchanged, with the projection, and with the rest."""

    def everything(result: Any) -> Tensor:
        """The first pass only finds the spaces, so any output will do that depends on the input."""
        parts = [leaf.tensor.sum() for leaf in leaves(result) if leaf.tensor.is_floating_point()]
        return torch.stack(parts).sum().expand(session.call.samples.count)

    with session.watched(everything) as forward:
        action, arrange, run = (_at_layer if session.analyzer.layers else _at_input)(session, forward)

        def by_sample(x: Tensor) -> Tensor:
            if not projection.is_by_sample or (owners := session.owners(len(x))) is None:
                return projection(x, action)
            return _through(
                lambda rows: padded(rows, owners, session.call.samples.count)[0], x, projection, action
            )

        def kept(x: Tensor) -> Tensor:
            return _through(arrange, x, lambda arranged, _: by_sample(arranged), action)

        changes: list[Change] = [lambda x: x, kept, lambda x: x - kept(x)]
        return [
            torch.as_tensor(loss(run(change)), dtype=torch.float64).mean().item() for change in changes
        ], action


def _through(arrange: Change, x: Tensor, change: Callable[[Tensor, Action], Tensor], action: Action) -> Tensor:
    """`arrange` only moves entries and adds zeros, so its adjoint moves them back."""
    source = x if x.requires_grad else x.detach().requires_grad_()
    arranged = arrange(source)
    return torch.autograd.grad(arranged, source, change(arranged, action), create_graph=x.requires_grad)[0]


def _at_input(session: Session, forward: Forward) -> tuple[Action, Change, Callable[[Change], Any]]:
    x = forward.x
    if x is None:
        raise ValueError("The model has no input of real numbers. Name a layer with layer=.")
    return *session.input_action(forward, x), lambda change: session.call.run(change(x))


def _at_layer(session: Session, forward: Forward) -> tuple[Action, Change, Callable[[Change], Any]]:
    layer, *others = session.analyzer.layers
    if others:
        raise ValueError(f"layer= must name one module, but it matches {layer.name!r} and {len(others)} more.")
    taps = forward.taps.found
    if not taps:
        cause = forward.taps.left_out[layer].partition(". Pass")[0]
        raise ValueError(
            f"The layer {layer.name!r} cannot be ablated: {cause}. Check its name, or pass space=."
        )
    if len({tap.action.name for tap in taps}) > 1:
        raise ValueError(
            f"The layer {layer.name!r} returns tensors of several spaces. Name a module inside it."
        )

    def run(change: Change) -> Any:
        def replace(module: Any, args: Any, result: Any) -> Any:
            return replace_leaves(
                result, lambda one: change(one.tensor) if one.tensor.is_floating_point() else one.tensor
            )

        with layer.module.register_forward_hook(replace):
            return session.call.run(None)

    return taps[0].action, lambda tensor: tensor, run
