import numpy as np

from gbias.groups.finite._base import FiniteGroup
from gbias.groups.finite._enumerated import group_of_table


def quaternion() -> FiniteGroup:
    """Q8, with its elements in the order 1, -1, i, -i, j, -j, k, -k, and the generators i and j."""
    i, j = np.diag([1j, -1j]), np.array([[0, 1], [-1, 0]])
    units = np.array([sign * unit for unit in (np.eye(2), i, j, i @ j) for sign in (1, -1)])
    products = units[:, None] @ units
    table = (products[:, :, None] == units).all(axis=(-2, -1)).argmax(axis=-1)
    return group_of_table(table, "Q8", ["1", "-1", "i", "-i", "j", "-j", "k", "-k"], generators=(2, 4))
