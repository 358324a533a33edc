"""Groups that are held as a multiplication table."""

import itertools
import string
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Complex

from gbias.groups._group import Family
from gbias.groups._limits import MAX_ENUMERATED_ORDER, too_large_to_enumerate
from gbias.groups.finite._abelian import abelian_from_table
from gbias.groups.finite._base import FiniteGroup
from gbias.groups.finite._numeric_irreps import numeric_irreps
from gbias.groups.finite._words import greedy_generators


class Enumerated(FiniteGroup):
    """Its irreps are labelled by dimension and a letter: 1a, 1b, 2a, ..."""

    def __init__(self, table: np.ndarray, name: str, elements: Sequence[Hashable]) -> None:
        self.name = name
        self.order = len(table)
        self.identity = _identity_of(table)
        self.generators = tuple(g for g in greedy_generators(table) if g != self.identity)
        self._table = table.astype(np.int32, copy=False)
        self._inverses = (table == self.identity).argmax(axis=1)
        self._names = tuple(elements)

    @property
    def elements(self) -> tuple[Hashable, ...]:
        return self._names

    def _multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._table[a, b].astype(np.int64)

    def _invert(self, a: np.ndarray) -> np.ndarray:
        return self._inverses[a]

    @cached_property
    def _stacks(self) -> list[Complex[np.ndarray, "members order dim dim"]]:
        return numeric_irreps(self._table, self._inverses, self.identity, self.generators)

    @cached_property
    def _families(self) -> list[Family]:
        squares = self._table.diagonal()
        means = [np.trace(stack, axis1=2, axis2=3)[:, squares].mean(axis=1) for stack in self._stacks]
        return [
            Family(stack.shape[-1], mean.real.round().astype(np.int64))
            for stack, mean in zip(self._stacks, means, strict=True)
        ]

    def _labels(self, family: int) -> list[str]:
        members = self._families[family]
        return [f"{members.dim}{letters}" for letters in itertools.islice(_letters(), len(members))]

    def _matrices(self, family: int, members: np.ndarray, elements: np.ndarray) -> np.ndarray:
        return self._stacks[family][members[:, None], elements]


def group_of_table(
    table: np.ndarray,
    name: str,
    elements: Sequence[Hashable],
    generators: Sequence[int] | None = None,
) -> FiniteGroup:
    """The group of a table that is known to be a group's. An abelian one gets the FFT."""
    group: FiniteGroup
    if (table == table.T).all():
        group = abelian_from_table(table, _identity_of(table), name, elements)
    else:
        group = Enumerated(table, name, elements)
    if generators is not None:
        group.generators = tuple(generators)
    return group


def subgroup(group: FiniteGroup, members: np.ndarray) -> FiniteGroup:
    """The subgroup whose element i is `members[i]`, which must ascend."""
    if len(members) == group.order:
        return group
    if len(members) > MAX_ENUMERATED_ORDER:
        raise too_large_to_enumerate(f"A stabiliser of order {len(members):,} in {group.name}")
    table = np.searchsorted(members, group._multiply(members[:, None], members))
    return group_of_table(table, f"subgroup of {group.name}", members.tolist())


def _identity_of(table: np.ndarray) -> int:
    return int((table.diagonal() == np.arange(len(table))).argmax())


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


def quaternion() -> FiniteGroup:
    """Q8, which the quaternions i and j generate.

    Returns:
        The group, with its elements in the order 1, -1, i, -i, j, -j, k, -k.

    Examples:
        >>> from gbias import groups
        >>> [irrep.dim for irrep in groups.quaternion().irreps]
        [1, 1, 1, 1, 2]
    """
    i, j = np.diag([1j, -1j]), np.array([[0, 1], [-1, 0]])
    units = np.array([sign * unit for unit in (np.eye(2), i, j, i @ j) for sign in (1, -1)])
    products = units[:, None] @ units
    table = (products[:, :, None] == units).all(axis=(-2, -1)).argmax(axis=-1)
    return group_of_table(table, "Q8", ["1", "-1", "i", "-i", "j", "-j", "k", "-k"], generators=(2, 4))
