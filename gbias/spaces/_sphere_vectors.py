"""Vector fields on the sphere. Each degree has three columns: radial, curl-free and divergence-free."""

import math

import torch
from jaxtyping import Inexact
from torch import Tensor

from gbias._tensors import Constant
from gbias.fourier._harmonics import Harmonics
from gbias.spaces._band_limited import BandLimited
from gbias.spaces._base import Blocks
from gbias.spaces._sphere import Sphere, degree_blocks


class SphereVectors(BandLimited):
    """(R·v)(p) = R v(R⁻¹p), with the components x, y and z before the grid's axes."""

    def __init__(self, sphere: Sphere) -> None:
        self._sphere, self.group, self._weights = sphere, sphere.group, sphere._weights
        self.shape = (3, *sphere.shape)
        self.name = f"{self.group.name} on vectors over {sphere._grid_name}"
        self._frames = Constant(sphere._frames().permute(2, 3, 0, 1).numpy())
        self._slopes = [Harmonics(sphere.max_degree, sphere._rings, self.shape[-1], n) for n in (1, -1)]

    def _split(self, x: Tensor) -> list[Blocks]:
        constant, *others = self._sphere._by_degree(self._columns(x))
        return degree_blocks((constant[..., :1], *others))  # No tangent field has degree 0.

    def _columns(self, x: Inexact[Tensor, "... 3 rings steps"]) -> Inexact[Tensor, "... coefficients 3"]:
        local = (self._frames.like(x) * x.unsqueeze(-3)).sum(-4)
        down, across = (slope.forward(local[..., :2, :, :] / math.sqrt(2)) for slope in self._slopes)
        radial = self._sphere._harmonics.forward(local[..., 2, :, :])
        return torch.cat([radial.unsqueeze(-2), down + _quarter_turn(across)], dim=-2).mT

    def _in_band(self, x: Tensor) -> Tensor:
        radial, tangent = self._columns(x).mT.split([1, 2], dim=-2)
        tangent = self._slopes[0].inverse(tangent) - self._slopes[1].inverse(_quarter_turn(tangent))
        local = torch.cat([tangent / math.sqrt(2), self._sphere._harmonics.inverse(radial)], dim=-3)
        return (self._frames.like(x) * local.unsqueeze(-4)).sum(-3)


def _quarter_turn(pairs: Inexact[Tensor, "... 2 coefficients"]) -> Tensor:
    return torch.stack([pairs[..., 1, :], -pairs[..., 0, :]], dim=-2)
