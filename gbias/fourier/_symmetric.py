"""Clausen's transform on the symmetric group, up the chain S1 < S2 < ... < Sn.

With f_i(h) = f(c_i h) on the i-th coset of Sk-1, f̂(λ) = Σ ρ_λ(c_i) ⊕ f̂_i(μ), over the shapes μ that have one
box less than λ. For each μ, one square matrix takes its blocks on all cosets to their columns in every λ.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import Constant
from gbias.fourier._base import Stack, Transform, plan
from gbias.groups import Partition, Symmetric, young

_DENSE_POINTS = 5  # Up to here, one dense product is faster than the links that it replaces.

Blocks = dict[Partition, Float[Tensor, "columns signals rows"]]
"""In this layout the rows of consecutive cosets lie side by side, so a link needs no transposing copy."""
_Edge = tuple[Partition, Partition]
"""A partition, and that with one box more."""


@plan.register(Symmetric)
class Clausen(Transform):
    group: Symmetric
    has_real_matrices = True

    def forward(self, x: Tensor) -> list[Stack]:
        if x.is_complex():
            return list(map(torch.complex, self.forward_half(x.real), self.forward_half(x.imag)))
        return [stack.to(x.dtype.to_complex()) for stack in self.forward_half(x)]

    def forward_half(self, x: Tensor) -> list[Stack]:
        blocks = self._base.forward(x)
        for link in self._links:
            blocks = link.forward(blocks)
        stacks = (torch.stack([blocks[shape] for shape in shapes]) for shapes in self.group._shapes)
        return [s.permute(2, 0, 3, 1).reshape(*x.shape[:-1], *s.shape[:2], s.shape[1]) for s in stacks]

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        return torch.complex(self.real_inverse(stacks), self.real_inverse([stack.imag for stack in stacks]))

    def real_inverse(self, stacks: Sequence[Stack]) -> Tensor:
        """The adjoint, after Plancherel's weights."""
        blocks: Blocks = {}
        batch = stacks[0].shape[:-3]
        for shapes, stack in zip(self.group._shapes, stacks, strict=True):
            weighted = stack.real.reshape(batch.numel(), *stack.shape[-3:]) * (
                stack.shape[-1] / self.group.order
            )
            blocks.update(zip(shapes, weighted.permute(1, 3, 0, 2), strict=True))
        for link in reversed(self._links):
            blocks = link.adjoint(blocks)
        return self._base.adjoint(blocks).reshape(*batch, self.group.order)

    @cached_property
    def _base(self) -> "_Base":
        return _Base(min(self.group.points, _DENSE_POINTS))

    @cached_property
    def _links(self) -> list["_Link"]:
        return [_Link(k) for k in range(_DENSE_POINTS + 1, self.group.points + 1)]


class _Base:
    """The transform on each coset of the chain's first group, as one product."""

    def __init__(self, points: int) -> None:
        self._order = math.factorial(points)
        self._dims = {shape: young.dimension(shape) for shape in young.partitions(points)}
        matrices = (young.young_matrices(shape, np.arange(self._order)) for shape in self._dims)
        self._matrix = Constant(np.hstack([m.swapaxes(1, 2).reshape(self._order, -1) for m in matrices]))

    def forward(self, x: Tensor) -> Blocks:
        entries = x.reshape(-1, self._order) @ self._matrix.like(x)
        parts = entries.split([dim**2 for dim in self._dims.values()], dim=1)
        return {
            shape: part.unflatten(1, (dim, dim)).transpose(0, 1)
            for (shape, dim), part in zip(self._dims.items(), parts, strict=True)
        }

    def adjoint(self, blocks: Blocks) -> Tensor:
        entries = torch.cat([blocks[shape].transpose(0, 1).flatten(1) for shape in self._dims], dim=1)
        return entries @ self._matrix.like(entries).T


class _Link:
    """From the transforms on the k cosets of Sk-1 to the transform on Sk."""

    def __init__(self, k: int) -> None:
        self._k = k
        self._below = {shape: young.without_a_box(shape) for shape in young.partitions(k)}
        self._above = {shape: young.with_a_box(shape) for shape in young.partitions(k - 1)}
        columns: dict[_Edge, np.ndarray] = {}
        for shape, places in self._below.items():
            cosets = young.coset_matrices(young.swap_matrices(shape))
            columns |= {
                (smaller, shape): np.hstack(list(cosets[..., place])) for smaller, place in places.items()
            }
        self._matrices = {
            smaller: Constant(np.vstack([columns.pop((smaller, shape)) for shape in shapes]))
            for smaller, shapes in self._above.items()
        }

    def forward(self, blocks: Blocks) -> Blocks:
        columns: dict[_Edge, Tensor] = {}
        for smaller, shapes in self._above.items():
            block = blocks[smaller]
            dim, signals = block.shape[0], block.shape[1] // self._k
            product = block.reshape(dim, signals, self._k * dim) @ self._matrices[smaller].like(block).T
            parts = product.split([young.dimension(shape) for shape in shapes], dim=2)
            columns |= {(smaller, shape): part for shape, part in zip(shapes, parts, strict=True)}
        return {
            shape: torch.cat([columns[smaller, shape] for smaller in places])
            for shape, places in self._below.items()
        }

    def adjoint(self, blocks: Blocks) -> Blocks:
        columns: dict[_Edge, Tensor] = {}
        for shape, places in self._below.items():
            parts = blocks[shape].split([young.dimension(smaller) for smaller in places])
            columns |= {(smaller, shape): part for smaller, part in zip(places, parts, strict=True)}
        result = {}
        for smaller, shapes in self._above.items():
            rows = torch.cat([columns[smaller, shape] for shape in shapes], dim=2)
            dim, signals = rows.shape[:2]
            result[smaller] = (rows @ self._matrices[smaller].like(rows)).view(dim, signals * self._k, dim)
        return result
