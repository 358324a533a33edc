"""Abelian groups, as products of cyclic ones."""

import itertools
import math
from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Int

from gbias.common import whole_number
from gbias.groups._group import Family
from gbias.groups._limits import check_order
from gbias.groups.finite._base import FiniteGroup


class Abelian(FiniteGroup):
    """Z/n1 × Z/n2 × ..., whose irrep k is a ↦ exp(-2πi Σ k_j a_j / n_j), the kernel of torch's FFT.

    Elements are the cells of the grid `moduli` in row-major order, unless `cells` gives each element's cell.
    Irreps are always in row-major order of k.
    """

    def __init__(
        self,
        moduli: Sequence[int],
        name: str | None = None,
        cells: np.ndarray | None = None,
        elements: Sequence[Hashable] | None = None,
    ) -> None:
        self.moduli = tuple(moduli)
        self.name = name or " x ".join(f"C{n}" for n in moduli)
        self.order = math.prod(moduli)
        check_order(self.order, self.name)
        self._cells = cells
        self._occupants = None if cells is None else np.argsort(cells)
        self._names = elements
        self._units = self._element_at(np.eye(len(moduli), dtype=np.int64))
        self.identity = int(self._element_at(np.zeros(len(moduli), dtype=np.int64)))
        self.generators = tuple(unit for unit in self._units.tolist() if unit != self.identity)

    @cached_property
    def elements(self) -> tuple[Hashable, ...]:
        if self._names is not None:
            return tuple(self._names)
        return tuple(
            range(self.order) if len(self.moduli) == 1 else itertools.product(*map(range, self.moduli))
        )

    def _unravel(self, cells: np.ndarray) -> Int[np.ndarray, "... axes"]:
        strides = [math.prod(self.moduli[axis + 1 :]) for axis in range(len(self.moduli))]
        return np.asarray(cells)[..., None] // strides % self.moduli

    def _ravel(self, coordinates: Int[np.ndarray, "... axes"]) -> np.ndarray:
        return np.ravel_multi_index(tuple(np.moveaxis(coordinates, -1, 0)), self.moduli, mode="wrap")

    def _coordinates(self, elements: np.ndarray) -> Int[np.ndarray, "... axes"]:
        return self._unravel(elements if self._cells is None else self._cells[elements])

    def _element_at(self, coordinates: Int[np.ndarray, "... axes"]) -> np.ndarray:
        cells = self._ravel(coordinates)
        return cells if self._occupants is None else self._occupants[cells]

    def _multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._element_at(self._coordinates(a) + self._coordinates(b))

    def _invert(self, a: np.ndarray) -> np.ndarray:
        return self._element_at(-self._coordinates(a))

    def _negate(self, frequencies: np.ndarray) -> np.ndarray:
        return self._ravel(-self._unravel(frequencies))

    @cached_property
    def _families(self) -> list[Family]:
        frequencies = np.arange(self.order)
        return [Family(1, (self._negate(frequencies) == frequencies).astype(np.int64))]

    def _frequency_labels(self, frequencies: np.ndarray) -> list[str]:
        k = self._unravel(frequencies)
        signed = np.where(2 * k > self.moduli, k - self.moduli, k)
        pattern = "k={}" if len(self.moduli) == 1 else "k=({})"
        return [pattern.format(",".join(map(str, row))) for row in signed.tolist()]

    def _labels(self, family: int) -> list[str]:
        return self._frequency_labels(np.arange(self.order))

    def _matrices(self, family: int, members: np.ndarray, elements: np.ndarray) -> np.ndarray:
        # Reduced as integers, so that the phase keeps its digits at any order.
        residues = self._unravel(members)[:, None] * self._coordinates(elements) % self.moduli
        return np.exp(-2j * np.pi * (residues / self.moduli).sum(-1))[..., None, None]


def cyclic(n: int) -> FiniteGroup:
    """The integers modulo n. `irreps[k]` is u ↦ exp(-2πi k u / n).

    Args:
        n: The order.

    Returns:
        The group, whose element i is the residue i.

    Examples:
        >>> from gbias import groups
        >>> groups.cyclic(6)
        C6 (order 6)
    """
    return Abelian([whole_number(n, "n")])


def abelian_from_table(table: np.ndarray, identity: int, name: str, elements: Sequence[Hashable]) -> Abelian:
    """Finds cyclic factors of a commutative table, and keeps the table's element order."""
    everyone = np.arange(len(table))
    span, moduli = np.array([identity]), []
    orders = _orders_modulo(table, span)
    while len(span) < len(table):
        # Among the elements of largest order modulo the span, one of that very order splits off.
        relative = _orders_modulo(table, span)
        generator = everyone[(relative == relative.max()) & (relative == orders)][0]
        cosets = [span]
        for _ in range(relative.max() - 1):
            cosets.append(table[cosets[-1], generator])
        span = np.stack(cosets, axis=1).ravel()
        moduli.append(len(cosets))
    return Abelian(moduli or [1], name, np.argsort(span), elements)


def _orders_modulo(table: np.ndarray, subgroup: np.ndarray) -> np.ndarray:
    """For each element, the least power of it that lies in the subgroup."""
    everyone = np.arange(len(table))
    inside = np.isin(everyone, subgroup)
    orders, powers, exponent = np.zeros_like(everyone), everyone, 1
    while not orders.all():
        orders[inside[powers] & (orders == 0)] = exponent
        powers, exponent = table[powers, everyone], exponent + 1
    return orders
