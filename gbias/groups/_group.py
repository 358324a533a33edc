"""What every group offers, what one offers that signals live on, and its bands of irreps."""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from gbias.common import Constant, plain_name
from gbias.plugin import Foreign

_LABELS_SHOWN = 6


@dataclass(frozen=True)
class Irrep:
    """A complex irreducible representation: a way for the group to act on vectors that has no smaller part.

    Attributes:
        label: Its name within the group, such as "E1" or "l=2".
        dim: The size of its matrices, d_ρ.
        indicator: The Frobenius-Schur indicator: 1 for real, 0 for complex and -1 for quaternionic type.
    """

    label: str
    dim: int
    indicator: int


IrrepNames = str | float | Irrep | Iterable[object] | Foreign
"""One irrep or several, each by its label, by the number in its label, or as a framework has it."""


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
    """What the group prints as."""
    order: float
    """The number of elements, which is inf for a Lie group."""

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


class Compact(Group):
    """A compact Lie group, known by the irreps that a space holds."""

    def __init__(self, name: str, irreps: Sequence[Irrep]) -> None:
        self.name = name
        self.order = math.inf
        self._irreps = tuple(irreps)

    @property
    def irreps(self) -> tuple[Irrep, ...]:
        return self._irreps


class SampledGroup(Group):
    """A group with a grid that signals are sampled on, and a finite band of irreps that they are made of."""

    @property
    @abstractmethod
    def grid_shape(self) -> tuple[int, ...]:
        """The shape of one signal on the group."""

    @property
    def symbol(self) -> str:
        """The name without the band, such as "SO(3)"."""
        return self._symbol

    def limited_to(self, *irreps: IrrepNames) -> SampledGroup:
        """The same group on the same grid, with only these irreps, which keep their order.

        Signals keep their shape, and transforms and spectra see only their part in this band. A real signal
        that has an irrep also has its conjugate, so keep both `k=1` and `k=-1` for real results.

        Args:
            *irreps: Labels, one by one or as a list. A number stands for the one in a label such as `l=2`,
                `k=-3` or `j=1/2`, and never for a position.

        Examples:
            >>> from gbias import groups
            >>> groups.so3(4).limited_to(1, "l=3"), groups.dihedral(4).limited_to(["A1", "E1"])
            (SO(3) limited to l=1, l=3, D4 limited to A1, E1 (order 8))
        """
        kept = np.unique(find_irreps(self, irrep_names(irreps)))
        if not len(kept):
            raise ValueError(f"Name at least one irrep of {self.name}. Its labels are {_listed(self.irreps)}.")
        if len(kept) == len(self.irreps):
            return self
        shown = (
            f"{len(kept):,} irreps" if len(kept) > _LABELS_SHOWN else _listed([self.irreps[i] for i in kept])
        )
        name = f"{self._symbol} limited to {shown}"
        return Band(self._whole, self._kept[kept], name) if isinstance(self, Band) else Band(self, kept, name)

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

    def __getstate__(self) -> dict[str, object]:
        """Without what can be derived again, some of which cannot be pickled."""
        return {name: value for name, value in vars(self).items() if name not in ("_cache", "irreps")}

    def __deepcopy__(self, memo: dict[int, object]) -> SampledGroup:
        """A group never changes, so the copies of a network share theirs."""
        return self


class Band(SampledGroup):
    """`_members` has, for each family of the whole group that is used, the members that are kept."""

    def __init__(self, whole: SampledGroup, kept: Int[np.ndarray, " irreps"], name: str) -> None:
        self._whole, self._kept, self.order, self.name = whole, kept, whole.order, name
        families = np.searchsorted(whole._starts, kept, side="right") - 1
        self._members = {f: kept[families == f] - whole._starts[f] for f in np.unique(families).tolist()}

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return self._whole.grid_shape

    @cached_property
    def irreps(self) -> tuple[Irrep, ...]:
        return tuple(self._whole.irreps[index] for index in self._kept)

    @cached_property
    def _families(self) -> list[Family]:
        families = self._whole._families
        return [Family(families[f].dim, families[f].indicators[kept]) for f, kept in self._members.items()]

    @property
    def _symbol(self) -> str:
        return self._whole._symbol

    @property
    def _weights(self) -> Constant | None:
        return self._whole._weights

    def __getattr__(self, name: str) -> object:
        """The elements, and all that is said about them, are the whole group's."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole, name)


def check_same_band(received: SampledGroup, expected: SampledGroup) -> None:
    """Coefficients do not depend on the grid, so two groups that differ only in that can share them."""
    if received is expected:
        return
    one, other = ((g._symbol, g.order, [irrep.label for irrep in g.irreps]) for g in (received, expected))
    if one != other:
        raise ValueError(
            f"Expected coefficients on {expected.name}, received those on {received.name}. "
            "fourier.from_blocks makes them from a dict of the blocks that the two share."
        )


def find_irreps(group: Group, names: Iterable[object]) -> list[int]:
    """Their positions in `group.irreps`."""
    positions = {plain_name(irrep.label): index for index, irrep in enumerate(group.irreps)}
    for label, index in list(positions.items()):
        if label[1:2] == "=":
            positions.setdefault(label[2:], index)
    found = []
    for name in names:
        spelling = plain_name(_spelled(name))
        if spelling not in positions:
            raise ValueError(
                f"{group.name} has no irrep {_spelled(name)!r}. Its labels are {_listed(group.irreps)}."
            )
        found.append(positions[spelling])
    return found


def irrep_names(names: object) -> list[object]:
    if hasattr(names, "tolist"):
        names = names.tolist()
    # By the exact type for tuples, since e3nn's Irrep is one.
    if isinstance(names, Iterable) and (type(names) is tuple or not isinstance(names, str | tuple)):
        return [name for part in names for name in irrep_names(part)]
    return [names]


def _spelled(name: object) -> str:
    if isinstance(name, numbers.Real) and (2.0 * float(name)).is_integer():
        return str(Fraction(float(name)))
    return str(getattr(name, "label", name))


def _listed(irreps: Sequence[Irrep]) -> str:
    labels = [irrep.label for irrep in irreps]
    return ", ".join(
        labels if len(labels) <= 2 * _LABELS_SHOWN else [*labels[:_LABELS_SHOWN], "...", labels[-1]]
    )
