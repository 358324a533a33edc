"""A group's elements, and g·x. A finite group's element is its index, and a Lie group's is its matrix."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from gbias import groups
from gbias.common import Constant, to_working_dtype, whole_number
from gbias.spaces._blocks import Stack, exact, map_blocks
from gbias.spaces._point_groups import Symmetries, move_cells

if TYPE_CHECKING:
    from gbias.groups import FiniteIrrep, LieIrrep
    from gbias.spaces._base import Action, Space
    from gbias.spaces._fields import Field

Element = int | Tensor

_MOST_TRIALS = 100_000
_BUILDERS: dict[str, Callable[[int], groups.LieGroup]] = {
    "SO(2)": groups.so2,
    "O(2)": groups.o2,
    "SO(3)": groups.so3,
    "O(3)": groups.o3,
    "SU(2)": groups.su2,
}
_YZX = [2, 0, 1]  # e3nn's D(R) is gbias's at R with its axes in this order.


class Continuous:
    """A Lie group, also one that is known only by its name and labels. `degree` is their highest."""

    def __init__(self, group: groups.Group) -> None:
        self.symbol = getattr(group, "_symbol", group.name)
        if self.symbol not in _BUILDERS:
            raise ValueError(
                f"gbias cannot list the elements of {group.name}. Use a finite subgroup, or one of "
                f"{', '.join(_BUILDERS)}."
            )
        self._is_e3nn = False
        if isinstance(group, groups.SampledGroup):
            self.degree, self._irreps = getattr(group, "max_degree", 0), list(group.irreps)
            return
        labels = [irrep.label for irrep in group.irreps]
        self._is_e3nn = not labels[0].startswith("irrep_")
        self.degree = max(int(re.findall(r"\d+", label)[-1]) for label in labels)
        known = {irrep.label: irrep for irrep in _BUILDERS[self.symbol](self.degree).irreps}
        self._irreps = [known[label if self._is_e3nn else _own_label(self.symbol, label)] for label in labels]

    @property
    def is_e3nn(self) -> bool:
        return self._is_e3nn

    def matrices(self, irrep: int, elements: Tensor) -> Tensor:
        chosen = cast("LieIrrep", self._irreps[irrep])
        return chosen.matrices(elements[..., _YZX, :][..., _YZX] if self._is_e3nn else elements)

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        return _BUILDERS[self.symbol](0).sample(count, generator)

    def smallest_grid(self, max_degree: int) -> groups.LieGroup:
        """The group on the fewest points that tell its irreps up to this degree apart."""
        usual, around = _BUILDERS[self.symbol](max_degree), 2 * max_degree + 1
        if not isinstance(usual, groups.Spatial):
            return type(usual)(max_degree, around)
        rings = groups.ring_counts("gauss-legendre", round(2 * usual._spin_per_degree * max_degree))[0]
        return type(usual)(max_degree, (around, rings, around), "gauss-legendre")

    def quadrature(self, power: int) -> groups.LieGroup:
        """The group on a grid that integrates this power of any function in the band exactly."""
        # A grid integrates the products of two functions of its own band.
        try:
            return _BUILDERS[self.symbol](math.ceil(power * self.degree / 2))
        except ValueError as error:
            raise ValueError(
                f"The quadrature for a moment of order {power:,} at degree {self.degree} is beyond the limit "
                f"for {self.symbol}. Use a lower order or degree."
            ) from error


def _own_label(symbol: str, label: str) -> str:
    """escnn's irrep_k and irrep_j,k, with a star for the conjugate half of a real irrep."""
    *flips, degree = map(int, re.findall(r"\d+", label))
    is_odd = sum(flips)
    return {
        "SO(2)": f"k={-degree if label.endswith('*') else degree}",
        "O(2)": f"E{degree}" if degree else f"A{1 + is_odd}",
        "SO(3)": f"l={degree}",
        "O(3)": f"{degree}{'eo'[is_odd]}",
    }[symbol]


class Mover:
    """Lists and draws the elements of an action's group, and moves the last axes of a tensor by them."""

    def __init__(self, action: Action) -> None:
        self.action = action
        self.lie = Continuous(action.group) if math.isinf(action.group.order) else None
        self.finite = cast(groups.FiniteGroup, getattr(action.group, "_whole", action.group))
        self.order = action.group.order

    def __call__(self, element: Element, x: Tensor) -> Tensor:
        return self.action.act(element, x)

    def read(self, element: Element) -> Element:
        """Refused unless it is one element of the group."""
        if self.lie is not None:
            matrix = _BUILDERS[self.lie.symbol](0)._read(element).detach().cpu()
            if matrix.ndim > 2:
                raise ValueError(f"element must be one matrix, received {tuple(matrix.shape)}. Loop over them.")
            return matrix
        name = f"An element of {self.action.group.name} is its index in group.elements, so element"
        if np.ndim(element) or (index := whole_number(element, name, minimum=0)) >= self.order:
            raise ValueError(f"{name} must be one number below {self.order:,}, received {element!r:.60}.")
        return index

    def act(self, element: Element, x: Tensor) -> Tensor:
        return self.act_by_each(torch.as_tensor(element, device="cpu")[None], x)[0]

    def act_by_each(self, elements: Tensor, x: Tensor) -> Tensor:
        """g·x along a new first axis, by B_ρ(g·x) = ρ(g) B_ρ(x)."""

        def turn(stack: Stack) -> Tensor:
            matrices = self.matrices(stack.irreps, elements)[:, None]
            blocks = stack.matrices.unflatten(0, (len(elements), len(stack.matrices) // len(elements)))
            return ((matrices if blocks.is_complex() else matrices.real).to(blocks) @ blocks).flatten(0, 1)

        return self._map(x.expand(len(elements), *x.shape), turn)

    def in_band(self, x: Tensor) -> Tensor:
        """The part of x that the group moves."""
        return self._map(x, lambda stack: stack.matrices) if self.action._is_band_limited else x

    def matrices(self, irreps: np.ndarray, elements: Tensor) -> Tensor:
        """(elements, irreps, dim, dim), in complex128."""
        if self.lie is not None:
            return torch.stack([self.lie.matrices(irrep, elements) for irrep in irreps.tolist()], dim=1)
        known = cast("Sequence[FiniteIrrep]", self.action.group.irreps)
        return torch.stack([known[irrep].matrices(elements) for irrep in irreps.tolist()], dim=1)

    def _map(self, x: Tensor, change: Callable[[Stack], Tensor]) -> Tensor:
        flat = exact(x).reshape(-1, *self.action.shape)
        moved = map_blocks(flat, self.action, lambda stacks: list(map(change, stacks)), in_full=True)
        return _in_dtype_of(x, moved.reshape(x.shape))

    def draw(self, count: int, generator: torch.Generator | None) -> list[Element]:
        if self.lie is not None:
            return list(self.lie.draw(count, generator))
        return torch.randint(int(self.order), (count,), generator=generator, device="cpu").tolist()

    def generators(self) -> list[int]:
        return list(self.finite.generators)

    def trials(self, most: int) -> list[Element]:
        """Every element if there are no more than `most`, and else the generators and a fixed random choice."""
        if min(self.order, most) > _MOST_TRIALS:
            raise ValueError(f"elements is {most:,}, and the limit is {_MOST_TRIALS:,}. Use fewer.")
        if self.order <= most:
            return self._everyone()
        generator = torch.Generator().manual_seed(0)
        if self.lie is None:
            first = self._spanning()
            return [*first, *self.draw(max(most - len(first), 0), generator)]
        if not self.lie.symbol.startswith("O"):
            return self.draw(most, generator)
        # Rotations and reflections in turn, since a few random draws may miss either kind.
        drawn = self.lie.draw(max(most, 2), generator)
        for index, matrix in enumerate(drawn):
            matrix[0] *= (-1) ** index * matrix.det().sign()
        return list(drawn)

    def own(self, element: Element) -> Element:
        """The group's element as this mover numbers it."""
        return element

    def _everyone(self) -> list[Element]:
        return list(range(int(self.order)))

    def _spanning(self) -> list[Element]:
        return list(self.generators())


class GridMover(Mover):
    """Element h·shifts + a turns about the centre by `symmetries[h]`, then rolls by the cell a.

    The group itself turns about cell 0 if it has translations, and its turn h is `symmetries[places[h]]`.
    """

    def __init__(
        self, action: Action, symmetries: Symmetries, fibre: Sequence[Field], places: np.ndarray
    ) -> None:
        super().__init__(action)
        self.grid, self.symmetries, self._places = action.shape[-symmetries.shape[-1] :], symmetries, places
        self.shifts = int(self.order) // len(symmetries)
        self._fibre = [(Constant(field.matrices), Constant(field.channels)) for field in fibre]

    @cached_property
    def _sources(self) -> Constant:
        return Constant(move_cells(self.symmetries, self.grid).argsort(axis=1))

    def __call__(self, element: Element, x: Tensor) -> Tensor:
        turn, shift = self.parts(int(element))
        return self.turn(turn, x).roll(shift, tuple(range(-len(shift), 0)))

    def act(self, element: Element, x: Tensor) -> Tensor:
        return self(self.own(element), x)

    def own(self, element: Element) -> Element:
        own, shift = self.parts(int(element))
        turn, last = self._places[own], np.array(self.grid) - 1
        shifted = shift + (self.symmetries[turn] @ last - last) // 2 * (self.shifts > 1)
        return int(turn * self.shifts + np.ravel_multi_index(shifted, self.grid, mode="wrap"))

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


BlockMover = RegularMover = Mover  # Released pickles name them.


def _in_dtype_of(x: Tensor, moved: Tensor) -> Tensor:
    if x.is_floating_point() or x.is_complex():
        return moved.to(x.dtype)
    whole = moved.round().to(x.dtype)
    if ((whole.to(moved.dtype) - moved).abs() > 1e-6).any():
        raise TypeError(f"The group takes x to values that {x.dtype} cannot hold. Convert it with .float().")
    return whole


def mover_of(space: Space, shape: tuple[int, ...], narrow: bool = False) -> Mover:
    """For a batch of this shape."""
    return space._bind(shape, narrow)._mover
