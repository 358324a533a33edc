"""Reentrant checkpoints, whose own backward refuses torch.autograd.grad and would write to `.grad`."""

from typing import Any

import torch
from torch import Tensor

from gbias.models._graph import Graph, nodes_behind


def open_checkpoints(graph: Graph) -> bool:
    """Gives each such node of this one graph another backward. Returns whether there was any."""
    found = [node for node in graph if type(node).__name__ == "CheckpointFunctionBackward"]
    for node in found:
        node._forward_cls = _ByInputsOnly
    return bool(found)


class _ByInputsOnly(torch.autograd.Function):
    @staticmethod
    def backward(checkpoint: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        arguments = list(checkpoint.inputs)
        for place, saved in zip(checkpoint.tensor_indices, checkpoint.saved_tensors, strict=True):
            arguments[place] = saved.detach().requires_grad_(saved.requires_grad)
        with torch.enable_grad():
            results = checkpoint.run_function(*arguments)
        pairs = zip([results] if isinstance(results, Tensor) else results, gradients, strict=True)
        results, weights = zip(*(pair for pair in pairs if _varies(pair[0])), strict=True)
        for result in results:
            open_checkpoints(nodes_behind(result))
        found = iter(torch.autograd.grad(results, list(filter(_varies, arguments)), weights, allow_unused=True))
        return None, None, *(next(found) if _varies(argument) else None for argument in arguments)


def _varies(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad
