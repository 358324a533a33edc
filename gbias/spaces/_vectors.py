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
    """Points (batch, ..., 3), or vectors at them such as forces, which all turn together about the origin.

    Under "SO(2)" and "O(2)" the last axis has length 2.

    >>> import gbias
    >>> gbias.spectrum([[[1, 0, 0], [2, 0, 0]], [[1, 0, 0], [0, 1, 0]]], point_cloud()).rank()
    tensor([3, 6])
    """
    name = one_of(group, list(_VECTORS), "group")
    build, labels, basis = _VECTORS[name]
    irreps, rows = np.divmod(np.arange(len(basis)), len(basis) // len(labels))
    field = SplitField(basis, irreps, rows, np.arange(len(basis))[None])
    return Fields(build(1).limited_to(labels), [field], (len(basis),), f"{name} on vectors")


def vector_field(space: SpaceLike) -> Space:
    """Vectors over `spaces.sphere` or `spaces.image`, with their components on the axis before the grid's.

    On the sphere the components are x, y and z. On an image they follow the array's axes: down, then right.

    >>> from gbias import spaces
    >>> vector_field(spaces.sphere(1))
    SO(3) up to degree 1 on vectors over the sphere's 4x4 equiangular grid
    """
    return as_space(space)._vector_field()
