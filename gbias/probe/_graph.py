"""Walks over the autograd graph of a forward pass."""

from typing import Any

import torch
from torch import Tensor

Node = Any


def nodes_behind(y: Tensor) -> list[Node]:
    """Every node that y was computed from, each after its sources."""
    ordered: dict[Node, None] = {}
    pending: list[Node] = [] if y.grad_fn is None else [y.grad_fn]
    while pending:
        sources = (source for source, _ in pending[-1].next_functions)
        if waiting := [source for source in sources if source is not None and source not in ordered]:
            pending += waiting
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def node_of(x: Tensor) -> Node:
    return torch.autograd.graph.get_gradient_edge(x).node


def loses_batch_axis(x: Tensor, y: Tensor) -> bool:
    """Whether a step from x to y reduces or slices the batch, as z.max() and z[:1] do."""
    batch, shapes = len(x), {node_of(x): [x.shape]}
    for node in nodes_behind(y):
        sources = [shapes[source][index] for source, index in node.next_functions if source in shapes]
        if sources:
            shapes[node] = [torch.Size(result.shape) for result in node._input_metadata]
            if any(_is_reduced(source, result, batch) for source in sources for result in shapes[node]):
                return True
    return False


def _is_reduced(source: torch.Size, result: torch.Size, batch: int) -> bool:
    was_first, is_first = (shape[:1].numel() % batch == 0 for shape in (source, result))
    return result.numel() % batch != 0 or (result.numel() < source.numel() and was_first and not is_first)
