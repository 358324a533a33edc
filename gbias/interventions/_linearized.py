"""The penalty on a model's local linearizations."""

import warnings
from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gbias.common import GbiasWarning
from gbias.interventions._penalty import Penalty
from gbias.models import Model, Options, OutputChoice, Replica, Runner, Trace, check_some, padded
from gbias.spaces import Action, SpaceLike


def linearization_penalty(
    model: Model,
    inputs: object,
    space: SpaceLike | None = None,
    p: float = 1.0,
    *,
    output: OutputChoice = None,
    relative: bool = False,
    smoothing: float = 0.0,
    wrt: str | None = None,
    batch: str | bool | None = None,
    kwargs: Mapping[str, object] | None = None,
) -> Float[Tensor, " batch"]:
    """`schatten_penalty` of each sample's local linearization, differentiable in the model's weights.

    The model runs in evaluation mode, and its buffers and the random streams stay as they are.

    The inputs are constants, so a module that made them gets no gradient. Checkpoints inside the model save no
    memory in this pass, and a reentrant one is refused. Under DistributedDataParallel or FSDP2, add the penalty
    to the loss, since a backward pass of its own is not synchronised.

    Args:
        model: As for `analyze`.
        inputs: As for `analyze`.
        space: As for `analyze`.
        p: As for `schatten_penalty`.
        output: As for `analyze`, but not "all".
        relative: As for `schatten_penalty`.
        smoothing: As for `schatten_penalty`.
        wrt: As for `analyze`.
        batch: As for `analyze`.
        kwargs: As for `analyze`.

    Returns:
        One penalty a sample. Add a multiple of their mean to the loss.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> model = nn.Linear(8, 1)
        >>> gbias.linearization_penalty(model, torch.randn(4, 8), "D4").mean().backward()
        >>> model.weight.grad.shape
        torch.Size([1, 8])
    """
    penalty, keeps_graph = Penalty(p, relative, smoothing), torch.is_grad_enabled()
    runner = Runner(model, Options(space=space, output=output, wrt=wrt, batch=batch, kwargs=kwargs))
    parts = runner.map(
        lambda replica: penalty(*_linearized(replica, keeps_graph)), inputs, is_linked=keeps_graph
    )
    check_some(parts)
    return torch.cat(parts) if parts[1:] else parts[0]


def _linearized(replica: Replica, keeps_graph: bool) -> tuple[Tensor, Action]:
    """One row a sample, and the action on them."""
    call = replica.call()
    with sdpa_kernel(SDPBackend.MATH):  # The fused kernels of attention have no second derivative.
        trace = Trace(replica, call)
        if trace.x is None or trace.scores.shape[1] > 1:
            raise ValueError('The penalty is on one output a sample. Add up penalties in place of "all".')
        if keeps_graph and trace.has_checkpoints:
            raise RuntimeError(
                "The penalty cannot pass through a reentrant checkpoint, which has no second derivative. Pass "
                "use_reentrant=False to it."
            )
        (gradient,) = torch.autograd.grad(trace.scores.sum(), trace.x, create_graph=keeps_graph)
    for doubt in trace.doubts:
        warnings.warn(doubt, GbiasWarning, stacklevel=1)
    action, arrange, _ = trace.input_action(trace.x)
    gradient = action._from_gradient(arrange(gradient[:, None])[:, 0])
    if (nodes := call.samples.nodes) is not None:
        if len(gradient) != len(nodes):
            raise ValueError("On graphs the penalty takes an input with one row a node. Name it with wrt=.")
        gradient = padded(gradient, nodes, call.samples.count)[0]
    # A ReLU has a finite gradient at NaN, which would pass for a linearization.
    is_broken = ~trace.scores.isfinite().view(-1, *[1] * (gradient.ndim - 1))
    return gradient.masked_fill(is_broken, torch.nan), action
