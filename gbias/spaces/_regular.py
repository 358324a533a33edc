"""Signals on a group, under left translation. The blocks are its Fourier blocks, up to unitary factors."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from gbias.common import one_of
from gbias.fourier import transform_of
from gbias.groups import FiniteGroup, GroupLike, SampledGroup, Semidirect, as_group, factor_axes
from gbias.spaces._base import Action, BandLimited, read_shape
from gbias.spaces._blocks import Blocks, channels_to_columns
from gbias.spaces._fields import Field
from gbias.spaces._movers import Element
from gbias.spaces._periodic import Periodic, find_inversion
from gbias.spaces._relaid import Relaid

_LARGEST_FIBRE = 48


class Regular(Action):
    group: SampledGroup
    _has_shortcut = True
    _is_planar_name = False

    def __init__(self, group: SampledGroup) -> None:
        self.group = group
        self.name = f"signals on {group.name}"
        self.shape = group.grid_shape
        self._transform = transform_of(group)

    def bind(self, shape: Sequence[int]) -> Action:
        axes = factor_axes(self.group, read_shape(shape)[1:])
        if axes and axes not in self._cache:
            self._cache[axes] = Relaid(self, np.arange(self.shape[0]), axes, self.name)
        return self._cache[axes] if axes else super().bind(shape)

    def _ambiguity(self, shape: tuple[int, ...]) -> str | None:
        if not self._is_planar_name or len(shape) < 3 or not shape[-1] == shape[-2] > 1:
            return None
        # Only these keep the pixel grid.
        kind = "image" if self.group.name in ("C2", "C4", "D1", "D2", "D4") else "disc"
        return (
            f"On the shape {shape}, the name {self.group.name!r} may mean square images, or signals on that "
            f'group along the last axis. Pass spaces.{kind}("{self.group.name}") for images, and '
            f'spaces.regular("{self.group.name}") for signals.'
        )

    def _split(self, x: Tensor) -> list[Blocks]:
        if x.is_complex():
            return [
                Blocks(channels_to_columns(stack), start + np.arange(stack.shape[-3]), 1.0)
                for stack, start in zip(self._transform.forward(x), self.group._starts, strict=False)
            ]
        if self._as_field:
            return self._as_field._split(x)
        return [
            Blocks(channels_to_columns(stack), irreps, 1.0, twins)
            for stack, (irreps, twins) in zip(self._transform.forward_half(x), self._half, strict=True)
        ]

    def _act(self, element: Element, x: Tensor) -> Tensor:
        """(g·x)(u) = x(g⁻¹u)."""
        if self._is_band_limited:
            return super()._act(element, x)
        group = self._mover.finite
        sources = group._multiply(group._invert(np.array(element)), np.arange(group.order))
        return x[..., torch.from_numpy(sources.astype(np.int64)).to(x.device)]

    @cached_property
    def _as_field(self) -> Periodic | None:
        """A signal on A ⋊ H is a field on A with H's regular fibre. With an inversion its blocks are real."""
        group = self.group
        if not isinstance(group, Semidirect) or group.acting.order > _LARGEST_FIBRE:
            return None
        if find_inversion(group) is None:
            return None
        elements = np.arange(group.acting.order)
        matrices = group.acting._multiply(elements[:, None, None], elements) == elements[:, None]
        return Periodic(group, [Field(matrices.astype(float), elements[None])], self.shape, self.name)

    @cached_property
    def _half(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each family, the irreps that a real signal's transform keeps, and their conjugates."""
        members = self._transform.half_members()
        kept = [start + part for start, part in zip(self.group._starts, members, strict=False)]
        everything = np.concatenate(kept)
        twins = np.full(self.group._starts[-1], -1)
        if len(everything) < len(twins):
            conjugates = self._transform.conjugates()
            twins = np.where(np.isin(conjugates, everything), twins, conjugates)
        return [(irreps, twins[irreps]) for irreps in kept]


class RegularInBand(Regular, BandLimited):
    def __init__(self, group: SampledGroup) -> None:
        super().__init__(group)
        self._weights = group._weights

    def _in_band(self, x: Tensor) -> Tensor:
        stacks = self._transform.forward(x)
        if x.is_complex():
            return self._transform.inverse(stacks)
        # The real part halves an irrep whose conjugate is not in the band.
        gains = np.where(self._transform.conjugates() < 0, 2.0, 1.0)
        parts = (torch.from_numpy(part).to(x) for part in np.split(gains, self.group._starts[1:-1]))
        return self._transform.real_inverse(
            [s * part[:, None, None] for s, part in zip(stacks, parts, strict=True)]
        )


class RightRegular(RegularInBand):
    """x̂(ρ) becomes x̂(ρ) ρ(g)†, so its adjoint turns as all blocks do. That of conj x is linear in x."""

    _has_shortcut = False

    def __init__(self, group: SampledGroup) -> None:
        super().__init__(group)
        self.name += ", translated from the right"

    def _split(self, x: Tensor) -> list[Blocks]:
        return [
            Blocks(channels_to_columns(stack.mH.resolve_conj()), start + np.arange(stack.shape[-3]), 1.0)
            for stack, start in zip(self._transform.forward(x.conj()), self.group._starts, strict=False)
        ]

    def _in_band(self, x: Tensor) -> Tensor:
        return super()._in_band(x.conj()).conj()


def regular(group: GroupLike, side: str = "left") -> Action:
    """Signals on a group. A group that is passed as a space stands for this, with the left side.

    Args:
        group: A group or its name.
        side: "left" for (g·x)(u) = x(g⁻¹u), or "right" for x(ug).

    Returns:
        The action on (batch, ..., *grid_shape).

    Examples:
        >>> from gbias import spaces
        >>> spaces.regular("D4", side="right")
        signals on D4, translated from the right
    """
    group, side = as_group(group), one_of(side, ("left", "right"), "side")
    if (key := f"{side} regular") not in group._cache:
        left = Regular if isinstance(group, FiniteGroup) else RegularInBand
        group._cache[key] = (left if side == "left" else RightRegular)(group)
    return group._cache[key]


@lru_cache(maxsize=16)
def by_planar_name(group: SampledGroup) -> Action:
    """Signals on a group that was given by a name such as "D4", which also names a group of images."""
    action = Regular(group)
    action._is_planar_name = True
    return action
