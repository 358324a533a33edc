"""Finite groups. Elements are indices, and irreps come in families that are handled as one array."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Complex, Int

from gbias import common
from gbias.common import as_array
from gbias.groups._group import Group, Irrep, SampledGroup
from gbias.groups._limits import check_entries, check_square

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class FiniteIrrep(Irrep):
    """An irrep of a finite group, by unitary matrices."""

    _group: FiniteGroup = field(repr=False)
    _family: int = field(repr=False)
    _member: int = field(repr=False)

    def matrices(self, elements: common.ArrayLike | None = None) -> Complex[torch.Tensor, "... dim dim"]:
        """ρ(g) in complex128, at the given element indices or at every element."""
        import torch

        indices = self._read_elements(elements)
        check_entries(indices.size * self.dim**2, f"The matrices of {self.label}")
        matrices = self._group._matrices(self._family, np.array([self._member]), indices.ravel())
        return torch.from_numpy(matrices.astype(complex).reshape(*indices.shape, self.dim, self.dim))

    def character(self, elements: common.ArrayLike | None = None) -> Complex[torch.Tensor, "..."]:
        """The trace of `matrices(elements)`."""
        import torch

        indices = self._read_elements(elements)
        distinct, owners = np.unique(self._group._class_representatives(indices.ravel()), return_inverse=True)
        traces = np.trace(self.matrices(distinct).numpy(), axis1=1, axis2=2)
        return torch.from_numpy(traces[owners].reshape(indices.shape))

    def _read_elements(self, elements: common.ArrayLike | None) -> np.ndarray:
        order = self._group.order
        indices = np.arange(order) if elements is None else as_array(elements, "elements")
        is_in_range = indices.dtype.kind in "iuf" and ((indices >= 0) & (indices < order)).all()
        if not is_in_range or (indices % 1).any():
            raise ValueError(f"elements must be indices from 0 to {order - 1}, received {elements!r}.")
        return indices.astype(np.int64)


class FiniteGroup(SampledGroup):
    """A finite group. Element i is `elements[i]`, and a signal on the group has one entry for each."""

    order: int
    identity: int
    """The index of the identity."""
    generators: tuple[int, ...]
    """The indices of elements that generate the group."""

    @property
    @abstractmethod
    def elements(self) -> tuple[Hashable, ...]:
        """What each index stands for: a residue, a permutation, a table's label, a tuple of those."""

    @abstractmethod
    def _multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Indices of the products ab, with broadcasting."""

    @abstractmethod
    def _invert(self, a: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _labels(self, family: int) -> list[str]: ...

    @abstractmethod
    def _matrices(
        self, family: int, members: np.ndarray, elements: np.ndarray
    ) -> Complex[np.ndarray, "members elements dim dim"]: ...

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return (self.order,)

    @cached_property
    def irreps(self) -> tuple[FiniteIrrep, ...]:
        """A complete set of complex unitary irreps, with the trivial one first."""
        return tuple(
            FiniteIrrep(label, family.dim, indicator, self, number, member)
            for number, family in enumerate(self._families)
            for member, (label, indicator) in enumerate(
                zip(self._labels(number), family.indicators.tolist(), strict=True)
            )
        )

    def table(self) -> Int[torch.Tensor, "order order"]:
        """The multiplication table: `table()[a, b]` is the index of ab."""
        import torch

        check_square(self.order, "The table")
        table = np.empty((self.order, self.order), dtype=np.int64)
        everyone = np.arange(self.order)
        # In slabs, since a product's arithmetic makes several arrays of the result's size.
        for rows in np.array_split(everyone, 1 + self.order**2 // 2**20):
            table[rows] = self._multiply(rows[:, None], everyone)
        return torch.from_numpy(table)

    def _class_representatives(self, elements: np.ndarray) -> np.ndarray:
        """A conjugate of each element. The fewer distinct ones, the fewer matrices a character takes."""
        return elements

    def _family_matrices(self, family: int) -> Complex[np.ndarray, "members order dim dim"]:
        return self._matrices(family, np.arange(len(self._families[family])), np.arange(self.order))


def as_factor(group: Group) -> str:
    """The group's name as it reads inside a product's."""
    return f"({group.name})" if " " in group.name else group.name
