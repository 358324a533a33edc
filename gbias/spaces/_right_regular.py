"""Signals on SO(3) under right translation, (g·x)(u) = x(ug), which is how e3nn's `SO3Grid` turns."""

import numpy as np
from torch import Tensor

from gbias.groups import SampledGroup
from gbias.spaces._base import Blocks, channels_to_columns
from gbias.spaces._regular import RegularInBand


class RightRegular(RegularInBand):
    """The matrices are real, so x̂(ρ) becomes x̂(ρ) ρ(g)ᵀ, and the transposed blocks turn as all others do."""

    def __init__(self, group: SampledGroup) -> None:
        super().__init__(group)
        self.name += ", translated from the right"

    def _split(self, x: Tensor) -> list[Blocks]:
        return [
            Blocks(channels_to_columns(stack.mT), start + np.arange(stack.shape[-3]), 1.0)
            for stack, start in zip(self._transform.forward(x), self.group._starts, strict=False)
        ]
