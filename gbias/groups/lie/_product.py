"""Direct products with a Lie group among their factors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Complex, Float

from gbias import common
from gbias.common import Constant
from gbias.groups._group import Family, Irrep, SampledGroup
from gbias.groups._limits import MAX_GRID_AXES, MAX_GRID_POINTS, check_entries
from gbias.groups.finite._base import as_factor
from gbias.groups.finite._product import product_families

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ProductIrrep(Irrep):
    """The Kronecker product of one irrep of each factor."""

    _parts: tuple[Any, ...] = field(repr=False)
    _group: LieProduct = field(repr=False)

    def matrices(self, elements: common.ArrayLike | None = None) -> Complex[torch.Tensor, "... dim dim"]:
        """The matrices ρ(g), batched. For a Lie group they are differentiable.

        Args:
            elements: Indices of a finite group, or matrices of a Lie group. For a product with a Lie group, a
                tuple with elements of each factor, whose leading axes broadcast. The default is every element,
                or the grid.
        """
        if elements is None:
            check_entries(math.prod(self._group.grid_shape) * self.dim**2, f"The matrices of {self.label}")
            matrices: list[torch.Tensor] = []
            for part in self._parts:
                own = part.matrices()
                for _ in range(own.ndim - 2):
                    matrices = [each.unsqueeze(-3) for each in matrices]
                matrices.append(own)
        elif isinstance(elements, tuple) and len(elements) == len(self._parts):
            matrices = [part.matrices(each) for part, each in zip(self._parts, elements, strict=True)]
        else:
            raise TypeError(
                f"Elements of {self._group.symbol} are a tuple with an entry for each of its "
                f"{len(self._parts)} factors: matrices for a Lie group, and indices for a finite one."
            )
        return functools.reduce(_kronecker, matrices)

    def character(self, elements: common.ArrayLike | None = None) -> Complex[torch.Tensor, "..."]:
        """The trace of `matrices` at these `elements`."""
        return self.matrices(elements).diagonal(dim1=-2, dim2=-1).sum(-1)


class LieProduct(SampledGroup):
    """left × right, with the factors' grids side by side. Irreps are ordered as in a finite product.

    Its measure has mass 1, so that a sum over a finite factor becomes a mean.
    """

    order = math.inf

    def __init__(self, factors: Sequence[SampledGroup]) -> None:
        self.factors, self.name = tuple(factors), " x ".join(map(as_factor, factors))
        self.left = LieProduct(factors[:-1]) if len(factors) > 2 else factors[0]
        self.right = factors[-1]

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return self.left.grid_shape + self.right.grid_shape

    @cached_property
    def irreps(self) -> tuple[ProductIrrep, ...]:
        by_family = [
            [factor.irreps[start:end] for start, end in itertools.pairwise(factor._starts)]
            for factor in self.factors
        ]
        return tuple(
            ProductIrrep(
                " x ".join(part.label for part in parts),
                math.prod(part.dim for part in parts),
                math.prod(part.indicator for part in parts),
                parts,
                self,
            )
            for families in itertools.product(*by_family)
            for parts in itertools.product(*families)
        )

    def weights(self) -> Float[torch.Tensor, "*grid_shape"]:
        """They sum to 1, and `(x * y * weights).sum()` is the integral of x·y for signals within the band."""
        import torch

        return torch.from_numpy(self._weights.array.copy())

    @property
    def _symbol(self) -> str:
        return " x ".join(factor.symbol for factor in self.factors)

    @cached_property
    def _weights(self) -> Constant:
        parts = (
            np.broadcast_to(1 / each.order if each._weights is None else each._weights.array, each.grid_shape)
            for each in self.factors
        )
        return Constant(functools.reduce(np.multiply.outer, parts))

    @cached_property
    def _families(self) -> list[Family]:
        return product_families(self.left, self.right)


def lie_product(groups: Sequence[SampledGroup]) -> SampledGroup:
    factors = [each for group in groups for each in (group.factors if type(group) is LieProduct else [group])]
    if len(factors) == 1:
        return factors[0]
    shape = [length for factor in factors for length in factor.grid_shape]
    if len(shape) > MAX_GRID_AXES or math.prod(shape) > MAX_GRID_POINTS:
        raise ValueError(
            f"The product's grid is too large: the limits are {MAX_GRID_POINTS:,} points and "
            f"{MAX_GRID_AXES} axes. Use lower degrees or fewer factors."
        )
    return LieProduct(factors)


def _kronecker(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """A finite factor's matrices are on the CPU, and follow the other's."""
    a, b = (a.to(b.device), b) if a.is_cpu else (a, b.to(a.device))
    return (a[..., :, None, :, None] * b[..., None, :, None, :]).flatten(-2).flatten(-3, -2)
