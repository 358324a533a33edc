"""Local linearizations that keep their graph."""

from typing import Any

import torch
from torch import Tensor

from gbias.interventions._session import Session
from gbias.probe._output import check_output
from gbias.probe._samples import padded
from gbias.spaces._base import Action


@torch.inference_mode(False)
def linearized(session: Session, output: Any, keeps_graph: bool) -> tuple[Tensor, Action]:
    """One row a sample, and the action on them."""
    check_output(output)
    with session.watched(output, is_linked=keeps_graph) as forward:
        if forward.x is None or forward.scores.shape[1] > 1:
            raise ValueError(
                'The penalty is on one output a sample. Add up penalties in place of output="all".'
            )
        (gradient,) = torch.autograd.grad(forward.scores.sum(), forward.x, create_graph=keeps_graph)
        action, arrange = session.input_action(forward, forward.x)
    gradient = action._from_gradient(arrange(gradient))
    owners = session.owners(len(gradient))
    return gradient if owners is None else padded(gradient, owners, session.call.samples.count)[0], action
