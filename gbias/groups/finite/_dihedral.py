"""Dihedral groups, with real irreps."""

import itertools
from collections.abc import Hashable
from functools import cached_property

import numpy as np

from gbias.common import whole_number
from gbias.groups._group import Family
from gbias.groups._limits import check_order
from gbias.groups.finite._base import FiniteGroup


class Dihedral(FiniteGroup):
    """The first family holds the 1-dimensional irreps, and the second, if n > 2, the frequencies below n/2."""

    def __init__(self, n: int) -> None:
        self.turns = n
        self.name, self.order = f"D{n}", 2 * n
        check_order(self.order, self.name)
        self.identity = 0
        self.generators = (1, n) if n > 1 else (n,)

    @cached_property
    def elements(self) -> tuple[Hashable, ...]:
        return tuple(itertools.product(range(2), range(self.turns)))

    def _multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (a_flip, a_turn), (b_flip, b_turn) = np.divmod(a, self.turns), np.divmod(b, self.turns)
        return (a_flip ^ b_flip) * self.turns + (a_turn + (1 - 2 * a_flip) * b_turn) % self.turns

    def _invert(self, a: np.ndarray) -> np.ndarray:
        return np.where(a < self.turns, -a % self.turns, a)

    @cached_property
    def _families(self) -> list[Family]:
        counts = {1: 2 if self.turns % 2 else 4, 2: (self.turns - 1) // 2}
        return [Family(dim, np.ones(count, dtype=np.int64)) for dim, count in counts.items() if count]

    def _labels(self, family: int) -> list[str]:
        count = len(self._families[family])
        return [f"E{k + 1}" for k in range(count)] if family else ["A1", "A2", "B1", "B2"][:count]

    def _matrices(self, family: int, members: np.ndarray, elements: np.ndarray) -> np.ndarray:
        flip, turn = np.divmod(elements, self.turns)
        if not family:
            odd_under_turn, odd_under_flip = np.divmod(members[:, None], 2)
            return (1.0 - 2 * ((odd_under_turn * turn + odd_under_flip * flip) % 2))[..., None, None]
        angle = 2 * np.pi * ((members[:, None] + 1) * turn % self.turns) / self.turns
        cos, sin, sign = np.cos(angle), np.sin(angle), 1 - 2 * flip
        return np.stack([cos, -sin * sign, sin, cos * sign], axis=-1).reshape(*angle.shape, 2, 2)


def dihedral(n: int) -> FiniteGroup:
    """The rotations and reflections of a regular polygon. GAP and the paper call `dihedral(4)` D8.

    The irreps A1 and A2 are even under the rotation r, and B1 and B2 odd. A1 and B1 are even under the flip s,
    and A2 and B2 odd. Ek has dimension 2 and frequency k.

    Args:
        n: The number of corners.

    Returns:
        A group of order 2n. As in escnn, element (f, k), at index f·n + k, is rᵏ·sᶠ.

    Examples:
        >>> from gbias import groups
        >>> [irrep.label for irrep in groups.dihedral(4).irreps]
        ['A1', 'A2', 'B1', 'B2', 'E1']
    """
    return Dihedral(whole_number(n, "n"))
