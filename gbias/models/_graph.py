"""Walks over the autograd graph of a forward pass."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

Node = Any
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


def nodes_behind(y: Tensor) -> Graph:
    """Every node that y was computed from."""
    ordered: Graph = {}
    pending: list[tuple[Node, Any]] = [] if y.grad_fn is None else [(y.grad_fn, None)]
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
                before = torch.Size(source._input_metadata[index].shape)
                for after in (torch.Size(result.shape) for result in node._input_metadata):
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
