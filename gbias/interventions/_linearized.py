"""Local linearizations that keep their graph."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gbias.interventions._session import Session
from gbias.models import Forward, check_output, padded
from gbias.spaces import Action

_NO_CHECKPOINTS = (
    "The penalty cannot pass through a checkpoint, which would be recomputed in training mode later. "
    "Switch checkpointing off for this call."
)


@torch.inference_mode(False)
def linearized(session: Session, output: Any, keeps_graph: bool) -> tuple[Tensor, Action]:
    """One row a sample, and the action on them."""
    check_output(output)
    samples = session.call.samples

    def differentiate(forward: Forward) -> tuple[Tensor, Action, Tensor]:
        if forward.x is None or forward.scores.shape[1] > 1:
            raise ValueError('The penalty is on one output a sample. Add up penalties in place of "all".')
        if keeps_graph and forward._has_checkpoints:
            raise RuntimeError(_NO_CHECKPOINTS)
        (gradient,) = torch.autograd.grad(forward.scores.sum(), forward.x, create_graph=keeps_graph)
        action, arrange = session.input_action(forward, forward.x)
        return action._from_gradient(arrange(gradient)), action, forward.scores.detach()

    no_checkpoints = torch.autograd.graph.disable_saved_tensors_hooks(_NO_CHECKPOINTS)
    # The fused kernels of attention have no second derivative.
    with no_checkpoints if keeps_graph else nullcontext(), sdpa_kernel(SDPBackend.MATH):
        gradient, action, scores = session.watch(output, differentiate, is_linked=keeps_graph)
    if samples.nodes is not None:
        if len(gradient) != len(samples.nodes):
            raise ValueError("On graphs the penalty takes an input with one row a node. Name it with wrt=.")
        gradient = padded(gradient, samples.nodes, samples.count)[0]
    # A ReLU has a finite gradient at NaN, which would pass for a linearization.
    is_broken = ~scores.isfinite().view(-1, *[1] * (gradient.ndim - 1))
    return gradient.masked_fill(is_broken, torch.nan), action
