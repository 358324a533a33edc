"""A ⋊ H for abelian A, with irreps by the method of little groups.

H permutes the frequencies of A. Each orbit, with stabiliser K, gives one irrep for each irrep τ of K:
ρ(a·h) has the block χ(r⁻¹·a) τ(r⁻¹hs) at the pair of cosets (r, s) if r⁻¹hs lies in K, and zero if not.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property

import numpy as np
from jaxtyping import Int

from gbias import common
from gbias.groups._group import Family
from gbias.groups._limits import check_order
from gbias.groups._names import GroupLike, as_finite_group
from gbias.groups.finite._abelian import Abelian
from gbias.groups.finite._automorphisms import as_abelian, read_action
from gbias.groups.finite._base import FiniteGroup, as_factor
from gbias.groups.finite._enumerated import subgroup
from gbias.groups.finite._orbits import OrbitType, orbit_types


class Semidirect(FiniteGroup):
    """Element h·|A| + a is the product a·h. `action[h]` is the integer matrix of h on A's coordinates.

    A family belongs to one orbit type and one family of its stabiliser. Its members are pairs (orbit, τ).
    """

    def __init__(
        self, normal: Abelian, acting: FiniteGroup, action: Int[np.ndarray, "acting axes axes"], name: str
    ) -> None:
        self.normal, self.acting, self._action = normal, acting, action
        self.name = name
        self.order = normal.order * acting.order
        check_order(self.order, name)
        self.identity = acting.identity * normal.order + normal.identity
        self.generators = (
            *(acting.identity * normal.order + a for a in normal.generators),
            *(h * normal.order + normal.identity for h in acting.generators),
        )

    @cached_property
    def elements(self) -> tuple[Hashable, ...]:
        return tuple(itertools.product(self.acting.elements, self.normal.elements))

    def _act(self, h: np.ndarray, a: np.ndarray) -> np.ndarray:
        return self.normal._element_at((self._action[h] @ self.normal._coordinates(a)[..., None])[..., 0])

    def _multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (h, u), (k, v) = np.divmod(a, self.normal.order), np.divmod(b, self.normal.order)
        return self.acting._multiply(h, k) * self.normal.order + self.normal._multiply(u, self._act(h, v))

    def _invert(self, a: np.ndarray) -> np.ndarray:
        h, u = np.divmod(a, self.normal.order)
        inverse = self.acting._invert(h)
        return inverse * self.normal.order + self._act(inverse, self.normal._invert(u))

    def _move_frequencies(self, frequencies: np.ndarray) -> Int[np.ndarray, "acting frequencies"]:
        """The frequency of a ↦ χ(h⁻¹·a), for every h."""
        moduli = np.array(self.normal.moduli)
        inverses = self._action[self.acting._invert(np.arange(self.acting.order))]
        return self.normal._ravel(self.normal._unravel(frequencies) @ (inverses * moduli // moduli[:, None]))

    @cached_property
    def _orbit_types(self) -> list[OrbitType]:
        return orbit_types(self.acting, self._move_frequencies(np.arange(self.normal.order)))

    @cached_property
    def _little_groups(self) -> list[FiniteGroup]:
        return [subgroup(self.acting, orbits.stabiliser) for orbits in self._orbit_types]

    @cached_property
    def _origins(self) -> list[tuple[OrbitType, FiniteGroup, int]]:
        """For each family: its orbits, their little group, and the family of that group."""
        return [
            (orbits, little, family)
            for orbits, little in zip(self._orbit_types, self._little_groups, strict=True)
            for family in range(len(little._families))
        ]

    @cached_property
    def _families(self) -> list[Family]:
        return [
            Family(len(orbits.cosets) * little._families[family].dim, self._indicators(orbits, little, family))
            for orbits, little, family in self._origins
        ]

    def _indicators(self, orbits: OrbitType, little: FiniteGroup, family: int) -> np.ndarray:
        """The sum of tr τ(h²) / |K| over the h that turn χ into its conjugate."""
        firsts, taus = orbits.points[:, 0], little._families[family]
        negatives = self.normal._negate(firsts)
        indicators = np.outer(negatives == firsts, taus.indicators)
        # Those h form one coset of K. Where χ is real the coset is K, and the sum is τ's own indicator.
        reversing = orbits.points == negatives[:, None]
        for coset in np.flatnonzero(reversing[:, 1:].any(axis=0)) + 1:
            h = self.acting._multiply(orbits.cosets[coset], orbits.stabiliser)
            squares = np.searchsorted(orbits.stabiliser, self.acting._multiply(h, h))
            traces = np.trace(little._matrices(family, np.arange(len(taus)), squares), axis1=2, axis2=3)
            indicators[reversing[:, coset]] = traces.real.mean(axis=1).round()
        return indicators.ravel()

    def _labels(self, family: int) -> list[str]:
        orbits, little, little_family = self._origins[family]
        frequencies = self.normal._frequency_labels(orbits.points[:, 0])
        if little.order == 1:
            return frequencies
        taus = [label.replace("k=", "m=") for label in little._labels(little_family)]
        return [f"{frequency} {tau}" for frequency, tau in itertools.product(frequencies, taus)]

    def _matrices(self, family: int, members: np.ndarray, elements: np.ndarray) -> np.ndarray:
        orbits, little, little_family = self._origins[family]
        orbit, tau = np.divmod(members, len(little._families[little_family]))
        h, a = np.divmod(elements, self.normal.order)
        moved = self.acting._multiply(h[:, None], orbits.cosets)
        between = self.acting._multiply(self.acting._invert(orbits.cosets)[:, None], moved[:, None])
        element, r, s = np.nonzero(np.isin(between, orbits.stabiliser))
        blocks = little._matrices(
            little_family, tau, np.searchsorted(orbits.stabiliser, between[element, r, s])
        )
        frequencies = orbits.points[orbit]
        phases = self.normal._matrices(0, frequencies.ravel(), a).reshape(*frequencies.shape, len(a))
        cosets, dim = len(orbits.cosets), blocks.shape[-1]
        matrices = np.zeros((len(members), len(elements), cosets, cosets, dim, dim), dtype=complex)
        matrices[:, element, r, s] = phases[:, r, element, None, None] * blocks
        return matrices.swapaxes(3, 4).reshape(len(members), len(elements), cosets * dim, cosets * dim)


def semidirect_product(
    normal: GroupLike, acting: GroupLike, action: Mapping[int, common.ArrayLike] | Iterable[common.ArrayLike]
) -> FiniteGroup:
    """normal ⋊ acting, such as the translations of a grid with its rotations.

    Args:
        normal: A finite abelian group.
        acting: A finite group.
        action: Automorphisms of `normal`, as a list with one for each of `acting.generators` or for each
            element, or a dict from the indices of any generators. Each is an integer matrix on the coordinates
            of a product of cyclic groups, a multiplier, or the list of the elements' images.

    Returns:
        The product. A signal on it is a flattened array (acting.order, normal.order).

    Examples:
        >>> from gbias import groups
        >>> groups.semidirect_product("C5 x C5", "Q8", [[[2, 0], [0, -2]], [[0, 1], [-1, 0]]])
        (C5 x C5) : Q8 (order 200)
    """
    normal, acting = (as_finite_group(factor, "semidirect_product") for factor in (normal, acting))
    name = f"{as_factor(normal)} : {as_factor(acting)}"
    check_order(normal.order * acting.order, name)
    abelian = as_abelian(normal)
    return Semidirect(abelian, acting, read_action(abelian, acting, action), name)
