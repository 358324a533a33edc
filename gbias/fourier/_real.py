"""Real signals in Fourier space: Σ d_ρ² real coordinates, the blocks √(d_ρ/|G|) f̂(ρ) with no redundancy.

The map from a signal in the band to its coordinates is orthogonal, so descent on either takes the same steps.
Complex parameters would not do: they describe complex filters too, and round-off grows into those.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import Constant, full_precision, with_exact_products
from gbias.fourier._base import Stack, transform_of
from gbias.fourier._coefficients import Coefficients
from gbias.fourier._packing import RealTransform
from gbias.fourier._section import Section, real_basis
from gbias.groups import SampledGroup, check_same_band

_SAMPLES = 5
_TOLERANCE = 1e-4  # Coefficients that were computed in single precision pass.


class RealFourier(RealTransform):
    """On the group itself an equivariant map is a correlation, so it has the coordinates of its filter."""

    def __init__(self, group: SampledGroup) -> None:
        self.group, self._transform = group, transform_of(group)
        dims, conjugates = group._dims, self._transform.conjugates()
        if not self._transform.keeps_real:
            lonely = group.irreps[int(conjugates.argmin())].label
            raise ValueError(
                f"{group.name} has no real signals, since the band lacks the complex conjugate of {lonely}. "
                "Add that irrep to limited_to."
            )
        indicators = np.concatenate([family.indicators for family in group._families])
        is_kept = np.arange(len(dims)) <= conjugates
        starts = np.cumsum(dims**2) - dims**2
        samples = None if self._transform.has_real_matrices else self._noise_entries()
        sections, positions, irreps = [], [], []
        for dim, indicator in np.unique(np.stack([dims, indicators], axis=1), axis=0).tolist():
            members = is_kept & (dims == dim) & (indicators == indicator)
            positions.append((starts[members, None] + np.arange(dim**2)).ravel())
            basis = None
            if indicator and samples is not None:
                blocks = samples[:, positions[-1]].reshape(_SAMPLES, -1, dim, dim)
                if np.abs(blocks.imag).max() >= 1e-11 * np.abs(blocks).max():
                    basis = Constant(real_basis(blocks, indicator))
            sections.append(Section(dim, indicator, int(members.sum()), (dim, dim), basis))
            irreps.append(np.stack([np.flatnonzero(members), conjugates[members]], axis=1))
        super().__init__(sections, group._mass)
        self.irreps, self.maps = np.concatenate(irreps), self
        self._positions = Constant(np.concatenate(positions))

    def coordinates(self, signal: Float[Tensor, "... grid"]) -> Float[Tensor, "... size"]:
        return self._from_entries(_entries(self._transform.forward(signal)))

    def signal(self, coordinates: Float[Tensor, "... size"]) -> Float[Tensor, "... grid"]:
        return self._transform.real_inverse(self._one_sided(coordinates))

    def coefficients(self, coordinates: Float[Tensor, "... size"]) -> Coefficients:
        if all(section.indicator for section in self.sections):
            return Coefficients(self.group, tuple(self._one_sided(coordinates)), is_real=True)
        # Conjugate irreps need not have conjugate matrices.
        return Coefficients(self.group, tuple(self._transform.forward(self.signal(coordinates))), is_real=True)

    def from_coefficients(
        self, coefficients: Coefficients, remedy: str = "Pass its real and imaginary parts as two channels."
    ) -> Float[Tensor, "... size"]:
        check_same_band(coefficients.group, self.group)
        given = _entries(coefficients._stacks)
        with full_precision(given.device):
            entries = with_exact_products(given.to(given.dtype.to_complex()))
            coordinates = self._from_entries(entries)
            again = _entries(self.coefficients(coordinates.detach())._stacks)
        errors, peaks = ((entries.detach() - other).abs().amax(dim=-1) for other in (again, 0))
        if (errors > _TOLERANCE * peaks).any():
            raise ValueError(f"These are not the coefficients of a real signal on {self.group.name}. {remedy}")
        return coordinates.to(given.dtype.to_real())

    def _from_entries(self, entries: Tensor) -> Tensor:
        kept = entries.index_select(-1, self._positions.like(entries))
        parts = kept.split([section.count * section.dim**2 for section in self.sections], dim=-1)
        numbers = []
        for section, part in zip(self.sections, parts, strict=True):
            blocks = part.unflatten(-1, (section.count, section.dim, section.dim))
            if section.basis is not None:
                blocks = section.basis.like(blocks).mH @ blocks @ section.basis.like(blocks)
            numbers.append(section.pack(blocks))
        coordinates = torch.cat(numbers, dim=-1)
        return coordinates * self.plancherel.like(coordinates)

    def _one_sided(self, coordinates: Tensor) -> list[Stack]:
        """Blocks whose inverse has the signal as its real part. Of two conjugates, one is doubled."""
        parts = []
        for section, blocks in zip(self.sections, self._unpack(coordinates), strict=True):
            blocks = blocks.to(coordinates.dtype.to_complex())
            if section.basis is not None:
                blocks = section.basis.like(blocks) @ blocks @ section.basis.like(blocks).mH
            parts.append((blocks if section.indicator else 2 * blocks).flatten(-3))
        kept = torch.cat(parts, dim=-1)
        entries = kept.new_zeros(coordinates.shape).index_copy(-1, self._positions.like(kept), kept)
        shapes = [(len(family), family.dim, family.dim) for family in self.group._families]
        stacks = entries.split([members * dim**2 for members, dim, _ in shapes], dim=-1)
        return [stack.unflatten(-1, shape) for stack, shape in zip(stacks, shapes, strict=True)]

    def _noise_entries(self) -> np.ndarray:
        noise = np.random.RandomState(0).standard_normal((_SAMPLES, *self.group.grid_shape))
        return _entries(self._transform.forward(torch.from_numpy(noise))).numpy()


def _entries(stacks: Sequence[Stack]) -> Tensor:
    return torch.cat([stack.flatten(-3) for stack in stacks], dim=-1)


def real_fourier(group: SampledGroup) -> RealFourier:
    if "real" not in group._cache:
        group._cache["real"] = RealFourier(group)
    return group._cache["real"]
