"""Direct products."""

import itertools
import math
import operator
from collections.abc import Hashable, Sequence
from functools import cached_property, reduce
from typing import cast

import numpy as np

from gbias.groups._group import Family, SampledGroup
from gbias.groups._limits import MAX_FACTORS, check_order
from gbias.groups.finite._abelian import Abelian
from gbias.groups.finite._base import FiniteGroup, as_factor


class Product(FiniteGroup):
    """left × right. Elements, families and their members are all pairs, with the right one running fastest."""

    def __init__(self, left: FiniteGroup, right: FiniteGroup) -> None:
        self.left, self.right = left, right
        self.name = f"{left.name} x {right.name}"
        self.order = left.order * right.order
        self.identity = left.identity * right.order + right.identity
        self.generators = (
            *(a * right.order + right.identity for a in left.generators),
            *(left.identity * right.order + b for b in right.generators),
        )
        self._given_factors: Sequence[FiniteGroup] = (left, right)

    @cached_property
    def elements(self) -> tuple[Hashable, ...]:
        return tuple(itertools.product(*(factor.elements for factor in self._given_factors)))

    def _multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (a_left, a_right), (b_left, b_right) = np.divmod(a, self.right.order), np.divmod(b, self.right.order)
        return self.left._multiply(a_left, b_left) * self.right.order + self.right._multiply(a_right, b_right)

    def _invert(self, a: np.ndarray) -> np.ndarray:
        a_left, a_right = np.divmod(a, self.right.order)
        return self.left._invert(a_left) * self.right.order + self.right._invert(a_right)

    @cached_property
    def _families(self) -> list[Family]:
        return product_families(self.left, self.right)

    def _labels(self, family: int) -> list[str]:
        left, right = divmod(family, len(self.right._families))
        return [f"{a} x {b}" for a, b in itertools.product(self.left._labels(left), self.right._labels(right))]

    def _matrices(self, family: int, members: np.ndarray, elements: np.ndarray) -> np.ndarray:
        left, right = divmod(family, len(self.right._families))
        left_members, right_members = np.divmod(members, len(self.right._families[right]))
        left_elements, right_elements = np.divmod(elements, self.right.order)
        kronecker = np.einsum(
            "meij,mekl->meikjl",
            self.left._matrices(left, left_members, left_elements),
            self.right._matrices(right, right_members, right_elements),
        )
        dim = self._families[family].dim
        return kronecker.reshape(len(members), len(elements), dim, dim)


def product_families(left: SampledGroup, right: SampledGroup) -> list[Family]:
    return [
        Family(one.dim * other.dim, np.outer(one.indicators, other.indicators).ravel())
        for one, other in itertools.product(left._families, right._families)
    ]


def product_of(groups: Sequence[FiniteGroup]) -> FiniteGroup:
    if not groups:
        raise ValueError("direct_product needs at least one group.")
    if len(groups) == 1:
        return groups[0]
    if (count := sum(len(group.moduli) if isinstance(group, Abelian) else 1 for group in groups)) > MAX_FACTORS:
        raise ValueError(
            f"A product of {count:,} factors is too large: the limit is {MAX_FACTORS}. Use a subgroup, and "
            "leave out trivial factors."
        )
    name = " x ".join(map(as_factor, groups))
    check_order(math.prod(group.order for group in groups), name)
    merged: list[FiniteGroup] = []
    for is_abelian, run in itertools.groupby(groups, lambda group: isinstance(group, Abelian)):
        neighbours = list(run)
        merged += [_merge_abelian(cast(list[Abelian], neighbours))] if is_abelian else neighbours
    product = reduce(Product, merged)
    if isinstance(product, Product):
        product.name, product._given_factors = name, groups
    return product


def factor_axes(group: SampledGroup, shape: Sequence[int]) -> tuple[int, ...]:
    """The last axes of `shape`, if there are several and each stands for factors of a direct product."""
    if not shape or shape[-1] >= group.order:
        return ()
    bounds = set(itertools.accumulate(reversed(_factor_orders(getattr(group, "_whole", group))), operator.mul))
    for count, size in enumerate(itertools.accumulate(reversed(shape), operator.mul), start=1):
        if size not in bounds:
            break
        if size == group.order:
            return tuple(shape[-count:])
    return ()


def _factor_orders(group: SampledGroup) -> list[float]:
    if isinstance(group, Product):
        return _factor_orders(group.left) + _factor_orders(group.right)
    return list(group.moduli) if isinstance(group, Abelian) and group._cells is None else [group.order]


def _merge_abelian(factors: list[Abelian]) -> Abelian:
    """Neighbouring abelian factors as one group, so that one FFT serves them all."""
    if len(factors) == 1:
        return factors[0]
    moduli = [n for factor in factors for n in factor.moduli]
    name = " x ".join(map(as_factor, factors))
    if all(factor._cells is None for factor in factors):
        return Abelian(moduli, name)
    cells = [np.arange(factor.order) if factor._cells is None else factor._cells for factor in factors]
    joint = np.ravel_multi_index(np.ix_(*cells), [factor.order for factor in factors]).ravel()
    return Abelian(moduli, name, joint, list(itertools.product(*(factor.elements for factor in factors))))
