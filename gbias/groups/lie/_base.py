"""What the compact Lie groups share. Elements are matrices, so `a @ b` is a product and `a.mH` an inverse."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Complex, Float, Inexact

from gbias import common
from gbias.common import Constant, as_tensor, to_working_dtype, whole_number
from gbias.groups._group import Irrep, SampledGroup
from gbias.groups._limits import check_degree, check_entries
from gbias.groups.lie._elements import read_angles, read_elements

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class LieIrrep(Irrep):
    """An irrep of a compact Lie group, by unitary matrices."""

    _group: LieGroup = field(repr=False)
    _index: int = field(repr=False)

    def matrices(self, elements: common.ArrayLike | None = None) -> Complex[torch.Tensor, "... dim dim"]:
        """ρ(g), differentiably, at the given elements or on the grid. It has their device and precision."""
        import torch

        given = None if elements is None else as_tensor(elements, "elements")
        batch = self._group.grid_shape if given is None else given.shape[:-2]
        check_entries(math.prod(batch) * self.dim**2, f"The matrices of {self.label}")
        given = self._group.grid() if given is None else given
        parts = self._group._matrices(self._index, self._group._read(given).reshape(-1, *given.shape[-2:]))
        dtype = to_working_dtype(given).dtype.to_complex()
        result = torch.empty(0, self.dim, self.dim, dtype=dtype, device=given.device)
        return torch.cat([result, *parts]).to(dtype).reshape(*batch, self.dim, self.dim)

    def character(self, elements: common.ArrayLike | None = None) -> Complex[torch.Tensor, "..."]:
        """The trace of `matrices(elements)`."""
        return self.matrices(elements).diagonal(dim1=-2, dim2=-1).sum(-1)


class LieGroup(SampledGroup):
    """A compact Lie group with its irreps up to `max_degree`, and a grid on which they are orthogonal.

    Elements are matrices, so `a @ b` is the product and `a.mH` the inverse. Sums over the group are integrals
    against the Haar measure, whose mass is 1.

    Attributes:
        max_degree: The highest degree in the band.
    """

    order = math.inf
    _symbol: str = ""
    _size: int
    _has_reflections = False
    _shape: tuple[int, ...]

    def __init__(self, max_degree: int, limit: int) -> None:
        self.max_degree = check_degree(max_degree, limit, self._symbol)
        self.name = f"{self._symbol} up to degree {self.max_degree}"

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return self._shape

    @cached_property
    def irreps(self) -> tuple[LieIrrep, ...]:
        kinds = [(family.dim, kind) for family in self._families for kind in family.indicators.tolist()]
        pairs = enumerate(zip(self._labels(), kinds, strict=True))
        return tuple(LieIrrep(label, *kind, self, index) for index, (label, kind) in pairs)

    @property
    def identity(self) -> Inexact[torch.Tensor, "size size"]:
        """The identity matrix, in double precision."""
        import torch

        return torch.eye(self._size, dtype=self._dtype, device="cpu")

    @abstractmethod
    def grid(self) -> Inexact[torch.Tensor, "*grid_shape size size"]:
        """The elements at which a signal is sampled, in double precision."""

    def weights(self) -> Float[torch.Tensor, "*grid_shape"]:
        """The quadrature weights of the grid, which sum to 1.

        `(x * y * weights).sum()` is the integral of x·y for signals within the band.
        """
        import torch

        return torch.from_numpy(np.broadcast_to(self._weights.array, self.grid_shape).copy())

    def sample(
        self, count: int, seed: int | torch.Generator | None = None
    ) -> Inexact[torch.Tensor, "count size size"]:
        """Draws elements from the Haar measure, in double precision.

        Args:
            count: How many.
            seed: A number or a generator. Without one they come from torch's global stream.
        """
        import torch

        count = whole_number(count, "count", minimum=0)
        check_entries(count * self._size**2, "The elements")
        if not isinstance(seed, torch.Generator | None):
            seed = torch.Generator().manual_seed(whole_number(seed, "seed", minimum=0))
        device = "cpu" if seed is None else seed.device
        return self._from_uniform(*torch.rand(4, count, generator=seed, dtype=torch.float64, device=device))

    def from_angles(self, *angles: common.ArrayLike) -> Inexact[torch.Tensor, "... size size"]:
        """The rotation by one angle in the plane, or Z(α) Y(β) Z(γ) in space.

        Args:
            *angles: θ, or α, β and γ, in radians. They broadcast.
        """
        return self._from_angles(*read_angles(angles, self._angle_count, self._symbol))

    def as_elements(self, matrices: common.ArrayLike) -> Inexact[torch.Tensor, "... size size"]:
        """The matrices as a tensor of single precision or more, refused unless each belongs to the group.

        Args:
            matrices: (..., size, size), each within 1e-5 of an element.
        """
        given = to_working_dtype(as_tensor(matrices, "matrices"))
        self._read(given)
        return given

    @property
    def _dtype(self) -> torch.dtype:
        import torch

        return torch.float64

    @property
    def _angle_count(self) -> int:
        return 3

    @property
    @abstractmethod
    def _weights(self) -> Constant: ...

    @abstractmethod
    def _labels(self) -> list[str]: ...

    @abstractmethod
    def _matrices(self, irrep: int, elements: torch.Tensor) -> list[Inexact[torch.Tensor, "some dim dim"]]:
        """At a flat batch of checked elements, in consecutive parts."""

    @abstractmethod
    def _from_angles(self, *angles: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _from_uniform(
        self, first: torch.Tensor, second: torch.Tensor, third: torch.Tensor, coin: torch.Tensor
    ) -> torch.Tensor:
        """Takes the uniform measure on [0, 1)⁴ to the Haar measure."""

    def _read(self, elements: common.ArrayLike) -> Inexact[torch.Tensor, "... size size"]:
        return read_elements(elements, self._symbol, self._size, self._dtype, self._has_reflections)
