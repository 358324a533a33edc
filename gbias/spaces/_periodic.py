"""Fields on a periodic grid, under translations ⋊ a point group H.

With X the FFT of x and χ the first frequency of an orbit, the values π(r⁻¹) X(r·χ) transform under χ's
stabiliser K as the fibre does. Splitting them under K, and stacking the cosets r as rows, gives the blocks.

H turns about cell 0 here. Turning about the centre differs by a translation, so the group is the same.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from gbias.common import Constant, Selection
from gbias.fourier import Transform, transform_of
from gbias.groups import FiniteGroup, OrbitType, Semidirect
from gbias.spaces._base import Action
from gbias.spaces._blocks import Blocks, channels_to_columns
from gbias.spaces._fields import Field, Splitter, split_field


def find_inversion(group: Semidirect) -> int | None:
    """A central element of order 1 or 2 that takes every translation to its opposite."""
    acting, moduli = group.acting, np.array(group.normal.moduli)
    others = np.array(acting.generators, dtype=np.int64)
    z = np.flatnonzero(((group._action + np.eye(len(moduli))) % moduli[:, None] == 0).all(axis=(1, 2)))
    is_central = (acting._multiply(z[:, None], others) == acting._multiply(others, z[:, None])).all(axis=1)
    return next(iter(z[is_central & (acting._invert(z) == z)].tolist()), None)


class Hartley:
    """A real stand-in for the FFT X of a real field, where the point group holds an inversion z.

    Re X + π(z) Im X is (1 - iπ(z))/2 · (X(χ) + iπ(z) X(-χ)). Since z is central, that changes each block by one
    unitary matrix on the left and one on the right, and so keeps its singular values.
    """

    def __init__(self, fft: Transform, fibre: Sequence[Field], inversion: int) -> None:
        self._fft = fft
        self._moved = [
            (Constant(field.channels), Constant(matrix))
            for field in fibre
            if not np.array_equal(matrix := field.matrices[inversion], np.eye(field.channels.shape[1]))
        ]
        (kept,), opposites = fft.half_members(), fft.conjugates()
        # The number of each frequency: among those of a real FFT, or else among their opposites.
        self.places = np.empty_like(opposites)
        self.places[opposites[kept]] = len(kept) + np.arange(len(kept))
        self.places[kept] = np.arange(len(kept))

    def __call__(self, x: Float[Tensor, "batch channels fibre cells"]) -> Tensor:
        """The parts stay interleaved throughout, since torch vectorises no step on one of them alone."""
        waves = self._fft.forward_half(x)[0][..., 0, 0]
        parts = torch.view_as_real(waves).flatten(-2)
        is_imaginary = (torch.arange(parts.shape[-1], device=x.device) % 2).to(parts)
        for channels, matrix in self._moved:
            is_all = np.array_equal(channels.array.ravel(), np.arange(x.shape[2]))
            fields = (parts if is_all else parts[:, :, channels.like(x)]).reshape(
                -1, len(matrix.array), len(is_imaginary)
            )
            moved = fields.lerp(matrix.like(x).expand(len(fields), -1, -1).bmm(fields), is_imaginary)
            if is_all:
                parts = moved.view_as(parts)
            else:
                parts[:, :, channels.like(x)] = moved.view(*x.shape[:2], *channels.array.shape, -1)
        return torch.view_as_real(torch.view_as_complex(parts.unflatten(-1, (-1, 2))).mul_(1 + 1j)).flatten(-2)

    @staticmethod
    def columns(places: np.ndarray, width: int) -> np.ndarray:
        """Where a result of this width has them: each of the real FFT's frequencies follows its opposite."""
        is_opposite, frequencies = np.divmod(places, width // 2)
        return 2 * frequencies + 1 - is_opposite


class Periodic(Action):
    group: Semidirect
    _has_shortcut = True

    def __init__(self, group: Semidirect, fibre: Sequence[Field], shape: tuple[int, ...], name: str) -> None:
        self.group, self.shape, self.name = group, shape, name
        self._size = sum(field.channels.size for field in fibre)
        self._fft, inversion = transform_of(group.normal), find_inversion(group)
        self._hartley = None if inversion is None else Hartley(self._fft, fibre, inversion)
        points = [orbits.points for orbits in group._orbit_types]
        self._in_fft = list(map(Selection, points))
        self._in_hartley = [Selection(self._hartley.places[part]) for part in points] if self._hartley else []
        self._orbits = []
        first_family = 0
        for orbits, little in zip(group._orbit_types, group._little_groups, strict=True):
            splitter = _splitter(orbits, little, fibre)
            starts = group._starts[first_family:]
            irreps = [_induced_irreps(len(orbits.points), little, taus, starts) for taus in splitter.irreps]
            self._orbits.append((splitter, irreps))
            first_family += len(little._families)

    def _split(self, x: Tensor) -> list[Blocks]:
        x = x.reshape(*x.shape[:2], self._size, self.group.normal.order)
        if self._hartley and not x.is_complex():
            waves, selections = self._hartley(x), self._in_hartley
        else:
            waves, selections = self._fft.forward(x)[0][..., 0, 0], self._in_fft
        split = []
        for frequencies, (splitter, irreps) in zip(selections, self._orbits, strict=True):
            if frequencies not in self._cache:
                columns = frequencies.indices
                columns = columns if waves.is_complex() else Hartley.columns(columns, waves.shape[3])
                self._cache[frequencies] = _gathers(columns, splitter, waves.shape[2:])
            to_orbits, to_blocks = self._cache[frequencies]
            source = waves.flatten(2)
            if to_orbits is not None:
                source = splitter.coordinates(to_orbits(source)).flatten(2)
            for gather, part_irreps in zip(to_blocks, irreps, strict=True):
                blocks = channels_to_columns(gather(source))
                # The unnormalised FFT has already supplied the translations' share of √(|G| / d).
                split.append(Blocks(blocks, part_irreps, math.sqrt(self.group.acting.order / blocks.shape[2])))
        return split


def _gathers(
    columns: Int[np.ndarray, "orbits cosets"], splitter: Splitter, shape: torch.Size
) -> tuple[Selection | None, list[Selection]]:
    """Those before and after the change of basis. Most frequencies of a regular field need only one."""
    places = columns.T[..., None] + shape[1] * np.arange(shape[0])  # (coset, orbit, fibre)
    if splitter.only_reorders():
        before, sources = None, splitter.coordinates(torch.from_numpy(places.astype(float))).real.round().long()
    else:
        before, sources = Selection(places), torch.from_numpy(np.arange(places.size).reshape(places.shape))
    # (coset, orbit, τ, row, copy) to (orbit τ, coset row, copy)
    parts = (part.permute(1, 2, 0, 3, 4).flatten(2, 3).flatten(0, 1) for part in splitter.by_irrep(sources))
    return before, [Selection(part.numpy()) for part in parts]


def _splitter(orbits: OrbitType, little: FiniteGroup, fibre: Sequence[Field]) -> Splitter:
    fields = []
    for field in fibre:
        split = split_field(little, field.restricted(orbits.stabiliser))
        # For the trivial group any basis will do, and round-off in the field's matrices would pick a dense one.
        basis = split.basis if little.order > 1 else np.eye(len(split.rows))[::-1]
        fields.append(replace(split, basis=basis @ field.matrices[orbits.cosets].swapaxes(1, 2)))
    return Splitter(fields, little._dims)


def _induced_irreps(orbits: int, little: FiniteGroup, taus: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The whole group's index for each pair of an orbit and one of `taus`, which share a dimension."""
    families = np.searchsorted(little._starts, taus, side="right") - 1
    members = np.diff(little._starts)[families]
    return (starts[families] + np.arange(orbits)[:, None] * members + taus - little._starts[families]).ravel()


@dataclass(frozen=True)
class FrequencyPlane:
    """The point group moves each frequency through an orbit, and each irrep belongs to one orbit."""

    orbit_of_frequency: Int[np.ndarray, "height width"]
    orbit_of_irrep: Int[np.ndarray, " irreps"]

    def spread(self, energy: Float[np.ndarray, " irreps"]) -> Float[np.ndarray, "height width"]:
        """Each orbit's energy, shared equally among its frequencies, with frequency 0 in the centre."""
        sizes = np.bincount(self.orbit_of_frequency.ravel())
        by_orbit = np.bincount(self.orbit_of_irrep, energy, len(sizes)) / sizes
        return np.fft.fftshift(by_orbit[self.orbit_of_frequency])


@singledispatch
def frequency_plane(action: Action) -> FrequencyPlane | None:
    return None


@frequency_plane.register
def _(action: Periodic) -> FrequencyPlane | None:
    group = action.group
    if len(group.normal.moduli) != 2:
        return None
    firsts = group._move_frequencies(np.arange(group.normal.order)).min(axis=0)
    distinct, orbits = np.unique(firsts, return_inverse=True)
    owners = [
        np.repeat(kind.points[:, 0], len(little._families[family])) for kind, little, family in group._origins
    ]
    return FrequencyPlane(
        orbits.reshape(group.normal.moduli), np.searchsorted(distinct, np.concatenate(owners))
    )
