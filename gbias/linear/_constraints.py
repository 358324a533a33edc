"""The β that a task allows: those with margins of at least 1, or those that fit the targets."""

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import Coordinates
from gbias.linear._data import Task
from gbias.linear._separability import FITTED, check_separable, independent_equations, separator

PerRow = Float[Tensor, " rows"]


class Constraints:
    """`rows` · β is at least `targets`, or equals them if `is_exact`. The targets have a mean square of 1."""

    def __init__(self, task: Task) -> None:
        self.is_exact = task.targets is not None
        if self.is_exact:
            task = independent_equations(task)
        else:
            check_separable(task)
        rows, self._task = task.constraints(task.x), task
        targets = rows.new_ones(len(rows)) if task.targets is None else task.targets.flatten()
        scale = targets.square().mean().sqrt()
        self.rows, self.targets, self.shape = rows.flatten(1) / scale, targets / scale, rows.shape[1:]

    def shortfall(self, beta: Coordinates) -> Float[Tensor, "... rows"]:
        return self.targets - beta.flatten(-3) @ self.rows.T

    def clip(self, multipliers: PerRow) -> PerRow:
        """Those of an inequality are not negative."""
        return multipliers if self.is_exact else multipliers.relu()

    def pull(self, multipliers: PerRow) -> Coordinates:
        """Z = Σ α y x."""
        return (multipliers @ self.rows).view(self.shape)

    def scale_of(self, beta: Coordinates) -> float:
        """What to divide β by so that it is allowed, or 0 if nothing will do."""
        if self.is_exact:
            return float(self.shortfall(beta).square().mean().sqrt() <= FITTED)
        return max((self.rows @ beta.flatten()).min().item(), 0)

    def met_by(self, beta: Coordinates) -> Coordinates:
        """β scaled to margin 1, after a correction if no scale would meet the constraints."""
        if not self.scale_of(beta):
            shortfall = self.shortfall(beta)
            if self.is_exact:
                beta = beta + (torch.linalg.pinv(self.rows) @ shortfall).view_as(beta)
            else:
                beta = beta + (self.shortest(self.rows) * shortfall.max()).view_as(beta)
        return beta / (self.scale_of(beta) or 1)

    def shortest(self, rows: Float[Tensor, "rows size"]) -> Float[Tensor, " size"]:
        """A short vector that meets the constraints, whose rows are given in other coordinates."""
        return torch.linalg.pinv(rows) @ self.targets if self.is_exact else separator(self._task, rows)
