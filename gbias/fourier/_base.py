"""The interface of a transform, and the choice of one for a group."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import singledispatch

import numpy as np
import torch
from jaxtyping import Complex, Float, Inexact
from torch import Tensor

from gbias.groups import Family, SampledGroup

Stack = Complex[Tensor, "... members dim dim"]


class Transform(ABC):
    """f ↦ f̂(ρ) = Σ f(u) ρ(u) over the grid's axes, with one stack of blocks for each family of irreps.

    On a Lie group the sum is the integral, by quadrature.
    """

    has_real_matrices = False
    """True promises that `forward_half` keeps every irrep, and that a real signal's blocks are real."""

    keeps_real = True
    """Whether the band's part of a real signal is real, as it is if each irrep has its conjugate there."""

    def __init__(self, group: SampledGroup) -> None:
        self.group = group

    @abstractmethod
    def forward(self, x: Inexact[Tensor, "... grid"]) -> list[Stack]: ...

    @abstractmethod
    def inverse(self, stacks: Sequence[Stack]) -> Complex[Tensor, "... grid"]: ...

    def real_inverse(self, stacks: Sequence[Stack]) -> Float[Tensor, "... grid"]:
        return self.inverse(stacks).real

    def forward_half(self, x: Tensor) -> list[Stack]:
        """For a real signal, only `half_members`. The rest are conjugate to these. Real blocks may be real."""
        return self.forward(x)

    def half_members(self) -> list[np.ndarray]:
        return [np.arange(len(family)) for family in self.group._families]

    def conjugates(self) -> np.ndarray:
        """The index of each irrep's complex conjugate, or -1 where the band lacks it."""
        if all(family.indicators.all() for family in self.group._families):
            return np.arange(self.group._starts[-1])
        # On a real signal, conjugate irreps have conjugate traces, and on a random one no others do.
        signal = torch.from_numpy(np.random.default_rng(0).standard_normal(self.group.grid_shape))
        traces = np.concatenate([np.trace(stack.numpy(), axis1=1, axis2=2) for stack in self.forward(signal)])
        conjugates = np.empty(len(traces), dtype=np.int64)
        conjugates[np.argsort(traces.real + traces.imag)] = np.argsort(traces.real - traces.imag)
        return conjugates


@singledispatch
def plan(group: SampledGroup) -> Transform:
    """Each algorithm's file registers the kind of group that it serves."""
    raise NotImplementedError(f"No transform is registered for {type(group).__name__}.")


def transform_of(group: SampledGroup) -> Transform:
    if "transform" not in group._cache:
        group._cache["transform"] = plan(group)
    return group._cache["transform"]


def merge_pairs(pairs: Complex[Tensor, "... m n i k j l"]) -> Stack:
    """Members (m, n), rows (i, k) and columns (j, l), each pair as one axis."""
    return pairs.flatten(-2).flatten(-3, -2).flatten(-4, -3)


def split_pairs(stack: Stack, inner: Family) -> Complex[Tensor, "... m n i k j l"]:
    """Undoes `merge_pairs`, where n, k and l belong to the family `inner`."""
    dims = (stack.shape[-1] // inner.dim, inner.dim)
    return (
        stack.unflatten(-1, dims).unflatten(-3, dims).unflatten(-5, (stack.shape[-3] // len(inner), len(inner)))
    )
