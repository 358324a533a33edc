"""Problem (10), solved directly, as a G-CNN."""

import math
import warnings
from dataclasses import dataclass

import torch

from gbias.common import ArrayLike, GbiasWarning, to_working_dtype, whole_number
from gbias.groups import GroupLike, as_group
from gbias.linear._algebra import balanced_factors
from gbias.linear._data import read_task
from gbias.linear._gcnn import GCNN
from gbias.linear._max_margin import MaxMargin, Point
from gbias.linear._network import MAX_DEPTH, read_count
from gbias.linear._stationarity import check_jacobian
from gbias.linear._vectors import Inputs, read_inputs, template_of, vectors_on

_MOST_RESTARTS = 10_000
_SAME_POINT = 1e-4


@dataclass(frozen=True, eq=False)
class StationaryPoint:
    """A balanced G-CNN at margin 1, its Schatten norm, and the number of starts that ended there."""

    model: GCNN
    norm: float
    starts: int


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """What `solve` returns. `points` are the distinct stationary points found, the least norm first.

    At depth 1 and 2 no β has a norm below `lower_bound`. Deeper there is no such bound, and it is None.
    """

    points: tuple[StationaryPoint, ...]
    lower_bound: float | None
    converged: bool

    @property
    def model(self) -> GCNN:
        """The network at the point of least norm."""
        return self.points[0].model

    @property
    def norm(self) -> float:
        """The least Schatten norm found, at margin 1."""
        return self.points[0].norm

    def __repr__(self) -> str:
        setting = f"on {self.model.group!r} at depth {self.model.depth}"
        if not self.converged:
            return f"No stationary point was reached {setting}. The best norm at margin 1 is {self.norm:.8g}."
        if self.lower_bound is not None:
            return f"Optimum {setting}: norm {self.norm:.8g} at margin 1, lower bound {self.lower_bound:.8g}"
        lines = [
            f"  norm {p.norm:.8g} at margin 1, from {p.starts} start{'s' * (p.starts > 1)}" for p in self.points
        ]
        return "\n".join([f"Stationary points {setting}. There may be others of less norm.", *lines])


@torch.inference_mode(False)
@torch.enable_grad()
def solve(
    group: GroupLike,
    x: Inputs,
    y: ArrayLike,
    depth: int = 2,
    *,
    classes: int = 2,
    restarts: int = 8,
    seed: int = 0,
) -> Solution:
    """A stationary point of problem (10): the least 2/depth-Schatten norm of β with every margin at least 1.

    Args:
        group: A group or its name.
        x: The data, as for `train`.
        y: The labels, (samples,).
        depth: L. Up to 2 the problem is convex, and the point is its optimum.
        classes: The number of classes.
        restarts: Beyond depth 2, the number of searches. They start from the optimum of depth 2, and from
            random separators.
        seed: Fixes those separators.

    Returns:
        The distinct stationary points that were found, each with its network and its norm.

    Examples:
        >>> from gbias import groups, linear
        >>> round(linear.solve(groups.cyclic(4), [[1, 0, 0, 0], [0, 0, 1, 0]], [1, 0]).norm, 6)
        4.0
    """
    depth, restarts = read_count(depth, "depth", MAX_DEPTH), read_count(restarts, "restarts", _MOST_RESTARTS)
    group, classes, data = as_group(group), whole_number(classes, "classes", minimum=2), read_inputs(x)
    check_jacobian(data, classes, depth * vectors_on(group).size)
    task = read_task(data, y, group, None, classes, None)
    problem = MaxMargin(task, group, whole_number(seed, "seed", minimum=0))
    found = [problem.optimum(min(depth, 2))]
    if depth > 2:
        found = [problem.stationary_point(depth, start) for start in (found[0].beta, *[None] * (restarts - 1))]
    found.sort(key=lambda point: point.log_norm)
    stationary = [point for point in found if point.is_stationary]
    if not stationary:
        message = (
            "The search reached no stationary point. certify(solution.model, x, y) says how far off it is."
        )
        warnings.warn(message, GbiasWarning, stacklevel=4)
    like, points = to_working_dtype(template_of(data)), []
    for point, starts in _distinct(stationary or found[:1]):
        model = GCNN(
            group,
            depth,
            in_channels=task.x.shape[1],
            classes=classes,
            seed=0,
            dtype=like.dtype,
            device=like.device,
        )
        model._load(balanced_factors(problem.fourier, point.beta, depth))
        points.append(StationaryPoint(model, math.exp(point.log_norm), starts))
    return Solution(tuple(points), found[0].lower_bound, bool(stationary))


def _distinct(points: list[Point]) -> list[tuple[Point, int]]:
    clusters: list[list[Point]] = []
    for point in points:
        near = (c for c in clusters if (c[0].beta - point.beta).norm() <= _SAME_POINT * point.beta.norm())
        if cluster := next(near, None):
            cluster.append(point)
        else:
            clusters.append([point])
    return [(cluster[0], len(cluster)) for cluster in clusters]
