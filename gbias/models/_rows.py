"""Which sample each row of a tensor belongs to, where rows may be nodes, edges or tokens, on any axis."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool
from torch import Tensor

from gbias.models._samples import Owners, Samples, padded

Touched = Callable[[int, int], Bool[Tensor, "..."] | None]
"""For a bit and its value, the entries that depend on the samples whose index has it. None if unknown."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Along `axis`, row i is of sample i, or of sample `owners[i]`."""

    count: int
    axis: int = 0
    owners: Owners = None

    def first(self, y: Tensor) -> Tensor:
        """With the rows on axis 0."""
        return y.movedim(self.axis, 0) if self.axis else torch.atleast_1d(y)

    def by_sample(self, rows: Tensor) -> Tensor:
        """Each sample's rows along a new second axis."""
        return (
            rows[:, None] if self.owners is None else padded(rows, self.owners.to(rows.device), self.count)[0]
        )

    def of_samples(self, y: Tensor, chosen: Bool[Tensor, " batch"]) -> Tensor:
        places = (chosen if self.owners is None else chosen[self.owners.cpu()]).nonzero().flatten()
        return y.index_select(self.axis, places.to(y.device))


def with_bit(count: int, bit: int, value: int) -> Bool[Tensor, " batch"]:
    return (torch.arange(count, device="cpu") >> bit) % 2 == value


def possible_rows(shape: Sequence[int], samples: Samples, gathered: Iterable[Tensor] = ()) -> list[Rows]:
    """What the shape allows. `gathered` are further owners of rows, from the indices that the model used."""
    count, everyone = samples.count, torch.arange(samples.count, device=samples.device)
    if samples.nodes is not None:
        distinct: list[Tensor] = []
        for owners in (samples.nodes, samples.edges, everyone, *gathered):
            if owners is not None and len(owners) == shape[0] and not any(map(owners.equal, distinct)):
                distinct.append(owners)
        return [Rows(count, 0, owners) for owners in distinct]
    found = [Rows(count, axis) for axis, size in enumerate(shape) if size == count]
    for axis, size in enumerate(shape):
        if size > count and size % count == 0:
            orders = everyone.repeat_interleave(size // count), everyone.repeat(size // count)
            found += [Rows(count, axis, owners) for owners in orders]
    return found


def find_rows(
    shape: Sequence[int],
    samples: Samples,
    touched: Touched,
    gathered: Iterable[Tensor] = (),
    any_axis: bool = False,
) -> Rows | None:
    """None if it cannot be told. `touched` costs a pass, and only settles doubt."""
    count, is_plain = samples.count, samples.nodes is None
    if count == 1:
        is_one_row = tuple(shape[:1]) in ((), (1,))
        return Rows(
            1, 0, None if is_one_row else torch.zeros(shape[0], dtype=torch.int64, device=samples.device)
        )
    if not shape:
        return None
    usual = Rows(count) if is_plain and shape[0] == count else None
    if usual and not (any_axis and len(shape) > 2 and shape[1] == count):
        return usual
    possible = possible_rows(shape, samples, gathered)
    if not is_plain and len(possible) == 1:
        return possible[0]
    axes = {rows.axis for rows in possible} if any_axis and is_plain else {0}
    for axis, owners in _traced(shape, samples, touched, axes).items():
        if (owners >= 0).all():
            return Rows(count, axis) if is_plain and len(owners) == count else Rows(count, axis, owners)
        for rows in (rows for rows in possible if rows.axis == axis and (owners >= 0).any()):
            if rows.owners is None or ((rows.owners == owners) | (owners < 0)).all():
                return rows
    return usual


def _traced(shape: Sequence[int], samples: Samples, touched: Touched, axes: set[int]) -> dict[int, Tensor]:
    """For each axis whose rows stay apart, their samples, one bit at a time. -1 for a row that none touches."""
    traced = {axis: torch.zeros(shape[axis], dtype=torch.int64, device=samples.device) for axis in sorted(axes)}
    for bit in range((samples.count - 1).bit_length()):
        sides = [touched(bit, value) for value in (0, 1) if traced]
        for axis, owners in list(traced.items()):
            rows = [side.movedim(axis, 0).reshape(shape[axis], -1).any(1) for side in sides if side is not None]
            if len(rows) < 2 or (rows[0] & rows[1]).any():
                del traced[axis]
            else:
                traced[axis] = (owners | rows[1].long() << bit).masked_fill(~(rows[0] | rows[1]), -1)
        if len(traced) == 1 and samples.nodes is None and shape[next(iter(traced))] == samples.count:
            break  # One row a sample, so their order is the batch's.
    return traced
