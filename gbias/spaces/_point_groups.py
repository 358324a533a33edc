"""The turns and mirrors that map a grid onto itself, as signed permutations of an array's axes."""

import numpy as np
from jaxtyping import Int

from gbias.groups import FiniteGroup, cyclic, dihedral, group_of_table

Symmetries = Int[np.ndarray, "order axes axes"]

QUARTER_TURN = np.array([[0, -1], [1, 0]])  # on (row, column), as torch.rot90
LEFT_RIGHT = np.diag([1, -1])
DIAGONAL = np.array([[0, 1], [1, 0]])

PLANE_GROUPS = {
    "p1": (1, None),
    "p2": (2, None),
    "p4": (4, None),
    "pm": (1, LEFT_RIGHT),
    "cm": (1, DIAGONAL),
    "pmm": (2, LEFT_RIGHT),
    "cmm": (2, DIAGONAL),
    "p4m": (4, LEFT_RIGHT),
}
"""The number of turns, and a mirror."""


def planar_symmetries(turns: int, mirror: np.ndarray | None) -> Symmetries:
    """In the element order of `cyclic(turns)` or `dihedral(turns)`."""
    rotations = np.stack([np.linalg.matrix_power(QUARTER_TURN, 4 * k // turns) for k in range(turns)])
    return rotations if mirror is None else np.concatenate([rotations, rotations @ mirror])


def read_symmetries(moves: np.ndarray) -> Symmetries:
    symmetries, axes = moves.round().astype(np.int64), moves.shape[-1]
    is_exact = 1 <= axes <= 3 and len(moves) <= 48 and np.allclose(moves, symmetries, 0, 1e-6)
    if not is_exact or (symmetries @ symmetries.swapaxes(1, 2) != np.eye(axes)).any():
        raise ValueError(
            "Each move must exchange or reverse the one to three axes of a grid. Leave others out."
        )
    if (_matches(symmetries[:, None] @ symmetries, symmetries).sum(axis=-1) != 1).any():
        raise ValueError("The moves must form a group: each product of two must be among them, once.")
    return symmetries


def identify(symmetries: Symmetries) -> tuple[FiniteGroup, np.ndarray, str]:
    """Their group, the symmetry that each of its elements is, and their name together with translations."""
    if symmetries.shape[-1] == 2:
        for name, (turns, mirror) in PLANE_GROUPS.items():
            for variant in [None] if mirror is None else [mirror, -mirror]:
                matches = _matches(planar_symmetries(turns, variant), symmetries)
                if len(matches) == len(symmetries) == matches.sum():
                    return cyclic(turns) if mirror is None else dihedral(turns), matches.argmax(axis=1), name
    table = _matches(symmetries[:, None] @ symmetries, symmetries).argmax(axis=-1)
    order = len(symmetries)
    group = group_of_table(table, "point group", range(order))
    return group, np.arange(order), f"translations with {order} grid symmetries"


def fit(symmetries: Symmetries, grid: tuple[int, ...]) -> np.ndarray:
    """Which symmetries exchange only axes of equal length."""
    return (np.abs(symmetries) @ grid == grid).all(axis=1)


def move_cells(symmetries: Symmetries, grid: tuple[int, ...]) -> Int[np.ndarray, "order cells"]:
    """Where each cell goes, about the grid's centre."""
    last = np.array(grid)[:, None] - 1
    centred = 2 * np.indices(grid).reshape(len(grid), -1) - last
    return np.ravel_multi_index(tuple(((symmetries @ centred + last) // 2).swapaxes(0, 1)), grid)


def _matches(wanted: np.ndarray, symmetries: Symmetries) -> np.ndarray:
    return (wanted[..., None, :, :] == symmetries).all(axis=(-2, -1))
