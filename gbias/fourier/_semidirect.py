"""The transform on A ⋊ H: an FFT over A, then the little group's transform on each frequency orbit.

With F(h, χ) = Σ f(a·h) χ(a), the block of f̂ at the cosets (r, s) is Σ_k F(r k s⁻¹, r·χ) τ(k).
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from gbias.common import Selection
from gbias.fourier._base import Stack, Transform, merge_pairs, plan, split_pairs, transform_of
from gbias.groups import OrbitType, Semidirect


@plan.register(Semidirect)
class FrequencyOrbits(Transform):
    group: Semidirect

    def __init__(self, group: Semidirect) -> None:
        super().__init__(group)
        self._shape = (group.acting.order, group.normal.order)
        self._fft = transform_of(group.normal)
        self._littles = [transform_of(little) for little in group._little_groups]
        positions = [self._positions(orbits) for orbits in group._orbit_types]
        self._gathers = [Selection(part) for part in positions]
        self._scatter = Selection(np.argsort(np.concatenate([part.ravel() for part in positions])))

    def _positions(self, orbits: OrbitType) -> Int[np.ndarray, "orbits r s k"]:
        acting, cosets = self.group.acting, orbits.cosets
        rk = acting._multiply(cosets[:, None, None], orbits.stabiliser)
        h = acting._multiply(rk, acting._invert(cosets)[:, None])
        return h * self.group.normal.order + orbits.points[:, :, None, None]

    def forward(self, x: Tensor) -> list[Stack]:
        (waves,) = self._fft.forward(x.unflatten(-1, self._shape))
        waves = waves.flatten(-4)
        return [
            merge_pairs(torch.einsum("...orstij->...otrisj", stack))
            for gather, little in zip(self._gathers, self._littles, strict=True)
            for stack in little.forward(gather(waves))
        ]

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        remaining = iter(stacks)
        parts = []
        for little in self._littles:
            blocks = [split_pairs(next(remaining), taus) for taus in little.group._families]
            parts.append(little.inverse([torch.einsum("...otrisj->...orstij", b) for b in blocks]).flatten(-4))
        waves = self._scatter(torch.cat(parts, dim=-1)).unflatten(-1, self._shape)
        return self._fft.inverse([waves[..., None, None]]).flatten(-2)
