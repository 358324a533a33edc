"""L-BFGS around a given inverse Hessian.

torch's and scipy's take no preconditioner, and stop at about 1e-8, where a function's values no longer differ.
"""

import math
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

Vector = Float[Tensor, " size"]
Function = Callable[[Vector], tuple[float, Vector]]

_MEMORY = 40
_TRIALS = 40
_VALUE_NOISE = 1e-9  # Relative. A thin margin is a small difference of large numbers.


class QuasiNewton:
    """Keeps its estimate of the curvature from one function to the next."""

    def __init__(self, x: Vector) -> None:
        # Rings, in which the newest pair replaces the oldest. `_rows` lists those in use, oldest first.
        self._moves, self._changes = x.new_empty(2, _MEMORY, len(x))
        self._products = x.new_zeros(_MEMORY, _MEMORY)
        self._rows: list[int] = []

    def minimise(
        self, function: Function, x: Vector, precondition: Callable[[Vector], Vector], target: float, steps: int
    ) -> tuple[Vector, bool]:
        """The point reached, and whether the search can go no further or its gradient is below `target`."""
        value, gradient = function(x)
        for _ in range(steps):
            if gradient.norm() <= target:
                return x, True
            found = _wolfe_search(function, x, value, gradient, -self._solve(gradient, precondition))
            if found is None:
                was_fresh, self._rows = not self._rows, []
                return x, was_fresh
            self._remember(found[0] - x, found[2] - gradient)
            x, value, gradient = found
        return x, False

    def _remember(self, move: Vector, change: Vector) -> None:
        row = self._rows.pop(0) if len(self._rows) == _MEMORY else len(self._rows)
        self._rows.append(row)
        self._moves[row], self._changes[row] = move, change
        self._products[: len(self._rows), row] = self._moves[: len(self._rows)] @ change

    def _solve(self, gradient: Vector, precondition: Callable[[Vector], Vector]) -> Vector:
        """The two loops of the usual recursion, each as one triangular solve."""
        by_age = torch.tensor(self._rows, dtype=torch.int64, device=gradient.device)
        by_row = by_age.argsort()
        moves, changes = self._moves[: len(by_age)], self._changes[: len(by_age)]
        products = self._products[by_age[:, None], by_age]
        first = torch.linalg.solve_triangular(products, (moves @ gradient)[by_age, None], upper=True)[:, 0]
        direction = precondition(gradient - first[by_row] @ changes)
        misfit = products.diagonal() * first - (changes @ direction)[by_age]
        second = torch.linalg.solve_triangular(products.T, misfit[:, None], upper=False)[:, 0]
        return direction + second[by_row] @ moves


def _wolfe_search(
    function: Function, x: Vector, value: float, gradient: Vector, direction: Vector
) -> tuple[Vector, float, Vector] | None:
    slope = (gradient @ direction).item()
    short, long, length = 0.0, math.inf, 1.0
    for _ in range(_TRIALS if slope < 0 else 0):
        point = x + length * direction
        new_value, new_gradient = function(point)
        new_slope = (new_gradient @ direction).item()
        # Where the values differ by round-off alone, the slopes still show a descent.
        is_flat = new_value <= value + _VALUE_NOISE * abs(value) and new_slope <= -0.8 * slope
        if not (new_value < value + 1e-4 * length * slope or is_flat):
            long = length
        elif new_slope < 0.9 * slope:
            short = length
        else:
            return point, new_value, new_gradient
        length = 3 * short if long == math.inf else (short + long) / 2 if short else long / 4
    return None
