"""Groups of turns and mirrors of the plane, whether or not they keep a pixel grid."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from jaxtyping import Float

from gbias import groups
from gbias.common import ArrayLike, plain_name
from gbias.spaces._fields import Field, Fields, T, at_a_point, tabulate
from gbias.spaces._movers import Element
from gbias.spaces._point_groups import LEFT_RIGHT

MAX_TURNS = 4096


@dataclass(frozen=True, eq=False)
class PlanarAction:
    """How a group of turns and mirrors moves the array's axes, and mixes the channels of a fibre.

    `sample(n)` gives a finite group, its moves and its fibre. For a continuous group, that is its subgroup of n
    turns in the order of `cyclic(n)` or `dihedral(n)`, and `top_frequency` is the fibre's highest.
    """

    sample: Callable[[int], tuple[groups.FiniteGroup, Float[np.ndarray, "order 2 2"], Sequence[Field]]]
    continuous: Callable[[int], groups.LieGroup] | None = None
    top_frequency: int = 0
    fibre_shape: tuple[int, ...] = ()

    def at_a_site(self) -> Fields:
        finite, _, fibre = self.sample(2 * self.top_frequency + 1)
        return at_a_point(finite, fibre, self.continuous(self.top_frequency) if self.continuous else finite)


def turns_by(angles: np.ndarray) -> Float[np.ndarray, "angles 2 2"]:
    return np.moveaxis(np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]), -1, 0)


def _scalars(has_mirror: bool, fixed: int, turns: int) -> tuple[groups.FiniteGroup, np.ndarray, list[Field]]:
    turns = fixed or turns
    moves = turns_by(2 * np.pi * np.arange(turns) / turns)
    if has_mirror:
        return groups.dihedral(turns), np.concatenate([moves, moves @ LEFT_RIGHT]), []
    return groups.cyclic(turns), moves, []


def planar_action(name: str) -> PlanarAction:
    """On channels that do not mix. The mirror swaps left and right."""
    match = re.fullmatch(r"(s?o)2|([cd])([1-9]\d*)", plain_name(name))
    if match is None or int(match[3] or 1) > MAX_TURNS:
        raise ValueError(
            f'A disc turns under "SO(2)", "O(2)", "Cn" or "Dn", with n up to {MAX_TURNS:,}, received {name!r}. '
            'Use "SO(2)" or "O(2)" for smaller angles.'
        )
    sample = partial(_scalars, (match[1] or match[2]) in ("o", "d"), int(match[3] or 0))
    return PlanarAction(sample, {"so": groups.so2, "o": groups.o2}.get(match[1]))


def declared_action(
    group: groups.SampledGroup,
    element_of: Callable[[Element], T],
    move: Callable[[T], ArrayLike],
    fibre: Callable[[Sequence[T]], list[Field]],
    channels: int,
) -> PlanarAction:
    """That of `spaces.grid(whole=(group, element_of))`."""
    is_finite, has_mirror = isinstance(group, groups.FiniteGroup), group.symbol == "O(2)"
    if not is_finite and group.symbol not in ("SO(2)", "O(2)"):
        raise ValueError(f"whole must name a finite group, SO(2) or O(2), received {group.name}.")

    def sample(turns: int) -> tuple[groups.FiniteGroup, np.ndarray, list[Field]]:
        if isinstance(group, groups.FiniteGroup):
            finite, elements = group, list(map(element_of, range(group.order)))
        else:
            finite, matrices, _ = _scalars(has_mirror, 0, turns)
            elements = list(map(element_of, torch.from_numpy(matrices)))
        return finite, tabulate(move, elements), fibre(elements)

    continuous = None if is_finite else groups.o2 if has_mirror else groups.so2
    return PlanarAction(sample, continuous, getattr(group, "max_degree", 0), (channels,) if channels else ())
