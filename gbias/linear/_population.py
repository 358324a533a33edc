"""Short runs of descent from many random starts at once, whose best ends are starts for a search.

A search by itself is drawn to a few minima. Descent finds others, and in a batch each run costs little.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gbias.fourier import Coordinates
from gbias.linear._constraints import Constraints
from gbias.linear._descent import DEFAULT_MOMENTUM, Adaptive
from gbias.linear._losses import log_exponential
from gbias.linear._network import Weights, flatten, unflatten

BetaOf = Callable[[Weights], Coordinates]

_STEPS = 400
_RUNS_A_RESTART, _WEIGHTS_A_RESTART, _MOST_RUNS = 32, 2**13, 4096
_SAME_END = 0.05
_PENALTY = 30


def best_ends(
    constraints: Constraints, beta_of: BetaOf, like: Weights, restarts: int, noise: Callable[[Tensor], Tensor]
) -> list[list[Tensor]]:
    """The distinct ends of least cost. `like` has the shape and size of weights that meet the constraints."""
    shapes, depth, cost = [weight.shape for weight in like], len(like), flatten(like).square().sum().item()
    runs = min(
        restarts * _RUNS_A_RESTART, math.ceil(restarts * _WEIGHTS_A_RESTART / len(flatten(like))), _MOST_RUNS
    )
    weights = torch.cat(
        [noise(w.expand(runs, *w.shape)).flatten(1) * (w.norm() / w.numel() ** 0.5) for w in like], dim=1
    )
    descent = Adaptive(_STEPS, depth, DEFAULT_MOMENTUM, math.inf if constraints.is_exact else 1e6)
    for step in range(_STEPS):
        leaf = weights.detach().requires_grad_()
        betas = beta_of(unflatten(leaf, shapes))
        weights, margins = descent.hold(weights, (betas.flatten(1) @ constraints.rows.T)[..., None])
        if constraints.is_exact:
            # Descent on a fit does not seek the least weights unless they are penalised.
            errors = (margins[..., 0] - constraints.targets).square().mean(dim=1)
            costs = leaf.square().sum(dim=1) + _PENALTY * cost * errors
            log_loss = costs.log()
        else:
            costs = weights.square().sum(dim=1) / margins.amin(dim=(1, 2)).clamp_min(0) ** (2 / depth)
            log_loss = log_exponential(margins)
        weights = descent.step(step, weights, log_loss.detach(), torch.autograd.grad(log_loss.sum(), leaf)[0])
    directions = torch.nn.functional.normalize(betas.detach().flatten(1), dim=1, eps=1e-300)
    ends: list[list[Tensor]] = []
    costs = costs.detach().nan_to_num(math.inf, math.inf)
    while len(ends) < max(restarts // 2, 2) and costs.min().isfinite():
        best = costs.argmin()
        ends.append(unflatten(weights[best], shapes))
        costs = costs.where((directions - directions[best]).norm(dim=1) > _SAME_END, math.inf)
    return ends
