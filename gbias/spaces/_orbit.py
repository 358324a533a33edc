"""The elements at which a function of the input is sampled, to make a signal on the group of it."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias import groups
from gbias.spaces._base import Action
from gbias.spaces._movers import Element
from gbias.spaces._regular import regular
from gbias.spaces._sets import SetMover

MOST_PASSES = 100_000
_OFF_GRID = 4
_ENTRIES_AT_ONCE = 2**21


class Orbit:
    """A finite group's elements, or a Lie group's smallest exact grid. `signals` is the space of F(g).

    A function beyond the band may look like one within it on the grid, so some `spare` elements off the grid
    follow its own.
    """

    def __init__(self, action: Action, max_degree: int) -> None:
        self._action, self.max_degree, mover = action, max_degree, action._mover
        if mover.lie is None:
            _check_passes(mover.order, action.name, "Use a subgroup, such as one without translations.")
            is_set = isinstance(mover, SetMover)
            self.group: groups.SampledGroup = (
                groups.symmetric(cast(SetMover, mover).items) if is_set else mover.finite
            )
        else:
            self.group = mover.lie.smallest_grid(max_degree)
        self.points, self.coefficients = math.prod(self.group.grid_shape), int((self.group._dims**2).sum())
        self.spare = 0 if mover.lie is None else _OFF_GRID
        _check_passes(len(self), self.group.name, "Use a lower max_degree.")
        self.signals = copy.copy(regular(self.group))
        self.signals.name, self.signals._round_off = f"orbits under {action.name}", action._round_off
        if mover.lie is not None:
            self.signals.name += f", to degree {max_degree}"
            self.signals._band_of = f"orbits under {action.name}"
        self.signals.notes = (*action.notes, f"The orbit takes {len(self):,} passes of the model a batch.")

    def __len__(self) -> int:
        return self.points + self.spare

    @cached_property
    def inverses(self) -> list[Element]:
        """g⁻¹ for each element g, as the action's mover takes it."""
        if not isinstance(self.group, groups.FiniteGroup):
            return list(self._matrices.mH)
        mover, indices = self._action._mover, self.group._invert(np.arange(self.points)).tolist()
        if isinstance(mover, SetMover):
            return [torch.tensor(self.group.elements[index], device="cpu") for index in indices]
        return list(map(mover.own, indices))

    @property
    def identity(self) -> int | None:
        """Its place among the elements of a finite group."""
        return self.group.identity if isinstance(self.group, groups.FiniteGroup) else None

    @cached_property
    def weights(self) -> Float[Tensor, " points"]:
        """Of a Lie group's grid."""
        return cast(groups.LieGroup, self.group).weights().flatten()

    def fourier_rows(self, start: int, stop: int) -> Inexact[Tensor, "coefficients points"]:
        """These points' terms of ∫ F(u) ρ(u) du, by irrep, row and column."""
        if self.points * self.coefficients > _ENTRIES_AT_ONCE:
            return self._fourier_rows(slice(start, stop))
        return self._all_fourier_rows[:, start:stop]

    @cached_property
    def spare_rows(self) -> Inexact[Tensor, "spare coefficients"]:
        """Takes the coefficients to the values that the band has at the spare elements."""
        spare = self._matrices[self.points :]
        entries = torch.cat([irrep.dim * irrep.matrices(spare).flatten(1).conj() for irrep in self._irreps], 1)
        return entries if entries.imag.any() else entries.real

    @property
    def _irreps(self) -> Sequence[groups.LieIrrep]:
        return cast(groups.LieGroup, self.group).irreps

    @cached_property
    def _matrices(self) -> Tensor:
        group = cast(groups.LieGroup, self.group)
        return torch.cat([group.grid().flatten(0, -3), group.sample(self.spare, seed=0)])

    @cached_property
    def _all_fourier_rows(self) -> Tensor:
        return self._fourier_rows(slice(self.points))

    def _fourier_rows(self, points: slice) -> Tensor:
        entries = torch.cat([irrep.matrices(self._matrices[points]).flatten(1) for irrep in self._irreps], 1)
        return (entries if entries.imag.any() else entries.real).T * self.weights[points]


def _check_passes(passes: float, name: str, remedy: str) -> None:
    if passes > MOST_PASSES:
        count = f"{passes:,}" if passes < 1e15 else "over 1e15"
        raise ValueError(
            f"The orbit under {name} would take {count} passes of the model, and the limit is "
            f"{MOST_PASSES:,}. {remedy}"
        )


def orbit_under(action: Action, max_degree: int) -> Orbit:
    """The same one each time, so that the records of a run share their space."""
    if ("orbit", max_degree) not in action._cache:
        action._cache["orbit", max_degree] = Orbit(action, max_degree)
    return action._cache["orbit", max_degree]
