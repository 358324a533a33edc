"""The symmetric group, with its irreps in Young's orthogonal form."""

import math
from collections import defaultdict
from functools import cached_property

import numpy as np
from jaxtyping import Float

from gbias._checks import whole_number
from gbias.groups._base import FiniteGroup
from gbias.groups._enumerated import Enumerated
from gbias.groups._limits import MAX_ENUMERATED_ORDER, too_large_to_enumerate
from gbias.groups._permutations import enumerate_permutations
from gbias.groups._words import extend_homomorphism, table_from_steps

Partition = tuple[int, ...]
Tableau = tuple[int, ...]  # the row that holds each of 0..n-1


class Symmetric(Enumerated):
    def __init__(self, n: int) -> None:
        swaps = np.tile(np.arange(n), (n - 1, 1))
        for point, swap in enumerate(swaps):
            swap[[point, point + 1]] = point + 1, point
        elements, self._steps = enumerate_permutations(swaps)
        super().__init__(table_from_steps(self._steps, 0), f"S{n}", elements)
        self.generators = tuple(self._steps[:, 0].tolist())
        self._tableaux = _standard_tableaux(n)
        shapes = sorted(self._tableaux, reverse=True)
        dims = sorted({len(tableaux) for tableaux in self._tableaux.values()})
        self._shapes = [[shape for shape in shapes if len(self._tableaux[shape]) == dim] for dim in dims]

    @cached_property
    def _stacks(self) -> list[np.ndarray]:
        swaps = [[_young_matrices(self._tableaux[shape]) for shape in shapes] for shapes in self._shapes]
        return [
            np.stack(
                [extend_homomorphism(self._steps, 0, images, np.eye(images.shape[-1])) for images in family]
            )
            for family in swaps
        ]

    def _labels(self, family: int) -> list[str]:
        return [f"[{','.join(map(str, shape))}]" for shape in self._shapes[family]]


def symmetric(n: int) -> FiniteGroup:
    """The permutations of 0..n-1 in lexicographic order, for n up to 7. Irreps are labelled by partitions.

    >>> [irrep.label for irrep in symmetric(3).irreps]
    ['[3]', '[1,1,1]', '[2,1]']
    """
    n = whole_number(n, "n")
    if n > MAX_ENUMERATED_ORDER or math.factorial(n) > MAX_ENUMERATED_ORDER:
        raise too_large_to_enumerate(f"S{n}, of order {n}!,")
    return Symmetric(n)


def _standard_tableaux(n: int) -> dict[Partition, list[Tableau]]:
    tableaux: dict[Partition, list[Tableau]] = {(): [()]}
    for _ in range(n):
        grown: dict[Partition, list[Tableau]] = defaultdict(list)
        for shape, fillings in sorted(tableaux.items()):
            for row, length in enumerate((*shape, 0)):
                if row == 0 or length < shape[row - 1]:
                    larger = (*shape[:row], length + 1, *shape[row + 1 :])
                    grown[larger] += [(*filling, row) for filling in fillings]
        tableaux = dict(grown)
    return tableaux


def _young_matrices(tableaux: list[Tableau]) -> Float[np.ndarray, "swaps dim dim"]:
    """The matrix of each swap (i, i+1)."""
    position = {tableau: index for index, tableau in enumerate(tableaux)}
    matrices = np.zeros((len(tableaux[0]) - 1, len(tableaux), len(tableaux)))
    for tableau, index in position.items():
        contents = [tableau[:point].count(row) - row for point, row in enumerate(tableau)]
        for point, matrix in enumerate(matrices):
            distance = contents[point + 1] - contents[point]
            matrix[index, index] = 1 / distance
            if abs(distance) > 1:
                swapped = (*tableau[:point], tableau[point + 1], tableau[point], *tableau[point + 2 :])
                matrix[position[swapped], index] = math.sqrt(1 - distance**-2)
    return matrices
