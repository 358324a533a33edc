"""Walks over the autograd graph of a forward pass."""

from typing import Any

import torch
from torch import Tensor

Node = Any
Graph = dict[Node, tuple[tuple[Node, int], ...]]
"""Nodes, each after its sources, with those sources and which of their results it takes."""

# These move rows between nodes, edges and graphs.
_BY_INDEX = ("Index", "Scatter", "Gather", "Segment")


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
            pending += [(source, None) for source, _ in sources if source is not None]
    return ordered


def node_of(x: Tensor) -> Node:
    return torch.autograd.graph.get_gradient_edge(x).node


def loses_batch_axis(graph: Graph, starts: list[Node], batch: int, are_graphs: bool) -> bool:
    """Whether a step after `starts` reduces or slices the batch, as z.max() and z[:1] do."""
    shapes = {start: _shapes(start) for start in starts}
    for node, edges in graph.items():
        if sources := [shapes[source][index] for source, index in edges if source in shapes]:
            results = shapes[node] = _shapes(node)
            for source in sources:
                for result in results:
                    if source != result and (
                        _drops_rows(source, result, node) if are_graphs else _is_reduced(source, result, batch)
                    ):
                        return True
    return False


def _shapes(node: Node) -> list[torch.Size]:
    return [torch.Size(result.shape) for result in node._input_metadata]


def _is_reduced(source: torch.Size, result: torch.Size, batch: int) -> bool:
    was_first, is_first = (shape[:1].numel() % batch == 0 for shape in (source, result))
    return result.numel() % batch != 0 or (result.numel() < source.numel() and was_first and not is_first)


def _drops_rows(source: torch.Size, result: torch.Size, node: Node) -> bool:
    is_smaller = result.numel() < source.numel() and result[:1] != source[:1]
    return is_smaller and not any(kind in type(node).__name__ for kind in _BY_INDEX)
