"""A Lie group's elements and irreps, also where a space knows the group only by its name and labels."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gbias import groups

_BUILDERS: dict[str, Callable[[int], groups.LieGroup]] = {
    "SO(2)": groups.so2,
    "O(2)": groups.o2,
    "SO(3)": groups.so3,
    "O(3)": groups.o3,
    "SU(2)": groups.su2,
}
_YZX = [2, 0, 1]  # e3nn's D(R) is gbias's at R with its axes in this order.


class Continuous:
    """`degree` is the highest among the irreps of the space."""

    def __init__(self, group: Any) -> None:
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

    def matrices(self, irrep: int, elements: Tensor) -> Tensor:
        chosen: Any = self._irreps[irrep]
        return chosen.matrices(elements[..., _YZX, :][..., _YZX] if self._is_e3nn else elements)

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        return _BUILDERS[self.symbol](0).sample(count, generator)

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
