"""Irreps gathered into the rows and columns that a reader thinks in: conjugate pairs, degrees and rings."""

import re
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from gbias.groups import Group
from gbias.spaces import Action, frequency_plane

_HIGHEST_SHOWN = 6
_DEGREE = re.compile(r"(?:[ljk]=-?|E|irrep_(?:\d,)?)?(\d+(?:/2)?)[eo*]?")


@dataclass(frozen=True)
class Gathering:
    """`places` has each irrep's place among the `labels`."""

    labels: list[str]
    places: Int[np.ndarray, " irreps"]

    def total(self, energy: Float[Tensor, "batch irreps"]) -> Float[Tensor, "batch labels"]:
        places = torch.from_numpy(self.places).to(energy.device)
        return energy.new_zeros(len(energy), len(self.labels)).index_add(1, places, energy)


def with_conjugates(group: Group, noise: Float[Tensor, "draws irreps"]) -> Gathering:
    """Real noise has the same energy in two irreps only if they are conjugate. A saved run has no matrices."""
    irreps, energy = group.irreps, noise[:8].cpu().numpy()
    order = [
        index for index in np.argsort(energy[0]).tolist() if not irreps[index].indicator and energy[0, index]
    ]
    firsts = np.arange(len(irreps))
    for a, b in np.sort([order[:-1], order[1:]], axis=0).T[
        np.isclose(energy[:, order[:-1]], energy[:, order[1:]], 1e-9, 0).all(0)
    ]:
        firsts[b] = a
    distinct, places = np.unique(firsts, return_inverse=True)
    labels = [irreps[index].label for index in distinct]
    for index in np.flatnonzero(firsts != np.arange(len(irreps))):
        labels[places[index]] = _pair(labels[places[index]], irreps[index].label)
    return Gathering(labels, places)


def _pair(one: str, other: str) -> str:
    is_signed = all(re.fullmatch(r"k=(-?\d+|\([-\d,]+\))", label) for label in (one, other))
    return f"k=+-{max(one, other)[2:]}" if is_signed else f"{one}, {other}"


def by_degree(group: Group) -> Gathering | None:
    """Of a Lie group."""
    found = (
        [_DEGREE.fullmatch(re.sub(r"^A\d$", "0", irrep.label)) for irrep in group.irreps]
        if np.isinf(group.order)
        else [None]
    )
    if not all(found):
        return None
    degrees = [min(Fraction(match[1]), Fraction(_HIGHEST_SHOWN + 1)) for match in found if match]
    distinct, letter = (
        sorted(set(degrees)),
        "k" if "O(2)" in group.name else "j" if "SU(2)" in group.name else "l",
    )
    labels = [
        f"{letter}={each}" if each <= _HIGHEST_SHOWN else f"{letter}>{_HIGHEST_SHOWN}" for each in distinct
    ]
    return Gathering(labels, np.array(list(map(distinct.index, degrees))))


def in_rings(action: Action) -> Gathering | None:
    """An image's frequencies in cycles across it, an octave a ring."""
    if (plane := frequency_plane(action)) is None:
        return None
    radii = np.hypot(*np.ix_(*(np.fft.fftfreq(n, 1 / n) for n in plane.orbit_of_frequency.shape))).round()
    of_orbit = np.zeros(plane.orbit_of_frequency.max() + 1, dtype=np.int64)
    of_orbit[plane.orbit_of_frequency] = np.ceil(np.log2(2 * radii.clip(min=0.5)))
    bounds = [
        (2**ring // 4 + (ring > 0), min(2**ring // 2, int(radii.max()))) for ring in range(of_orbit.max() + 1)
    ]
    return Gathering(
        [f"{low} to {high}" if low < high else str(low) for low, high in bounds], of_orbit[plane.orbit_of_irrep]
    )
