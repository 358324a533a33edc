"""The symmetric group. It holds no table: an element's index is its rank in lexicographic order."""

import itertools
import math
from functools import cached_property

import numpy as np
from jaxtyping import Int

from gbias.common import whole_number
from gbias.groups._group import Family
from gbias.groups._limits import MAX_SYMMETRIC_POINTS
from gbias.groups.finite._base import FiniteGroup
from gbias.groups.finite._young import dimension, partitions, young_matrices


class Symmetric(FiniteGroup):
    def __init__(self, n: int) -> None:
        self.points, self.name, self.order, self.identity = n, f"S{n}", math.factorial(n), 0
        self.generators = tuple(math.factorial(k) for k in range(n - 1, 0, -1))  # The swaps (i, i + 1).
        by_dimension = itertools.groupby(sorted(partitions(n), key=dimension), key=dimension)
        self._shapes = [list(shapes) for _, shapes in by_dimension]

    @cached_property
    def elements(self) -> tuple[tuple[int, ...], ...]:
        return tuple(itertools.permutations(range(self.points)))

    def _multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = np.asarray(a), np.asarray(b)
        return _rank(np.stack([self._images[images, a] for images in self._images[:, b]]))

    def _invert(self, a: np.ndarray) -> np.ndarray:
        return _rank(self._images[:, a].argsort(axis=0))

    @cached_property
    def _images(self) -> Int[np.ndarray, "points order"]:
        images = np.zeros((0, 1), dtype=np.int8)
        for k in range(1, self.points + 1):
            firsts, rests = np.arange(k, dtype=np.int8).repeat(images.shape[1]), np.tile(images, k)
            images = np.vstack([firsts, rests + (rests >= firsts)])
        return images

    @cached_property
    def _families(self) -> list[Family]:
        return [Family(dimension(shapes[0]), np.ones(len(shapes), dtype=np.int64)) for shapes in self._shapes]

    def _labels(self, family: int) -> list[str]:
        return [f"[{','.join(map(str, shape))}]" for shape in self._shapes[family]]

    def _matrices(self, family: int, members: np.ndarray, elements: np.ndarray) -> np.ndarray:
        return np.stack([young_matrices(self._shapes[family][member], elements) for member in members])

    def _class_representatives(self, elements: np.ndarray) -> np.ndarray:
        """How many points each power fixes tells the lengths of the cycles."""
        images = power = self._images[:, elements]
        classes = np.zeros(len(elements), dtype=np.int64)
        for _ in range(self.points):
            classes = classes * (self.points + 1) + (np.arange(self.points) == power.T).sum(axis=1)
            power = np.take_along_axis(images, power, axis=0)
        _, firsts, owners = np.unique(classes, return_index=True, return_inverse=True)
        return elements[firsts][owners]


def symmetric(n: int) -> FiniteGroup:
    """The permutations of 0..n-1.

    Args:
        n: The number of points, at most 10.

    Returns:
        The group, with its elements in lexicographic order and its irreps labelled by partitions.

    Examples:
        >>> from gbias import groups
        >>> [irrep.label for irrep in groups.symmetric(3).irreps]
        ['[3]', '[1,1,1]', '[2,1]']
    """
    n = whole_number(n, "n")
    if n > MAX_SYMMETRIC_POINTS:
        raise ValueError(f"S{n} is too large: the limit is S{MAX_SYMMETRIC_POINTS}. Use a subgroup.")
    return Symmetric(n)


def _rank(images: Int[np.ndarray, "points ..."]) -> Int[np.ndarray, "..."]:
    """Each digit in the factorial base counts the later images that are smaller."""
    rank = np.zeros(images.shape[1:], dtype=np.int64)
    for point, image in enumerate(images):
        rank = rank * (len(images) - point) + (images[point + 1 :] < image).sum(axis=0, dtype=np.int8)
    return rank
