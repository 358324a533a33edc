"""Problem (10): the least Schatten norm of β with margins of at least 1."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import Coordinates, real_fourier
from gbias.groups import SampledGroup, check_entries
from gbias.linear._algebra import balanced_factors, log_schatten_norm, map_singular_values, operator_norm
from gbias.linear._data import Task
from gbias.linear._lagrangian import Lagrangian
from gbias.linear._separability import check_separable, separator
from gbias.linear._vectors import vectors_on
from gbias.spectra import DOUBLE_PRECISION_FLOOR

_GAP, _ESCAPES = 1e-7, 12


@dataclass(frozen=True)
class Point:
    """β at margin 1. `lower_bound` is one on the least norm, where the problem is convex."""

    beta: Coordinates
    log_norm: float
    is_stationary: bool
    lower_bound: float | None = None


class MaxMargin:
    """Searches the weights of problem (11), in which the norm is smooth. Its minima are those of (10)."""

    def __init__(self, task: Task, group: SampledGroup, seed: int = 0) -> None:
        check_separable(task)
        self.fourier, self._task = real_fourier(group), task
        constraints = task.constraints(vectors_on(group).to_fourier(task.x))
        self._rows, self._shape = constraints.flatten(1), constraints.shape[1:]
        self._random = torch.Generator().manual_seed(seed)

    def optimum(self, depth: int) -> Point:
        """At depth 1 or 2."""
        beta = separator(self._task, self._rows).view(self._shape)
        for _ in range(_ESCAPES):
            point, lagrangian = self._descend(beta, depth)
            running = lagrangian.multipliers
            lagrangian.refit_multipliers()
            # Where they are not unique, the refitted ones may give the poorer bound.
            multipliers = max(running, lagrangian.multipliers, key=lambda some: self.dual_bound(some, depth))
            bound = self.dual_bound(multipliers, depth)
            gap = point.log_norm - math.log(max(bound, 1e-300))
            if gap <= _GAP or not point.is_stationary:
                break
            # A saddle of (11): some direction died early, and the dual's excess over 1 shows which.
            excess = map_singular_values(self.fourier, self._pull(multipliers), lambda s: (s > 1 + _GAP).to(s))
            beta = point.beta + excess * (0.03 * point.beta.norm() / excess.norm().clamp_min(1e-300))
        return Point(point.beta, point.log_norm, gap <= 10 * _GAP, bound)

    def stationary_point(self, depth: int, start: Coordinates | None = None) -> Point:
        """Without `start`, from the separator that is shortest in a random metric."""
        if start is None:
            metric = self._noise(self._rows[0]).exp()
            start = (metric * separator(self._task, self._rows * metric)).view(self._shape)
        return self._descend(start, depth)[0]

    def dual_bound(self, multipliers: Float[Tensor, " margins"], depth: int) -> float:
        """For any α ≥ 0 and Z = Σ α y x, Σ α ≤ ⟨β, Z⟩ ≤ ‖β̂‖ ‖Ẑ‖ / |G|, in the Schatten norm and its dual."""
        pull, order = self._pull(multipliers), self.fourier.group._mass
        dual_norm = operator_norm(self.fourier, pull) if depth == 2 else math.sqrt(order) * pull.norm().item()
        return order * multipliers.sum().item() / dual_norm if dual_norm else 0.0

    def _pull(self, multipliers: Tensor) -> Coordinates:
        return (multipliers @ self._rows).view(self._shape)

    def _descend(self, start: Coordinates, depth: int) -> tuple[Point, Lagrangian]:
        factors = balanced_factors(self.fourier, start, depth)
        size = sum(filters.numel() for filters in factors)
        check_entries(len(self._rows) * size, "The margins' Jacobian", "Use fewer samples or classes.")
        # Symmetric data gives a symmetric start, from which a search could end on a saddle.
        shaken = [w + self._noise(w) * (1e-4 * w.square().mean().sqrt()) for w in factors]
        lagrangian = Lagrangian(self.fourier, self._rows, shaken)
        is_stationary = lagrangian.converge()
        beta = lagrangian.beta if (self._rows @ lagrangian.beta.flatten()).min() > 0 else start
        beta = beta / (self._rows @ beta.flatten()).min()
        log_norm = log_schatten_norm(self.fourier, beta, 2 / depth, DOUBLE_PRECISION_FLOOR).item()
        return Point(beta, log_norm, is_stationary), lagrangian

    def _noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self._random, dtype=like.dtype, device="cpu").to(like.device)
