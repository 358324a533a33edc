"""From a group's generators to all of its elements."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Int


def word_layers(
    steps: Int[np.ndarray, "generators order"], start: np.ndarray | int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Breadth-first layers of (elements, generators, parents), where `steps[s, g]` is the product s·g."""
    frontier = np.atleast_1d(start)
    seen = np.zeros(steps.shape[1], dtype=bool)
    seen[frontier] = True
    while True:
        reached, first = np.unique(steps[:, frontier], return_index=True)
        fresh = ~seen[reached]
        if not fresh.any():
            return
        generators, parents = np.divmod(first[fresh], len(frontier))
        yield reached[fresh], generators, frontier[parents]
        frontier = reached[fresh]
        seen[frontier] = True


def reachable(steps: Int[np.ndarray, "generators order"], start: np.ndarray | int) -> np.ndarray:
    return np.concatenate([np.atleast_1d(start), *(layer for layer, _, _ in word_layers(steps, start))])


def extend_homomorphism(
    steps: Int[np.ndarray, "generators order"],
    identity: int,
    images: np.ndarray,
    unit: np.ndarray,
    compose: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.matmul,
) -> np.ndarray:
    """The image of every element, from the generators' `images` and the identity's, `unit`."""
    values = np.empty((steps.shape[1], *unit.shape), dtype=np.result_type(images, unit))
    values[identity] = unit
    for elements, generators, parents in word_layers(steps, identity):
        values[elements] = compose(images[generators], values[parents])
    return values


def table_from_steps(steps: Int[np.ndarray, "generators order"], identity: int) -> np.ndarray:
    steps = steps.astype(np.int32)
    unit = np.arange(steps.shape[1], dtype=np.int32)
    return extend_homomorphism(steps, identity, steps, unit, lambda s, g: np.take_along_axis(s, g, axis=1))


def greedy_generators(table: np.ndarray) -> Iterator[int]:
    """Elements whose products give all the others. The table need not be a group's."""
    chosen: list[int] = []
    missing = np.ones(len(table), dtype=bool)
    while missing.any():
        chosen.append(int(missing.argmax()))
        yield chosen[-1]
        missing[reachable(table[chosen], np.array(chosen))] = False


def embeddings(small: np.ndarray, large: np.ndarray, most: int = 5000) -> list[np.ndarray]:
    """The injective homomorphisms between two groups' tables, or none if over `most` would have to be tried."""
    identity, unit = (int((table.diagonal() == np.arange(len(table))).argmax()) for table in (small, large))
    generators = [each for each in greedy_generators(small) if each != identity]
    orders = [[len(reachable(table[[g]], np.array(g))) for g in range(len(table))] for table in (small, large)]
    choices = [np.flatnonzero(np.equal(orders[1], orders[0][each])) for each in generators]
    if not generators or math.prod(map(len, choices)) > most:
        return []
    tried = (
        extend_homomorphism(
            small[generators], identity, np.array(images), np.array(unit), lambda a, b: large[a, b]
        )
        for images in itertools.product(*choices)
    )
    return [f for f in tried if len(set(f)) == len(f) and np.array_equal(f[small], large[f[:, None], f])]
