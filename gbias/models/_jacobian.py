"""The gradients at the input and at every tapped layer, from the same backward passes."""

from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from gbias.models._gradient import Target, backward, sample_gradients
from gbias.models._graph import Graph, loses_batch_axis
from gbias.models._owners import OwnerFinder
from gbias.models._samples import Samples, check_size


class Jacobian:
    """Of `scores`, which is (batch, outputs). Each output takes one backward pass."""

    def __init__(self, scores: Tensor, graph: Graph, samples: Samples) -> None:
        self._scores, self._graph, self._samples = scores, graph, samples
        self._finder = OwnerFinder(samples, graph, scores.device)

    def target(self, edge: GradientEdge, rows: int) -> Target | None:
        """None if it cannot be told which sample each row belongs to."""
        if self._samples.nodes is None and rows == self._samples.count:
            return Target(edge, None)
        owners = self._finder.find(rows, partial(self._of_some_samples, Target(edge, None)))
        return None if owners is None else Target(edge, owners)

    def at(self, targets: list[Target], dtypes: Collection[torch.dtype]) -> list[Tensor | None]:
        """(rows, outputs, ...) for each target, or None where the samples interact."""
        if not targets:
            return []
        count, outputs = self._scores.shape
        if outputs > 1:
            shapes = (each.edge.node._input_metadata[each.edge.output_nr].shape for each in targets)
            entries = outputs * sum(torch.Size(shape).numel() for shape in shapes)
            check_size(
                entries, f"The Jacobian of {outputs:,} outputs", "Use smaller batches, or fewer outputs."
            )
        starts, are_graphs = [target.edge.node for target in targets], self._samples.nodes is not None
        keeps_batch = count == 1 or not loses_batch_axis(self._graph, starts, count, are_graphs)
        passes = [sample_gradients(column, targets, dtypes, keeps_batch) for column in self._scores.unbind(1)]
        return [
            None
            if any(part is None for part in parts)
            else torch.stack(parts, 1)
            if parts[1:]
            else parts[0][:, None]
            for parts in zip(*passes, strict=True)
        ]

    def _of_some_samples(self, target: Target, mask: Tensor) -> Tensor:
        # Unequal weights, since outputs such as probabilities have a constant sum.
        weights = torch.arange(1, 1 + self._scores.shape[1], device=mask.device).sqrt() * mask[:, None]
        return backward(self._scores, [target], weights.to(self._scores))[0]
