import math
from collections.abc import Sequence

from gbias.groups._sampled import Group, Irrep


class Compact(Group):
    """A compact Lie group, known by the irreps that a space holds."""

    def __init__(self, name: str, irreps: Sequence[Irrep]) -> None:
        self.name = name
        self.order = math.inf
        self._irreps = tuple(irreps)

    @property
    def irreps(self) -> tuple[Irrep, ...]:
        return self._irreps
