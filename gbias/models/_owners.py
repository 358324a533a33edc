"""Which sample each row of a tensor belongs to, where rows are nodes or edges.

Many models find their edges inside `forward`. The indices that they gather and scatter nodes by are in the
autograd graph, and so give each edge's graph without a further pass.
"""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from gbias.common import torch_internals
from gbias.models._graph import Graph
from gbias.models._samples import Samples


class OwnerFinder:
    def __init__(self, samples: Samples, graph: Graph, device: torch.device) -> None:
        self._samples, self._graph, self._device = samples, graph, device
        self._by_rows: dict[int, list[Tensor]] = {}

    def find(self, rows: int, gradient_of: Callable[[Tensor], Tensor | None]) -> Tensor | None:
        """None if it cannot be told. `gradient_of` takes a mask of samples, and only settles doubt."""
        count = self._samples.count
        if count == 1:
            return torch.zeros(rows, dtype=torch.int64, device=self._device)
        candidates = self._candidates(rows)
        if len(candidates) == 1:
            return candidates[0]
        traced = self._trace(rows, gradient_of)
        if traced is None or (traced >= 0).all():
            return traced
        agreeing = [owners for owners in candidates if ((owners == traced) | (traced < 0)).all()]
        return agreeing[0] if agreeing else None

    def _candidates(self, rows: int) -> list[Tensor]:
        if rows not in self._by_rows:
            samples, everyone = self._samples, torch.arange(self._samples.count, device=self._device)
            known = [samples.nodes, samples.edges, everyone, *self._gathered]
            distinct: list[Tensor] = []
            for owners in known:
                if owners is not None and len(owners) == rows and not any(map(owners.equal, distinct)):
                    distinct.append(owners)
            if samples.nodes is None and rows % samples.count == 0:
                each = rows // samples.count
                distinct = [everyone.repeat_interleave(each), everyone.repeat(each)]
            self._by_rows[rows] = distinct
        return self._by_rows[rows]

    @cached_property
    def _gathered(self) -> list[Tensor]:
        nodes = self._samples.nodes
        if nodes is None:
            return []
        indices = (torch_internals.index_into_rows(node, len(nodes)) for node in self._graph)
        return [nodes[index] for index in indices if index is not None]

    def _trace(self, rows: int, gradient_of: Callable[[Tensor], Tensor | None]) -> Tensor | None:
        """One bit of each row's sample a pair of passes. -1 for a row that has no gradient."""
        everyone = torch.arange(self._samples.count, device=self._device)
        owners = torch.zeros(rows, dtype=torch.int64, device=self._device)
        for bit in range((self._samples.count - 1).bit_length()):
            gradients = [gradient_of((everyone >> bit) % 2 == value) for value in (0, 1)]
            clear, is_set = (
                torch.zeros_like(owners).bool() if g is None else g.nan_to_num(0).flatten(1).ne(0).any(dim=1)
                for g in gradients
            )
            if (clear & is_set).any():
                return None
            owners = (owners | is_set.long() << bit).masked_fill(~(clear | is_set), -1)
        return owners
