"""g·x in any space. A finite group's element is its index, and a Lie group's is its matrix."""

import math
import re
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gbias.common import Constant, to_working_dtype
from gbias.groups import FiniteGroup
from gbias.spaces._base import Action, Space
from gbias.spaces._blocks import Stack, exact, map_blocks
from gbias.spaces._continuous import Continuous
from gbias.spaces._grid import Grid
from gbias.spaces._point_groups import fit, move_cells
from gbias.spaces._regular import Regular

_MOST_TRIALS = 100_000


class Mover(ABC):
    """Acts on the last axes, which have the shape `action.shape`."""

    def __init__(self, action: Action) -> None:
        self.action = action
        self.lie = Continuous(action.group) if math.isinf(action.group.order) else None
        self.finite: Any = getattr(action.group, "_whole", action.group)
        self.order = action.group.order

    @abstractmethod
    def __call__(self, element: Any, x: Tensor) -> Tensor: ...

    def in_band(self, x: Tensor) -> Tensor:
        """The part of x that the group moves."""
        return x

    def draw(self, count: int, generator: torch.Generator | None) -> list[Any]:
        if self.lie is not None:
            return list(self.lie.draw(count, generator))
        return torch.randint(int(self.order), (count,), generator=generator, device="cpu").tolist()

    def generators(self) -> list[int]:
        return list(self.finite.generators)

    def trials(self, most: int) -> list[Any]:
        """Every element if there are no more than `most`, and else the generators and a fixed random choice."""
        if min(self.order, most) > _MOST_TRIALS:
            raise ValueError(f"elements is {most:,}, and the limit is {_MOST_TRIALS:,}. Use fewer.")
        if self.order <= most:
            return list(range(int(self.order)))
        generator = torch.Generator().manual_seed(0)
        if self.lie is None:
            first = self.generators()
            return first + self.draw(max(most - len(first), 0), generator)
        if not self.lie.symbol.startswith("O"):
            return self.draw(most, generator)
        # Rotations and reflections in turn, since a few random draws may miss either kind.
        drawn = self.draw(max(most, 2), generator)
        for index, matrix in enumerate(drawn):
            matrix[0] *= (-1) ** index * matrix.det().sign()
        return drawn


class GridMover(Mover):
    """Element h·shifts + a turns about the centre by `symmetries[h]`, then rolls by the cell a."""

    def __init__(self, space: Grid, action: Action) -> None:
        super().__init__(action)
        self.grid = action.shape[-space.symmetries.shape[-1] :]
        fitting = np.flatnonzero(fit(space.symmetries, self.grid))
        self.symmetries = space.symmetries[fitting]
        self.shifts = math.prod(self.grid) if space.translations else 1
        self._sources = Constant(move_cells(self.symmetries, self.grid).argsort(axis=1))
        self._fibre = [(Constant(field.matrices[fitting]), Constant(field.channels)) for field in space.fibre]

    def __call__(self, element: Any, x: Tensor) -> Tensor:
        turn, shift = self.parts(element)
        return self.turn(turn, x).roll(shift, tuple(range(-len(shift), 0)))

    def parts(self, element: int) -> tuple[int, tuple[int, ...]]:
        turn, cell = divmod(element, self.shifts)
        return turn, tuple(map(int, np.unravel_index(cell, self.grid)))

    def turn(self, turn: int, x: Tensor) -> Tensor:
        cells = x.flatten(-len(self.grid))[..., self._sources.like(x)[turn]]
        mixed = torch.empty_like(cells) if self._fibre else cells
        for matrices, channels in self._fibre:
            fields = to_working_dtype(cells[..., channels.like(x), :])
            # Not a matrix product, which autocast or TF32 would round.
            turned = (matrices.like(fields)[turn, :, :, None] * fields.unsqueeze(-3)).sum(-2)
            mixed[..., channels.like(x), :] = _in_dtype_of(x, turned)
        return mixed.reshape(x.shape)

    def generators(self) -> list[int]:
        steps = [math.prod(self.grid[axis + 1 :]) for axis, length in enumerate(self.grid) if length > 1]
        still = int((self.symmetries == np.eye(len(self.grid))).all(axis=(1, 2)).argmax()) * self.shifts
        turns = list(range(0, int(self.order), self.shifts))
        return turns + [still + step for step in steps if self.shifts > 1]


class RegularMover(Mover):
    """(g·x)(u) = x(g⁻¹u)."""

    def __call__(self, element: Any, x: Tensor) -> Tensor:
        sources = self.finite._multiply(self.finite._invert(np.array(element)), np.arange(self.finite.order))
        return x[..., torch.from_numpy(sources.astype(np.int64)).to(x.device)]


class BlockMover(Mover):
    """By B_ρ(g·x) = ρ(g) B_ρ(x). What lies beyond the band is dropped."""

    def __call__(self, element: Any, x: Tensor) -> Tensor:
        elements = torch.as_tensor(element, device="cpu")[None]

        def turn(stack: Stack) -> Tensor:
            matrices = self.matrices(stack.irreps, elements)[0]
            return (matrices if stack.matrices.is_complex() else matrices.real).to(
                stack.matrices
            ) @ stack.matrices

        return self._map(x, turn)

    def in_band(self, x: Tensor) -> Tensor:
        return self._map(x, lambda stack: stack.matrices) if self.action._is_band_limited else x

    def matrices(self, irreps: np.ndarray, elements: Tensor) -> Tensor:
        """(elements, irreps, dim, dim), in complex128."""
        group: Any = self.action.group
        matrices = [
            group.irreps[irrep].matrices(elements) if self.lie is None else self.lie.matrices(irrep, elements)
            for irrep in irreps.tolist()
        ]
        return torch.stack(matrices, dim=1)

    def _map(self, x: Tensor, change: Any) -> Tensor:
        flat = exact(x).reshape(-1, *self.action.shape)
        moved = map_blocks(flat, self.action, lambda stacks: [change(stack) for stack in stacks])
        return _in_dtype_of(x, moved.reshape(x.shape))


def _in_dtype_of(x: Tensor, moved: Tensor) -> Tensor:
    if x.is_floating_point() or x.is_complex():
        return moved.to(x.dtype)
    whole = moved.round().to(x.dtype)
    if ((whole.to(moved.dtype) - moved).abs() > 1e-6).any():
        raise TypeError(f"The group takes x to values that {x.dtype} cannot hold. Convert it with .float().")
    return whole


def mistaken_for_image(name: Any, axes: tuple[int, ...]) -> list[str]:
    """A warning where "D4", which moves only the last axis, meets what looks like an 8x8 image."""
    is_planar = isinstance(name, str) and re.fullmatch(r"[CD]\d+", name.strip().upper())
    if not is_planar or len(axes) < 2 or axes[-1] != axes[-2]:
        return []
    return [
        f"{name!r} stands for signals on that group, and permutes only the last axis. To turn an image, pass a "
        'space such as spaces.image("D4"). For signals, pass the group from gbias.groups instead.'
    ]


def mover_of(space: Space, shape: tuple[int, ...], narrow: bool = False) -> Mover:
    """For a batch of this shape."""
    action = space._bind(shape, narrow)
    if isinstance(space, Grid):
        return GridMover(space, action)
    is_regular = isinstance(action, Regular) and isinstance(action.group, FiniteGroup)
    return RegularMover(action) if is_regular else BlockMover(action)
