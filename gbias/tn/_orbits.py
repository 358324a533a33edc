"""The responses ⟨x, g·t⟩ for every g, from the base templates t alone. One class for each way to get them."""

import math
from abc import ABC, abstractmethod

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import Constant
from gbias.fourier import cross_correlate
from gbias.groups import check_entries
from gbias.spaces import GridMover, Mover, Regular, SetMover, Stack, split
from gbias.tn._permutation import SMALLER, permutation_table, permutes

Patches = Float[Tensor, "batch channels *patch"]
Templates = Float[Tensor, "templates channels *patch"]
Responses = Float[Tensor, "batch elements templates"]

_LARGEST_GATHER = 256  # Elements. Beyond this an FFT is used where there is one.


class Orbit(ABC):
    """`size` elements, which have the quadrature's `weights` or else count alike."""

    size: int
    weights: Constant | None = None

    @abstractmethod
    def responses(self, x: Patches, templates: Templates) -> Responses: ...

    def mean(self, x: Patches, templates: Templates) -> Float[Tensor, "batch templates"]:
        return self.average(self.responses(x, templates))

    def average(self, values: Responses) -> Float[Tensor, "batch templates"]:
        return values.mean(1) if self.weights is None else (values * self.weights.like(values)[:, None]).sum(1)


class Expanded(Orbit):
    """Writes the orbit out, in coordinates in which the space's inner product is the dot product."""

    @abstractmethod
    def _expand(self, templates: Templates) -> Float[Tensor, "elements templates coordinates"]: ...

    def _coordinates(self, x: Patches) -> Float[Tensor, "batch coordinates"]:
        return x.flatten(1)

    def responses(self, x: Patches, templates: Templates) -> Responses:
        orbit = self._expand(templates)
        return (self._coordinates(x) @ orbit.flatten(0, 1).T).unflatten(1, orbit.shape[:2])

    def mean(self, x: Patches, templates: Templates) -> Tensor:
        orbit = self._expand(templates)
        return self._coordinates(x) @ self.average(orbit.flatten(1)[None]).view(orbit.shape[1:]).T


class Gathered(Expanded):
    def __init__(self, mover: Mover) -> None:
        self.size, self._sources = int(mover.order), Constant(permutation_table(mover))

    def _expand(self, templates: Templates) -> Tensor:
        sources = self._sources.like(templates)
        # Whole rows are gathered, which is several times faster than single entries, above all backwards.
        rows = templates.reshape(-1, sources.shape[1]).T.index_select(0, sources.flatten())
        return rows.unflatten(0, sources.shape).mT.reshape(self.size, len(templates), -1)


class InBlocks(Expanded):
    """Any action: ⟨x, g·t⟩ = Σ d_ρ Re ⟨B_ρ(x), ρ(g) B_ρ(t)⟩ / |G|."""

    def __init__(self, mover: Mover, power: int, entries: int) -> None:
        self._action = mover.action
        fine = None if mover.lie is None else mover.lie.quadrature(power)
        self.size = int(mover.order) if fine is None else math.prod(fine.grid_shape)
        check_entries(self.size * entries, "The templates' orbits", SMALLER)
        stacks = self._split(torch.zeros(1, *mover.action.shape, dtype=torch.float64, device="cpu"))
        squares = sum(len(stack.irreps) * stack.matrices.shape[-2] ** 2 for stack in stacks)
        check_entries(self.size * squares, "The irreps' matrices on the orbits", SMALLER)
        elements = torch.arange(self.size, device="cpu") if fine is None else fine.grid().flatten(0, -3)
        self.weights = None if fine is None else Constant(fine.weights().flatten().numpy())
        matrices = [mover.matrices(stack.irreps, elements) for stack in stacks]
        self._matrices = [
            Constant((part if stack.matrices.is_complex() else part.real).numpy()[:, None])
            for part, stack in zip(matrices, stacks, strict=True)
        ]

    def _expand(self, templates: Templates) -> Tensor:
        pairs = zip(self._matrices, self._split(templates), strict=True)
        scaled = [
            matrices.like(templates)
            @ (stack.matrices * (stack.weights / self._action.group._mass)[:, None, None])
            for matrices, stack in pairs
        ]
        return torch.cat([_real(part).flatten(2) for part in scaled], dim=2)

    def _coordinates(self, x: Patches) -> Tensor:
        return torch.cat([_real(stack.matrices).flatten(1) for stack in self._split(x)], dim=1)

    def _split(self, x: Tensor) -> list[Stack]:
        return split(x, self._action, in_full=not self._action._is_band_limited)


class Translated(Orbit):
    """A circular cross-correlation by FFT, with each turn and mirror of the templates."""

    def __init__(self, mover: GridMover) -> None:
        self.size, self._mover = int(mover.order), mover

    def responses(self, x: Patches, templates: Templates) -> Responses:
        grid, turns = self._mover.grid, range(len(self._mover.symmetries))
        axes = tuple(range(-len(grid), 0))
        turned = torch.stack([self._mover.turn(turn, templates) for turn in turns])
        waves = torch.fft.rfftn(x.reshape(len(x), -1, *grid), dim=axes)
        filters = torch.fft.rfftn(turned.reshape(*turned.shape[:2], -1, *grid), dim=axes)
        products = torch.einsum("bc...,htc...->bth...", waves, filters.conj())
        return torch.fft.irfftn(products, s=grid, dim=axes).flatten(2).mT


class Correlated(Orbit):
    """Signals on a finite group, by its Fourier transform."""

    def __init__(self, mover: Mover) -> None:
        self.size, self._group = int(mover.order), mover.finite

    def responses(self, x: Patches, templates: Templates) -> Responses:
        signals, filters = (part.reshape(len(part), -1, self.size).unbind(1) for part in (x, templates))
        parts = (cross_correlate(a[:, None], b, self._group) for a, b in zip(signals, filters, strict=True))
        return sum(parts, next(parts)).mT


def orbit_of(mover: Mover, power: int, shape: tuple[int, ...]) -> Orbit:
    """For templates of this shape. A Lie group's quadrature is exact for the responses to this power."""
    if isinstance(mover, SetMover):
        raise ValueError(
            "A node pools over each element, and spaces.sets lists none. Use spaces.from_matrices."
        )
    if mover.lie is None:
        check_entries(int(mover.order) * shape[0], "The responses to one patch", SMALLER)
    is_gathered = permutes(mover)
    if isinstance(mover, GridMover) and mover.shifts > 1 and (mover.order > _LARGEST_GATHER or not is_gathered):
        return Translated(mover)
    if (
        isinstance(mover.action, Regular)
        and not mover.action._is_band_limited
        and mover.order > _LARGEST_GATHER
    ):
        return Correlated(mover)
    if not is_gathered:
        return InBlocks(mover, power, math.prod(shape))
    check_entries(int(mover.order) * math.prod(shape), "The templates' orbits", SMALLER)
    return Gathered(mover)


def _real(blocks: Tensor) -> Tensor:
    return torch.view_as_real(blocks.resolve_conj()) if blocks.is_complex() else blocks
