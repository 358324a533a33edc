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
        self._moves = self._changes = x.new_zeros(0, len(x))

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
                was_fresh = not len(self._moves)
                self._moves = self._changes = self._moves[:0]
                return x, was_fresh
            self._moves = torch.cat([self._moves[1 - _MEMORY :], (found[0] - x)[None]])
            self._changes = torch.cat([self._changes[1 - _MEMORY :], (found[2] - gradient)[None]])
            x, value, gradient = found
        return x, False

    def _solve(self, gradient: Vector, precondition: Callable[[Vector], Vector]) -> Vector:
        """The two loops of the usual recursion, each as one triangular solve."""
        products = self._moves @ self._changes.T
        first = torch.linalg.solve_triangular(products, (self._moves @ gradient)[:, None], upper=True)[:, 0]
        direction = precondition(gradient - first @ self._changes)
        misfit = products.diagonal() * first - self._changes @ direction
        return (
            direction
            + torch.linalg.solve_triangular(products.T, misfit[:, None], upper=False)[:, 0] @ self._moves
        )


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
