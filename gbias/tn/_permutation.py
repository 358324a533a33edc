"""Whether an action only permutes entries, and the table of those permutations."""

import math

import numpy as np
import torch
from jaxtyping import Int

from gbias.groups import check_entries, extend_homomorphism
from gbias.spaces import GridMover, Mover

SMALLER = "Use fewer templates, a smaller patch or a smaller group."


def permutation_of(mover: Mover, element: int, shape: tuple[int, ...]) -> Int[np.ndarray, " size"] | None:
    """The sources with (g·x)[i] = x[sources[i]] on the flattened shape, if there are any."""
    size = math.prod(shape)
    places = torch.arange(size, dtype=torch.float64, device="cpu")
    probes = torch.stack([places, places.square().add(1).sin()])
    moved = mover(element, probes.reshape(2, *shape)).flatten(1)
    sources = moved[0].round().clamp(0, size - 1).long()
    return sources.numpy() if (moved - probes[:, sources]).abs().max() < 1e-9 * size else None


def permutes(mover: Mover) -> bool:
    return mover.lie is None and all(
        permutation_of(mover, element, mover.action.shape) is not None for element in mover.generators() or [0]
    )


def permutation_table(mover: Mover) -> Int[np.ndarray, "order size"]:
    """The sources for each element of an action that `permutes`."""
    shape, order = mover.action.shape, int(mover.order)
    check_entries(order * math.prod(shape), f"The permutations of {mover.action.name}", SMALLER)
    if isinstance(mover, GridMover):
        places = torch.arange(math.prod(shape), dtype=torch.float64, device="cpu").reshape(shape)
        return np.stack([mover(g, places).flatten().round().long().numpy() for g in range(order)])
    # Going through the blocks is slow, so only the generators do.
    group, size = mover.finite, math.prod(shape)
    generators = np.array(group.generators, dtype=np.int64)
    if not len(generators):
        return np.arange(size)[None]
    steps = group._multiply(generators[:, None], np.arange(order))
    images = np.array([permutation_of(mover, s, shape) for s in group.generators])
    return extend_homomorphism(
        steps, group.identity, images, np.arange(size), lambda s, g: np.take_along_axis(g, s, axis=1)
    )
