"""Fields on a periodic grid, under translations ⋊ a point group H.

With X the FFT of x and χ the first frequency of an orbit, the values π(r⁻¹) X(r·χ) transform under χ's
stabiliser K as the fibre does. Splitting them under K, and stacking the cosets r as rows, gives the blocks.

H turns about cell 0 here. Turning about the centre differs by a translation, so the group is the same.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from gbias.common import Selection
from gbias.fourier import transform_of
from gbias.groups import FiniteGroup, OrbitType, Semidirect
from gbias.spaces._base import Action, Blocks
from gbias.spaces._fields import Field, Splitter, split_field
from gbias.spaces._hartley import Hartley, find_inversion


class Periodic(Action):
    group: Semidirect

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
        x = x.reshape(*x.shape[:2], self._size, -1)
        if self._hartley and not x.is_complex():
            waves, selections = self._hartley(x), self._in_hartley
        else:
            waves, selections = self._fft.forward(x)[0][..., 0, 0], self._in_fft
        split = []
        for frequencies, (splitter, irreps) in zip(selections, self._orbits, strict=True):
            on_orbits = frequencies(waves).movedim(2, -1)
            for part, part_irreps in zip(splitter(on_orbits), irreps, strict=True):
                # (batch, channel, orbit, coset, τ, row, copy) to (batch, orbit τ, coset row, channel copy)
                blocks = part.permute(0, 2, 4, 3, 5, 1, 6).flatten(5).flatten(3, 4).flatten(1, 2)
                # The unnormalised FFT has already supplied the translations' share of √(|G| / d).
                split.append(Blocks(blocks, part_irreps, math.sqrt(self.group.acting.order / blocks.shape[2])))
        return split


def _splitter(orbits: OrbitType, little: FiniteGroup, fibre: Sequence[Field]) -> Splitter:
    fields = []
    for field in fibre:
        split = split_field(little, field.restricted(orbits.stabiliser))
        fields.append(replace(split, basis=split.basis @ field.matrices[orbits.cosets].swapaxes(1, 2)))
    return Splitter(fields, little._dims)


def _induced_irreps(orbits: int, little: FiniteGroup, taus: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The whole group's index for each pair of an orbit and one of `taus`, which share a dimension."""
    families = np.searchsorted(little._starts, taus, side="right") - 1
    members = np.diff(little._starts)[families]
    return (starts[families] + np.arange(orbits)[:, None] * members + taus - little._starts[families]).ravel()
