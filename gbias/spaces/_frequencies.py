"""Where an image's irreps lie on the plane of spatial frequencies."""

from dataclasses import dataclass
from functools import singledispatch

import numpy as np
from jaxtyping import Float, Int

from gbias.spaces._base import Action
from gbias.spaces._periodic import Periodic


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
