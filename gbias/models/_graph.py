"""Walks over the autograd graph of a forward pass."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from gbias.common import torch_internals

Node = torch_internals.Node
Graph = dict[Node, tuple[tuple[Node, int], ...]]
"""Nodes, each after its sources, with those sources and which of their results it takes."""

# These move rows between nodes, edges and graphs.
_BY_INDEX = ("Index", "Scatter", "Gather", "Segment")
# Most nodes are of these kinds, and reading their shapes would take a tenth of an e3nn model's own time.
_NEVER_SMALLER = (
    "Add",
    "Clone",
    "Mul",
    "Permute",
    "ReshapeAlias",
    "Squeeze",
    "UnsafeView",
    "Unsqueeze",
    "View",
)


def nodes_behind(*results: Tensor) -> Graph:
    """Every node that they were computed from."""
    ordered: Graph = {}
    pending: list[tuple[Node, Any]] = [(y.grad_fn, None) for y in results if y.grad_fn is not None]
    while pending:
        node, sources = pending.pop()
        if sources is not None:
            ordered[node] = sources
        elif node not in ordered:
            sources = node.next_functions
            pending.append((node, sources))
            for source, _ in sources:
                if source is not None:
                    pending.append((source, None))
    return ordered


def node_of(x: Tensor) -> Node:
    return torch.autograd.graph.get_gradient_edge(x).node


def loses_batch_axis(graph: Graph, starts: list[Node], batch: int, are_graphs: bool) -> bool:
    """Whether a step after `starts` reduces or slices the batch, as z.max() and z[:1] do."""
    reached = set(starts)
    for node, edges in graph.items():
        for source, index in edges:
            if source in reached:
                reached.add(node)
                if not _may_reduce(type(node).__name__, are_graphs):
                    break
                before = torch.Size(torch_internals.results_of(source)[index].shape)
                for after in (torch.Size(result.shape) for result in torch_internals.results_of(node)):
                    if _drops_rows(before, after) if are_graphs else _is_reduced(before, after, batch):
                        return True
    return False


@cache
def _may_reduce(kind: str, are_graphs: bool) -> bool:
    name = kind.partition("Backward")[0]
    return name not in _NEVER_SMALLER and not (are_graphs and any(part in name for part in _BY_INDEX))


def _is_reduced(source: torch.Size, result: torch.Size, batch: int) -> bool:
    was_first, is_first = (shape[:1].numel() % batch == 0 for shape in (source, result))
    return result.numel() % batch != 0 or (result.numel() < source.numel() and was_first and not is_first)


def _drops_rows(source: torch.Size, result: torch.Size) -> bool:
    return result.numel() < source.numel() and result[:1] != source[:1]


def checkpoints_in(graph: Graph) -> list[Node]:
    """The reentrant ones, each of which hides a graph of its own."""
    return [
        node for node in graph if isinstance(node, BackwardCFunction) and torch_internals.is_checkpoint(node)
    ]


def results_inside(saved: Node) -> list[Tensor]:
    """With the graph that the checkpoint hides."""
    return list(filter(_varies, _repeated(saved)[1]))


def open_checkpoints(graph: Graph) -> bool:
    """Their own backward refuses torch.autograd.grad. Returns whether there was any."""
    found = checkpoints_in(graph)
    for node in found:
        torch_internals.replace_backward(node, _ByInputsOnly)
    return bool(found)


class _ByInputsOnly(torch.autograd.Function):
    @staticmethod
    def backward(saved: Node, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        arguments, outputs = _repeated(saved)
        pairs = zip(outputs, gradients, strict=True)
        results, weights = zip(*(pair for pair in pairs if _varies(pair[0])), strict=True)
        open_checkpoints(nodes_behind(*results))
        found = iter(torch.autograd.grad(results, list(filter(_varies, arguments)), weights, allow_unused=True))
        return None, None, *(next(found) if _varies(argument) else None for argument in arguments)


def _repeated(saved: Node) -> tuple[list[Tensor], Sequence[Tensor]]:
    """A checkpoint's arguments and results, with the random numbers and the autocast of its first run."""
    arguments = list(saved.inputs)
    for place, tensor in zip(saved.tensor_indices, saved.saved_tensors, strict=True):
        arguments[place] = tensor.detach().requires_grad_(tensor.requires_grad)
    devices, kind = getattr(saved, "fwd_devices", []), saved.device_type
    with torch.random.fork_rng(devices, device_type=kind), torch.enable_grad(), ExitStack() as casts:
        if saved.preserve_rng_state:
            torch.set_rng_state(saved.fwd_cpu_state)
        if devices:
            from torch.utils import checkpoint  # In older torch it imports sympy.

            checkpoint.set_device_states(devices, saved.fwd_device_states, device_type=kind)
        for name, settings in {kind: saved.device_autocast_kwargs, "cpu": saved.cpu_autocast_kwargs}.items():
            if settings:
                casts.enter_context(torch.autocast(name, **settings))
        results = saved.run_function(*arguments)
    return arguments, [results] if isinstance(results, Tensor) else results


def _varies(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad
