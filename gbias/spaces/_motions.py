"""The motion of space that an element stands for, as a matrix on a grid's axes or on the user's x, y and z."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from gbias.spaces._movers import Element, GridMover, Mover
from gbias.spaces._planar import PlanarAction, turns_by

_E3NN_FRAME = np.eye(3)[[2, 0, 1]]
_ESCNN_FRAME = np.diag([1.0, -1, -1])[:, ::-1]  # An array's axes are its -z, -y and x.


@dataclass(frozen=True, eq=False)
class Listed:
    """A finite group's. Each stands for so many `shifts`."""

    motions: np.ndarray
    shifts: int = 1

    def motion(self, element: Element) -> np.ndarray:
        return self.motions[int(element) // self.shifts]

    def element(self, motion: np.ndarray) -> Element | None:
        if motion.shape != self.motions.shape[1:]:
            return None
        found = np.flatnonzero(np.abs(self.motions - motion).max(axis=(1, 2)) < 1e-6)
        return int(found[0]) * self.shifts if len(found) == 1 else None


@dataclass(frozen=True, eq=False)
class Framed:
    """A Lie group's. `frame` takes the coordinates of space to those that its matrices are written in."""

    frame: np.ndarray
    has_reflections: bool

    def motion(self, element: Element) -> np.ndarray:
        return self.frame.T @ np.asarray(element) @ self.frame

    def element(self, motion: np.ndarray) -> Element | None:
        if motion.shape != self.frame.shape or (np.linalg.det(motion) < 0 and not self.has_reflections):
            return None
        return torch.from_numpy(self.frame @ motion @ self.frame.T)


Motions = Listed | Framed


def motions_of(mover: Mover, other: Mover, declared: Iterable[PlanarAction]) -> list[Motions]:
    """Each way to read its elements beside `other`. `declared` says how a model's groups move its grids.

    There is none for a finite group that is known only by its products.
    """
    if isinstance(mover, GridMover):
        return [Listed(mover.symmetries, mover.shifts)]
    own, lie = mover.action._planar, mover.lie
    is_beside_grid = isinstance(other, GridMover) or other.action._planar is not None
    planar = [own] if own else declared if is_beside_grid and is_foreign(mover) else []
    if lie is None:
        sampled = (each.sample(1) for each in planar if each.continuous is None)
        return [Listed(moves) for moves in _distinct(m for group, m, _ in sampled if group is mover.finite)]
    size = 2 if "2" in lie.symbol else 3
    alike = (each for each in planar if each.continuous and each.continuous(0).symbol == lie.symbol)
    frames = _distinct(map(_frame_of, alike))
    if frames or mover.action.frame is not None:
        frames = frames or [np.asarray(mover.action.frame, dtype=float)]
    elif is_beside_grid and is_foreign(mover):
        # In the plane, escnn's mirror may be any of the grid's.
        frames = (
            list(turns_by(np.arange(4 if lie.symbol == "O(2)" else 1) * np.pi / 4))
            if size == 2
            else [_ESCNN_FRAME]
        )
    elif size == 3 and mover.action._is_band_limited and _is_of_e3nn(other):
        # gbias's coefficients on the sphere are e3nn's on its grid, whose axes have other names.
        frames = [_E3NN_FRAME, np.eye(3)]
    return [Framed(frame, lie.symbol[0] == "O") for frame in frames or [np.eye(size)]]


def is_foreign(mover: Mover) -> bool:
    return not type(mover.action).__module__.startswith("gbias.")


def _is_of_e3nn(mover: Mover) -> bool:
    return mover.action.frame is not None or (mover.lie is not None and mover.lie.is_e3nn)


def _frame_of(planar: PlanarAction) -> np.ndarray:
    """From how it makes a quarter turn, and the mirror that keeps its first axis."""
    moves = planar.sample(4)[1]
    first = np.linalg.eigh(moves[4])[1][:, 1] if len(moves) > 4 else np.array([1.0, 0])
    return np.stack([first, moves[1] @ first])


def _distinct(arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
    return list({(array.round(6) + 0).tobytes(): array for array in arrays}.values())


def reversed_axes(mover: Mover) -> list[int]:
    """Those of a grid that some element reverses, counted from the last."""
    if not isinstance(mover, GridMover):
        return [] if mover.action._planar is None else [-2, -1]
    return (np.flatnonzero((mover.symmetries < 0).any(axis=(0, 1))) - len(mover.grid)).tolist()


def describe_motion(matrix: np.ndarray) -> str:
    """In the plane, the first axis points down and the second to the right."""
    size, is_mirror = len(matrix), np.linalg.det(matrix) < 0
    if np.allclose(matrix, np.eye(size)):
        return "identity"
    if size == 2 and not is_mirror:
        return f"turn by {math.degrees(math.atan2(matrix[1, 0], matrix[0, 0])) % 360:.4g} degrees"
    if size == 2:
        angle = round(math.degrees(math.atan2(matrix[1, 0], matrix[0, 0])) / 2, 1) % 180
        names = {0: "left-right", 90: "up-down", 45: "in the diagonal", 135: "in the antidiagonal"}
        return f"mirror {names.get(angle, f'at {angle:.4g} degrees')}"  # type: ignore[call-overload]
    if np.allclose(matrix, matrix.round()):
        images = (f"{'-' * int(row.sum() < 0)}{np.abs(row).argmax()}" for row in matrix)
        return f"axes {', '.join(images)}"
    angle = math.degrees(math.acos(np.clip((np.trace(matrix) * (-1) ** is_mirror - 1) / 2, -1, 1)))
    return f"{'inversion and ' if is_mirror else ''}turn by {angle:.4g} degrees"
