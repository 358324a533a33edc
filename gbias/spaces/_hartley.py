"""A real stand-in for the FFT X of a real field, where the point group holds an inversion z.

Re X + π(z) Im X is (1 - iπ(z))/2 · (X(χ) + iπ(z) X(-χ)). Since z is central, that changes each block by one
unitary matrix on the left and one on the right, and so keeps its singular values.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import Constant
from gbias.fourier import Transform
from gbias.groups import Semidirect
from gbias.spaces._fields import Field


def find_inversion(group: Semidirect) -> int | None:
    """A central element of order 1 or 2 that takes every translation to its opposite."""
    acting, moduli = group.acting, np.array(group.normal.moduli)
    others = np.array(acting.generators, dtype=np.int64)
    z = np.flatnonzero(((group._action + np.eye(len(moduli))) % moduli[:, None] == 0).all(axis=(1, 2)))
    is_central = (acting._multiply(z[:, None], others) == acting._multiply(others, z[:, None])).all(axis=1)
    return next(iter(z[is_central & (acting._invert(z) == z)].tolist()), None)


class Hartley:
    def __init__(self, fft: Transform, fibre: Sequence[Field], inversion: int) -> None:
        self._fft = fft
        self._moved = [
            (Constant(field.channels), Constant(matrix))
            for field in fibre
            if not np.array_equal(matrix := field.matrices[inversion], np.eye(field.channels.shape[1]))
        ]
        (kept,), opposites = fft.half_members(), fft.conjugates()
        # Where the result has each frequency: among those of a real FFT, or else among their opposites.
        self.places = np.empty_like(opposites)
        self.places[opposites[kept]] = len(kept) + np.arange(len(kept))
        self.places[kept] = np.arange(len(kept))

    def __call__(self, x: Float[Tensor, "batch channels fibre cells"]) -> Tensor:
        waves = self._fft.forward_half(x)[0][..., 0, 0]
        real, imaginary = waves.real, waves.imag.clone()
        for channels, matrix in self._moved:
            imaginary[:, :, channels.like(x)] = matrix.like(x) @ imaginary[:, :, channels.like(x)]
        return torch.cat([real + imaginary, real - imaginary], dim=-1)
