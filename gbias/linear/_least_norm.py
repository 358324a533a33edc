"""Problem (10): the least Schatten norm of β with margins of at least 1, or with an exact fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from gbias.fourier import Coordinates, RealTransform
from gbias.groups import check_entries
from gbias.linear._algebra import (
    balanced_factors,
    compose,
    log_least_weights,
    log_schatten_norm,
    map_singular_values,
    operator_norm,
)
from gbias.linear._constraints import Constraints, PerRow
from gbias.linear._data import Task
from gbias.linear._lagrangian import Lagrangian
from gbias.linear._network import Weights
from gbias.linear._population import BetaOf, best_ends
from gbias.spectra import DOUBLE_PRECISION_FLOOR

_GAP, _ESCAPES = 1e-7, 12
_FIRMNESS = (10, 1000)


@dataclass(frozen=True)
class Point:
    """A β that meets the constraints. `lower_bound` is one on the least norm, where the problem is convex."""

    beta: Coordinates
    log_cost: float
    """Of ‖W‖²."""
    is_stationary: bool
    lower_bound: float | None = None
    weights: Weights = ()
    """Where they are not the balanced factors of β."""


class LeastNorm:
    """Searches the weights of problem (11), in which the norm is smooth. Its minima are those of (10).

    The task is in Fourier coordinates.
    """

    def __init__(self, task: Task, fourier: RealTransform, seed: int = 0) -> None:
        self.fourier, self.constraints = fourier, Constraints(task)
        self._random = torch.Generator().manual_seed(seed)

    def points(self, depth: int, restarts: int, start: Coordinates | None) -> list[Point]:
        """One for each search."""
        if depth <= 2:
            return [self.optimum(depth, start)]
        if start is not None:
            return [self._point_near(start, depth)]
        convex = self.optimum(2).beta
        found = [
            self._descend(self._random_start() if index else convex, depth)[0] for index in range(restarts)
        ]
        beta_of, like = self._factors(convex, depth)
        ends = best_ends(self.constraints, beta_of, like, restarts, self.noise)
        return with_any_better(found, [self._point_near(beta_of(end), depth) for end in ends])

    def optimum(self, depth: int, start: Coordinates | None = None) -> Point:
        """At depth 1 or 2."""
        constraints = self.constraints
        beta = (
            constraints.shortest(constraints.rows).view(constraints.shape)
            if start is None
            else constraints.met_by(start)
        )
        for _ in range(_ESCAPES):
            point, lagrangian = self._descend(beta, depth)
            running = lagrangian.multipliers
            lagrangian.refit_multipliers()
            # Where they are not unique, the refitted ones may give the poorer bound.
            multipliers = max(running, lagrangian.multipliers, key=lambda some: self._dual_bound(some, depth))
            bound = self._dual_bound(multipliers, depth)
            gap = self.log_norm(point.beta, depth) - math.log(max(bound, 1e-300))
            if gap <= _GAP or not point.is_stationary:
                break
            # A saddle of (11): some direction died early, and the dual's excess over 1 shows which.
            pull = constraints.pull(multipliers)
            excess = map_singular_values(self.fourier, pull, lambda s: (s > 1 + _GAP).to(s))
            beta = point.beta + excess * (0.03 * point.beta.norm() / excess.norm().clamp_min(1e-300))
        return replace(point, is_stationary=gap <= 10 * _GAP, lower_bound=bound)

    def log_norm(self, beta: Coordinates, depth: int) -> float:
        return log_schatten_norm(self.fourier, beta, 2 / depth, DOUBLE_PRECISION_FLOOR).item()

    def search(self, beta_of: BetaOf, start: Weights, firmness: float | None) -> tuple[Lagrangian, bool]:
        """Over any weights, and whether it ended at a stationary point."""
        size = sum(filters.numel() for filters in start)
        check_entries(
            len(self.constraints.rows) * size, "The margins' Jacobian", "Use fewer samples or classes."
        )
        # Symmetric data gives a symmetric start, from which a search could end on a saddle.
        shaken = [w + self.noise(w) * (1e-4 * w.square().mean().sqrt()) for w in start]
        lagrangian = Lagrangian(self.constraints, beta_of, shaken)
        if firmness:
            lagrangian.stay_near(firmness)
        return lagrangian, lagrangian.converge(self.noise)

    def noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self._random, dtype=like.dtype, device="cpu").to(like.device)

    def _random_start(self) -> Coordinates:
        """The β that is shortest in a random metric."""
        rows = self.constraints.rows
        metric = self.noise(rows[0]).exp()
        return (metric * self.constraints.shortest(rows * metric)).view(self.constraints.shape)

    def _point_near(self, start: Coordinates, depth: int) -> Point:
        start = self.constraints.met_by(start)
        return no_worse_than(
            self._log_cost(start, depth), lambda firmness: self._descend(start, depth, firmness)[0]
        )

    def _dual_bound(self, multipliers: PerRow, depth: int) -> float:
        """For any α ≥ 0 and Z = Σ α y x, Σ α ≤ ⟨β, Z⟩ ≤ ‖β̂‖ ‖Ẑ‖ / |G|, in the Schatten norm and its dual."""
        pull, order = self.constraints.pull(multipliers), self.fourier.mass
        dual_norm = operator_norm(self.fourier, pull) if depth == 2 else math.sqrt(order) * pull.norm().item()
        total = (multipliers @ self.constraints.targets).item()
        return self.fourier.gain * order * max(total, 0) / dual_norm if dual_norm else 0.0

    def _factors(self, beta: Coordinates, depth: int) -> tuple[BetaOf, Weights]:
        layers = balanced_factors(self.fourier, beta, depth)
        packings = [self.fourier.reshaped([blocks.shape[-2:] for blocks in layer]) for layer in layers]
        factors = [packing.from_blocks(layer) for packing, layer in zip(packings, layers, strict=True)]
        return partial(compose, self.fourier, packings=packings), factors

    def _descend(
        self, start: Coordinates, depth: int, firmness: float | None = None
    ) -> tuple[Point, Lagrangian]:
        lagrangian, is_stationary = self.search(*self._factors(start, depth), firmness)
        beta = self.constraints.met_by(lagrangian.beta if lagrangian.beta.isfinite().all() else start)
        return Point(beta, self._log_cost(beta, depth), is_stationary), lagrangian

    def _log_cost(self, beta: Coordinates, depth: int) -> float:
        return log_least_weights(self.fourier, depth, self.log_norm(beta, depth))


def no_worse_than(log_cost: float, search: Callable[[float], Point]) -> Point:
    """A search from a start of this cost, which is held more firmly if it strays to a worse minimum."""
    for firmness in _FIRMNESS:
        point = search(firmness)
        if point.log_cost <= log_cost + _GAP or not point.is_stationary:
            break
    return point


def with_any_better(found: list[Point], others: list[Point]) -> list[Point]:
    """The best of the others takes the place of the worst that was found, if it beats them all."""

    def rank(point: Point) -> float:
        return point.log_cost if point.is_stationary else math.inf

    found = sorted(found, key=rank)
    best = min(others, key=rank, default=found[0])
    return [best, *found[:-1]] if rank(best) < rank(found[0]) - _GAP else found
