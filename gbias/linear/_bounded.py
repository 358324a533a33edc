"""Problem (11) for filters of bounded support. Their cost is no norm of β, so the search is over them."""

import math
from functools import partial

import torch
from torch import Tensor

from gbias.fourier import Coordinates
from gbias.linear._gcnn import GCNN
from gbias.linear._least_norm import LeastNorm, Point, no_worse_than, with_any_better
from gbias.linear._network import Weights, flatten
from gbias.linear._population import best_ends


class BoundedFilters:
    """`network` gives the shape."""

    def __init__(self, problem: LeastNorm, network: GCNN) -> None:
        self._problem, self._network, self._constraints = problem, network, problem.constraints

    def points(self, restarts: int, start: object) -> list[Point]:
        """One for each search."""
        network, noise = self._network, self._problem.noise
        if start is not None:
            if not isinstance(start, GCNN) or start.extra_repr() != network.extra_repr():
                raise ValueError(
                    f"With support, start must be a network like the one sought: GCNN({network.extra_repr()})."
                )
            return [self._point_near([w.to(self._constraints.rows.device) for w in start._double_weights()])]
        starts = (self._completed(list(map(noise, network._double_weights()))) for _ in range(restarts))
        found = list(map(self._descend, starts))
        ends = best_ends(self._constraints, self._beta_of, found[0].weights, restarts, noise)
        return with_any_better(found, list(map(self._point_near, ends)))

    def _point_near(self, start: Weights) -> Point:
        start = self._completed(start)
        return no_worse_than(_log_cost(start), partial(self._descend, start))

    def _descend(self, start: Weights, firmness: float | None = None) -> Point:
        lagrangian, is_stationary = self._problem.search(self._beta_of, start, firmness)
        weights = self._completed(
            lagrangian.layers if is_stationary or self._constraints.scale_of(lagrangian.beta) else start
        )
        return Point(self._beta_of(weights), _log_cost(weights), is_stationary, weights=weights)

    def _beta_of(self, weights: Weights) -> Coordinates:
        return self._network._vectors.to_fourier(self._network._linearize(weights))

    def _completed(self, weights: Weights) -> list[Tensor]:
        """With a last layer that meets the constraints, if it did not, and with layers of one length."""
        (*hidden, last), constraints = weights, self._constraints
        if scale := constraints.scale_of(self._beta_of(weights)):
            last = last / scale
        else:
            # A little noise, since a hidden filter may have lost an irrep that the constraints need.
            hidden = [w + self._problem.noise(w) * (1e-2 * w.square().mean().sqrt() or 1) for w in hidden]
            copies = last.expand(len(constraints.rows), *last.shape).requires_grad_()
            (rows,) = torch.autograd.grad(self._beta_of([*hidden, copies]).flatten(1), copies, constraints.rows)
            last = constraints.shortest(rows.flatten(1)).view_as(last)
        length = torch.stack([weight.norm() for weight in (*hidden, last)]).log().mean().exp()
        return [weight * (length / weight.norm()) for weight in (*hidden, last)]


def _log_cost(weights: Weights) -> float:
    return math.log(flatten(weights).square().sum().item())
