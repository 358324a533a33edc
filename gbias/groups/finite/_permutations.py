"""Groups that permutations generate."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sized

import numpy as np
from jaxtyping import Int

from gbias import common
from gbias.common import as_tensor
from gbias.groups._limits import MAX_ENUMERATED_ORDER, too_large_to_enumerate
from gbias.groups.finite._base import FiniteGroup
from gbias.groups.finite._enumerated import group_of_table
from gbias.groups.finite._words import table_from_steps
from gbias.plugin import Foreign

MAX_POINTS = 20_000

_FEWER_POINTS = "Use an action on fewer points, such as on the group's own elements."


def from_permutations(generators: Iterable[common.ArrayLike | str | Foreign]) -> FiniteGroup:
    """The group that some permutations generate.

    Args:
        generators: Each is a list of the images of 0..n-1 or of 1..n, cycles such as "(1,2,3)(4,5)", or a
            permutation of sympy's.

    Returns:
        A group whose `elements` are the 0-based permutations in lexicographic order. The product ab maps i to
        `a[b[i]]`.

    Examples:
        >>> from gbias import groups
        >>> groups.from_permutations([[1, 2, 0], [1, 0, 2]]).order
        6
    """
    if isinstance(generators, str) or not isinstance(generators, Iterable):
        raise TypeError(f"generators must be a list of permutations, such as [[1, 2, 0]], not {generators!r}.")
    images = [_read(generator, number) for number, generator in enumerate(generators)]
    if not images:
        raise ValueError("There are no generators. The trivial group is groups.cyclic(1).")
    points = max(map(len, images))
    padded = np.array([[*image, *range(len(image), points)] for image in images], dtype=np.int64)
    elements, steps = enumerate_permutations(padded)
    return group_of_table(table_from_steps(steps, 0), "permutation group", elements, steps[:, 0].tolist())


def enumerate_permutations(
    generators: Int[np.ndarray, "generators points"],
) -> tuple[list[tuple[int, ...]], Int[np.ndarray, "generators order"]]:
    """Every product, sorted, and the index of s·g for each generator s and element g."""
    # Big-endian bytes sort as the permutations do.
    code = np.dtype(">u2")
    found = [np.arange(generators.shape[1]).astype(code).tobytes()]
    products: dict[bytes, list[bytes]] = {found[0]: []}
    for element in found:
        for product in generators[:, np.frombuffer(element, code)].astype(code):
            key = product.tobytes()
            products[element].append(key)
            if key not in products:
                products[key] = []
                found.append(key)
        if len(found) > MAX_ENUMERATED_ORDER:
            raise too_large_to_enumerate("The group that these permutations generate")
    found.sort()
    index = {element: position for position, element in enumerate(found)}
    steps = np.array([[index[product] for product in products[element]] for element in found], dtype=np.int64)
    return [tuple(np.frombuffer(element, code).tolist()) for element in found], steps.T


def _read(generator: object, number: int) -> list[int]:
    if isinstance(generator, str):
        return _read_cycles(generator, number)
    listed = getattr(generator, "array_form", generator)
    if getattr(listed, "ndim", 1) and isinstance(listed, Sized) and len(listed) > MAX_POINTS:
        raise ValueError(
            f"Generator {number} moves {len(listed):,} points, and the limit is {MAX_POINTS:,}. {_FEWER_POINTS}"
        )
    images = as_tensor(listed, f"generator {number}")
    if images.ndim == 1 and len(images) and not images.is_complex():
        for first in (0, 1):
            if sorted(images.tolist()) == list(range(first, first + len(images))):
                return [int(image) - first for image in images.tolist()]
    raise ValueError(
        f"Generator {number} is not a permutation: expected a list with each of 0..n-1 or of 1..n once, "
        f'received {generator!r}. Pass a list of such lists, or of cycles such as "(1,2,3)(4,5)".'
    )


def _read_cycles(text: str, number: int) -> list[int]:
    """Disjoint cycles on the points 1, 2, ..., as GAP prints them."""
    cycles = [[int(point) - 1 for point in re.findall(r"\d+", cycle)] for cycle in text.split(")")]
    moved = [point for cycle in cycles for point in cycle]
    # Without separators "(123)" could be three points or one.
    if not re.fullmatch(r"\s*(\(\s*(\d+([\s,]+\d+)+\s*)?\)\s*)+", text) or len(set(moved)) < len(moved):
        raise ValueError(
            f'Generator {number} is not a product of disjoint cycles such as "(1,2,3)(4,5)": {text!r}.'
        )
    if not all(0 <= point < MAX_POINTS for point in moved):
        raise ValueError(
            f"Generator {number}: points of cycles run from 1 to {MAX_POINTS:,}, received {text!r}. "
            f"{_FEWER_POINTS}"
        )
    images = list(range(max(moved, default=0) + 1))
    for cycle in cycles:
        for point, image in zip(cycle, cycle[1:] + cycle[:1], strict=True):
            images[point] = image
    return images
