import numpy as np

from gbias._checks import whole_number
from gbias.groups._abelian import Abelian
from gbias.groups._base import FiniteGroup
from gbias.groups._limits import check_order
from gbias.groups._semidirect import Semidirect


class Dihedral(Semidirect):
    def __init__(self, n: int) -> None:
        check_order(2 * n, f"D{n}")
        super().__init__(Abelian([n]), Abelian([2]), np.array([[[1]], [[-1]]]) % n, f"D{n}")

    def _labels(self, family: int) -> list[str]:
        orbits, little, _ = self._origins[family]
        frequencies = orbits.points[:, 0].tolist()
        if little.order == 1:
            return [f"E{k}" for k in frequencies]
        return [f"{'B' if k else 'A'}{parity}" for k in frequencies for parity in (1, 2)]


def dihedral(n: int) -> FiniteGroup:
    """The symmetries of the n-gon, of order 2n. Element (f, k), at index f·n + k, is turnᵏ·flipᶠ, as in escnn.

    A irreps are even under the turn and B odd, 1 even under the flip and 2 odd, and Ek has frequency k.

    >>> [irrep.label for irrep in dihedral(4).irreps]
    ['A1', 'A2', 'B1', 'B2', 'E1']
    """
    return Dihedral(whole_number(n, "n"))
