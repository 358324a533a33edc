"""The orbits of a group that permutes points, sorted by stabiliser."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from gbias.groups.finite._base import FiniteGroup


@dataclass(frozen=True)
class OrbitType:
    """Orbits whose first points have the same stabiliser K. `points[o, r]` is `cosets[r]`·`points[o, 0]`."""

    stabiliser: Int[np.ndarray, " K"]
    cosets: Int[np.ndarray, " cosets"]
    points: Int[np.ndarray, "orbits cosets"]


def orbit_types(group: FiniteGroup, images: Int[np.ndarray, "order points"]) -> list[OrbitType]:
    """`images[g, x]` is g·x. The first type holds the orbit of point 0."""
    firsts = np.flatnonzero(images.min(axis=0) == np.arange(images.shape[1]))
    fixes = images[:, firsts] == firsts
    _, leaders, kinds = np.unique(np.packbits(fixes, axis=0), axis=1, return_index=True, return_inverse=True)
    identity_first = np.roll(np.arange(group.order), -group.identity)
    types = []
    for kind in np.argsort(leaders):
        _, movers = np.unique(images[identity_first, firsts[leaders[kind]]], return_index=True)
        cosets = identity_first[np.sort(movers)]
        points = images[cosets, firsts[kinds.ravel() == kind, None]]
        types.append(OrbitType(np.flatnonzero(fixes[:, leaders[kind]]), cosets, points))
    return types
