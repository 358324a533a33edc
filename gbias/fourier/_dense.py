"""The transform as one matrix product, for groups with no structure to exploit."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Complex
from torch import Tensor

from gbias.common import Constant
from gbias.fourier._base import Stack, Transform, plan
from gbias.groups import FiniteGroup


@plan.register(FiniteGroup)
class Dense(Transform):
    group: FiniteGroup

    def __init__(self, group: FiniteGroup) -> None:
        super().__init__(group)
        self._matrix = Constant(irrep_entries(group))

    def forward(self, x: Tensor) -> list[Stack]:
        matrix = self._matrix.like(x)
        entries = x.to(matrix.dtype) @ matrix.mT
        families = self.group._families
        parts = entries.to(entries.dtype.to_complex()).split([len(f) * f.dim**2 for f in families], dim=-1)
        return [part.unflatten(-1, (len(f), f.dim, f.dim)) for part, f in zip(parts, families, strict=True)]

    def inverse(self, stacks: Sequence[Stack]) -> Tensor:
        """f(u) = Σ d_ρ tr(f̂(ρ) ρ(u)†) / |G|."""
        weighted = torch.cat([stack.flatten(-3) * (stack.shape[-1] / self.group.order) for stack in stacks], -1)
        return (weighted.conj() @ self._matrix.like(weighted)).conj().resolve_conj()


def irrep_entries(group: FiniteGroup, column_major: bool = False) -> Complex[np.ndarray, "order order"]:
    """One row for each entry of each irrep, one column for each element."""
    axes = (0, 3, 2, 1) if column_major else (0, 2, 3, 1)
    stacks = map(group._family_matrices, range(len(group._families)))
    return np.concatenate([stack.transpose(axes).reshape(-1, group.order) for stack in stacks])
