"""What every group offers, and what a group offers that signals live on."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from gbias._tensors import Constant


@dataclass(frozen=True)
class Irrep:
    """A complex irreducible representation.

    `indicator` is the Frobenius-Schur indicator: 1 for real, 0 for complex and -1 for quaternionic type.
    """

    label: str
    dim: int
    indicator: int


@dataclass(frozen=True)
class Family:
    """Consecutive irreps of one dimension."""

    dim: int
    indicators: Int[np.ndarray, " members"]

    def __len__(self) -> int:
        return len(self.indicators)


class Group(ABC):
    """A finite group or a compact Lie group, whose order is infinite."""

    name: str
    order: float

    @property
    @abstractmethod
    def irreps(self) -> Sequence[Irrep]:
        """The complex irreps. Of a band-limited group, those of the band."""

    @property
    def _mass(self) -> float:
        """|G| in the formulas. A Lie group's Haar measure has mass 1."""
        return 1 if math.isinf(self.order) else self.order

    def __repr__(self) -> str:
        return self.name if math.isinf(self.order) else f"{self.name} (order {self.order:,})"


class SampledGroup(Group):
    """A group with a grid that signals are sampled on, and a finite band of irreps that they are made of."""

    @property
    @abstractmethod
    def grid_shape(self) -> tuple[int, ...]:
        """The shape of one signal on the group."""

    def limited_to(self, *irreps: Any) -> SampledGroup:
        """The same group on the same grid, with only these irreps, which keep their order.

        Name each by its label. A number stands for the one in a label such as `l=2`, `k=-3` or `j=1/2`.

        >>> from gbias import groups
        >>> groups.so3(4).limited_to(1, "l=3"), groups.dihedral(4).limited_to(["A1", "E1"])
        (SO(3) limited to l=1, l=3, D4 limited to A1, E1 (order 8))
        """
        from gbias.groups._band import limit

        return limit(self, irreps)

    @property
    @abstractmethod
    def _families(self) -> Sequence[Family]: ...

    @property
    def _symbol(self) -> str:
        """The name without the band."""
        return self.name

    @property
    def _weights(self) -> Constant | None:
        """The quadrature's weights, which broadcast to the grid. None where each point has weight 1."""
        return None

    @cached_property
    def _starts(self) -> Int[np.ndarray, " families+1"]:
        """Where each family begins in `irreps`, and where the last one ends."""
        return np.cumsum([0, *map(len, self._families)])

    @cached_property
    def _dims(self) -> Int[np.ndarray, " irreps"]:
        return np.repeat([family.dim for family in self._families], np.diff(self._starts))

    @cached_property
    def _cache(self) -> dict[str, Any]:
        """What other packages derive from this group, kept for as long as the group lives."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Without what can be derived again, some of which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name not in ("_cache", "irreps")}

    def __deepcopy__(self, memo: dict[int, Any]) -> SampledGroup:
        """A group never changes, so the copies of a network share theirs."""
        return self
