"""Where the samples lie in a tensor that a model makes, told without gradients."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gbias.analysis._meter_inputs import length, reordered, wide
from gbias.models import Owners, Samples, padded


@dataclass(frozen=True, eq=False)
class Rows:
    """The tensor's entries lie as (outer, rows, inner). Row i is sample i, or is `owners[i]`'s."""

    count: int
    outer: int = 1
    owners: Owners = None

    def of(self, y: Tensor) -> Tensor:
        """With the rows first."""
        rows = self.count if self.owners is None else len(self.owners)
        if self.outer == 1 and y.shape[:1] == (rows,):
            return y
        return y.reshape(self.outer, rows, -1).transpose(0, 1)

    def by_sample(self, rows: Tensor) -> Tensor:
        """Each sample's rows along a new second axis."""
        return rows[:, None] if self.owners is None else padded(rows, self.owners, self.count)[0]


def find_rows(y: Tensor, samples: Samples, shuffled: Callable[[], Tensor | None]) -> Rows | None:
    """`shuffled` gives y for the samples in another order. It costs a pass, and only settles doubt."""
    count = samples.count
    if not y.numel() or not (y.ndim or count == 1):
        return None
    if count == 1:
        return Rows(1)
    if samples.nodes is not None:
        known = [torch.arange(count, device=y.device), samples.nodes, samples.edges]
        fitting = [each for each in known if each is not None and len(each) == len(y)]
        return Rows(count, owners=fitting[0]) if fitting and all(map(fitting[0].equal, fitting)) else None
    if len(y) == count and (y.ndim < 3 or y.shape[1] != count):
        return Rows(count)
    # An axis may hold the samples alone, or before or after something else.
    starts = itertools.accumulate(y.shape, operator.mul, initial=1)
    outers = [s * k for s, size in zip(starts, y.shape) if size % count == 0 for k in (1, size // count)]  # noqa: B905
    if not outers or (after := shuffled()) is None or after.shape != y.shape:
        return Rows(count) if len(y) == count else None
    change = length(wide(after) - wide(y))
    for outer in outers:
        if (
            length(wide(after).reshape(outer, count, -1) - reordered(wide(y).reshape(outer, count, -1), 1))
            <= change / 10
        ):
            return Rows(count, outer)
    return Rows(count) if len(y) == count else None
