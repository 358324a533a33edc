"""Problem (10), solved directly, as a G-CNN."""

import copy
import math
import warnings
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

import torch
from torch import nn

from gbias.common import ArrayLike, GbiasWarning, as_tensor, to_working_dtype, whole_number
from gbias.fourier import Coordinates
from gbias.linear._adapted import as_network
from gbias.linear._algebra import balanced_filters
from gbias.linear._bounded import BoundedFilters
from gbias.linear._data import Task, read_task
from gbias.linear._gcnn import GCNN
from gbias.linear._least_norm import LeastNorm, Point
from gbias.linear._losses import read_loss
from gbias.linear._network import MAX_DEPTH, Network, count_outputs, read_count
from gbias.linear._prices import Prices
from gbias.linear._stationarity import check_jacobian
from gbias.linear._vectors import Inputs, read_inputs, template_of, vectors_in
from gbias.spaces import SpaceLike

_MOST_RESTARTS = 10_000
_SAME_POINT = 1e-4


@dataclass(frozen=True, eq=False)
class StationaryPoint:
    """One entry of `Solution.points`."""

    model: GCNN
    """A balanced G-CNN at margin 1. Its own prices are the paper's, whichever were given."""
    norm: float
    """Its Schatten norm."""
    starts: int
    """The number of searches that ended here."""
    cost: float
    """What the search minimises: ‖W‖² of this network, or of one with the prices that were given."""


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """What `solve` returns."""

    points: tuple[StationaryPoint, ...]
    """The distinct stationary points that were found, the least cost first.

    Beyond depth 2, or with `support`, there may be others of lower cost.
    """
    lower_bound: float | None
    """At depth 1 and 2, a norm that no β is below. None if deeper, or with `support` or `prices`."""
    converged: bool
    """Whether any search ended at a stationary point. If none did, `solve` warns."""
    _is_optimum: bool
    _is_fit: bool
    _shows_cost: bool

    @property
    def model(self) -> GCNN:
        """The network at the point of least cost."""
        return self.points[0].model

    @property
    def norm(self) -> float:
        """The Schatten norm of that network, at margin 1."""
        return self.points[0].norm

    @property
    def cost(self) -> float:
        """The least squared length of the weights that was found."""
        return self.points[0].cost

    def __repr__(self) -> str:
        setting = f"on {self.model._input_space()!r} at depth {self.model.depth}"
        if not self.converged:
            return f"No stationary point was reached {setting}. The best has {self._describe(self.points[0])}."
        if self._is_optimum:
            bound = "" if self.lower_bound is None else f", lower bound {self.lower_bound:.8g}"
            return f"Optimum {setting}: {self._describe(self.points[0])}{bound}"
        lines = [
            f"  {self._describe(p)}, from {p.starts} start{'s' if p.starts > 1 else ''}" for p in self.points
        ]
        figure = "cost" if self._shows_cost else "norm"
        return "\n".join([f"Stationary points {setting}. There may be others of lower {figure}.", *lines])

    def _describe(self, point: StationaryPoint) -> str:
        cost = f"cost {point.cost:.8g} and " if self._shows_cost else ""
        return f"{cost}norm {point.norm:.8g} {'at an exact fit' if self._is_fit else 'at margin 1'}"


@torch.inference_mode(False)
@torch.enable_grad()
def solve(
    group: SpaceLike,
    x: Inputs,
    y: ArrayLike,
    depth: int = 2,
    *,
    classes: int = 2,
    restarts: int = 8,
    seed: int = 0,
    loss: str = "exponential",
    support: ArrayLike | Set[int] | None = None,
    channels: int | None = None,
    start: nn.Module | ArrayLike | None = None,
    prices: Mapping[str, float] | None = None,
) -> Solution:
    """A stationary point of problem (10): the least 2/depth-Schatten norm of β with every margin at least 1.

    Args:
        group: A group or its name, or any other space.
        x: The data, as for `train`.
        y: The labels or targets.
        depth: L. Up to 2 the problem is convex, and the point is its optimum.
        classes: The number of classes.
        restarts: The number of searches, beyond depth 2 or with `support`.
        seed: Fixes their starts.
        loss: With "squared", β must fit the targets, and those that no β fits to 1e-5 are refused. The other
            losses all give the same problem.
        support: As for `GCNN`. The search is then for the least weights, problem (11), which is not convex.
        channels: With `support`, the number of hidden channels.
        start: A linear model or its β, for one search from there in place of the restarts. It takes a trained
            network to the stationary point that it was approaching. With `support` it is a `GCNN` with that
            support.
        prices: One for each irrep by its label, as from `certify`, in place of the paper's.

    Returns:
        The distinct stationary points that were found, each with its network and its norm.

    Examples:
        >>> from gbias import groups, linear
        >>> round(linear.solve(groups.cyclic(4), [[1, 0, 0, 0], [0, 0, 1, 0]], [1, 0]).norm, 6)
        4.0
    """
    depth, restarts = read_count(depth, "depth", MAX_DEPTH), read_count(restarts, "restarts", _MOST_RESTARTS)
    is_regression, data = read_loss(loss) == "squared", read_inputs(x)
    vectors, like = vectors_in(group, data), to_working_dtype(template_of(data))
    outputs = count_outputs(classes, max(math.prod(as_tensor(y, "y").shape[1:]), 1) if is_regression else None)
    check_jacobian(data, outputs if is_regression else max(outputs - 1, 1), depth * vectors.size)
    task = read_task(data, y, vectors, None, outputs, None, is_regression)
    fourier, paid = vectors.fourier, Prices.of_the_paper(vectors.fourier, depth)
    if prices is not None:
        paid = Prices.from_labels(prices, vectors.group, fourier, depth)
    blank = GCNN(
        vectors.space,
        depth,
        channels=channels,
        in_channels=task.x.shape[1],
        outputs=outputs,
        support=support,
        seed=0,
        dtype=like.dtype,
        device=like.device,
    )
    is_bounded = isinstance(blank._prices(), str)
    if is_bounded and prices is not None:
        raise ValueError("Narrow filters have no prices. Leave support or prices out.")
    if not is_bounded and blank.channels < (enough := blank._channels_for_any_beta()):
        raise ValueError(f"Full-width filters need {enough} channels to give any β. Leave channels out.")
    in_units = replace(task, x=paid.times_units(vectors.to_fourier(task.x)))
    problem = LeastNorm(in_units, fourier, whole_number(seed, "seed", minimum=0))
    if is_bounded:
        found = BoundedFilters(problem, blank).points(restarts, start)
    else:
        beta = None if start is None else paid.over_units(_read_start(start, x, blank, task))
        found = problem.points(depth, restarts, beta)
    found.sort(key=lambda point: point.log_cost)
    stationary = [point for point in found if point.is_stationary]
    if not stationary:
        message = (
            "The search reached no stationary point. certify(solution.model, x, y) says how far off it is."
        )
        warnings.warn(message, GbiasWarning, stacklevel=4)
    points = []
    for point, starts in _distinct(stationary or found[:1]):
        model, beta = copy.deepcopy(blank), paid.times_units(point.beta)
        model._load(
            point.weights or model._from_coordinates(balanced_filters(fourier, beta, depth, model.channels))
        )
        points.append(
            StationaryPoint(model, math.exp(problem.log_norm(beta, depth)), starts, math.exp(point.log_cost))
        )
    is_optimum = bool(stationary) and found[0].lower_bound is not None
    bound = found[0].lower_bound if prices is None else None
    return Solution(
        tuple(points), bound, bool(stationary), is_optimum, is_regression, is_bounded or prices is not None
    )


def _read_start(start: nn.Module | ArrayLike, x: Inputs, blank: GCNN, task: Task) -> Coordinates:
    shape = (blank._outputs, blank.in_channels, *blank.space.shape)
    if isinstance(start, nn.Module):
        network = as_network(start, x, None if isinstance(start, Network) else blank.space)
        if network.relu:
            raise ValueError("A ReLU network has no single β to start from. Pass a linear one.")
        start = network._vectors.to_signal(network._linearize(network._double_weights()))
    beta = as_tensor(start, "start").detach()
    if beta.is_complex() or beta.squeeze().shape != tuple(length for length in shape if length > 1):
        raise ValueError(
            "start must be a linear model or its real β, for this task: expected the shape "
            f"{tuple(blank.linearization().shape)}, received {tuple(beta.shape)}."
        )
    if not beta.isfinite().all():
        raise ValueError("start has NaN or infinite entries. Leave it out.")
    return blank._vectors.fourier.coordinates(beta.to(task.x).reshape(shape))


def _distinct(points: list[Point]) -> list[tuple[Point, int]]:
    clusters: list[list[Point]] = []
    for point in points:
        near = (c for c in clusters if (c[0].beta - point.beta).norm() <= _SAME_POINT * point.beta.norm())
        if cluster := next(near, None):
            cluster.append(point)
        else:
            clusters.append([point])
    return [(cluster[0], len(cluster)) for cluster in clusters]
