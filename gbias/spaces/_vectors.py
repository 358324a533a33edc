"""Vectors that a group turns: alone as a point cloud, or as a field over a grid that turns with them."""

import numpy as np

from gbias import groups
from gbias.common import one_of
from gbias.spaces._base import Action, Space
from gbias.spaces._convert import SpaceLike, as_space
from gbias.spaces._fields import Fields, SplitField

_YZX = np.eye(3)[[1, 2, 0]]

# The group, the irreps of a vector, and the rows that read its coordinates in them.
_VECTORS = {
    "O(3)": (groups.o3, ["1o"], _YZX),
    "SO(3)": (groups.so3, ["l=1"], _YZX),
    "O(2)": (groups.o2, ["E1"], np.eye(2)),
    "SO(2)": (groups.so2, ["k=1", "k=-1"], np.array([[1, -1j], [1, 1j]]) / np.sqrt(2)),
}


def point_cloud(group: str = "O(3)") -> Action:
    """Points, or vectors at them such as forces, which all rotate together about the origin.

    Translations and the order of the points are not part of the group, so centre a cloud first.

    Args:
        group: "O(3)" or "SO(3)", or in the plane "O(2)" or "SO(2)".

    Returns:
        The action on (batch, ..., 3), or in the plane on (batch, ..., 2).

    Examples:
        >>> import gbias
        >>> from gbias import spaces
        >>> gbias.spectrum([[[1, 0, 0], [2, 0, 0]], [[1, 0, 0], [0, 1, 0]]], spaces.point_cloud()).rank()
        tensor([3, 6])
    """
    name = one_of(group, list(_VECTORS), "group")
    build, labels, basis = _VECTORS[name]
    irreps, rows = np.divmod(np.arange(len(basis)), len(basis) // len(labels))
    field = SplitField(basis, irreps, rows, np.arange(len(basis))[None])
    return Fields(build(1).limited_to(labels), [field], (len(basis),), f"{name} on vectors")


def vector_field(space: SpaceLike) -> Space:
    """Vectors that rotate together with the grid that they lie on.

    Args:
        space: From `sphere`, where the components are x, y and z, or from `image`, where they follow the
            array's axes, down and then right.

    Returns:
        The space of (batch, ..., components, *grid).

    Examples:
        >>> from gbias import spaces
        >>> spaces.vector_field(spaces.sphere(1))
        SO(3) up to degree 1 on vectors over the sphere's 4x4 equiangular grid
    """
    return as_space(space)._vector_field()
