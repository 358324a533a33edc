"""Whether any β gives every sample a positive margin, or fits every target."""

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import name_samples
from gbias.linear._data import Task
from gbias.linear._lbfgs import QuasiNewton, Vector
from gbias.linear._stationarity import nonnegative_fit

_THINNEST = 1e-7
"""The least margin, for unit samples and a unit β, that the exact test can tell from 0."""
FITTED = 1e-5
"""The misfit that counts as none. Targets that were computed in single precision pass."""


class Infeasible(ValueError):
    pass


def is_feasible(task: Task) -> bool:
    try:
        check_separable(task) if task.targets is None else independent_equations(task)
    except Infeasible:
        return False
    return True


def independent_equations(task: Task) -> Task:
    """A regression task with the same exact fits, and orthonormal samples."""
    assert task.targets is not None
    left, values, right = torch.linalg.svd(task.x.flatten(1), full_matrices=False)
    rank = int((values > task.floor * values[0]).sum())
    reached = left[:, :rank].T @ task.targets
    if (misfit := task.misfit(left[:, :rank] @ reached)) > FITTED:
        raise Infeasible(
            f"No β fits the targets exactly: the best misses them by {misfit:.2g} of their length. These "
            "networks have no bias. Use fewer samples, or train with weight_decay= for a penalised fit."
        )
    x = right[:rank].unflatten(1, task.x.shape[1:])
    return Task(x, task.contrasts[:rank], task.floor, reached / values[:rank, None])


def check_separable(task: Task) -> None:
    # No change of basis matters, so take the one in which the samples are whitened.
    left, values, _ = torch.linalg.svd(_unit_rows(task.x.flatten(1)), full_matrices=False)
    whitened = left[:, values > max(task.floor, _THINNEST) * values[0]]
    if whitened.shape[1] < len(whitened) and not _descent_separates(task, whitened):
        separator(
            task, task.constraints((whitened * task.x.flatten(1).any(dim=1)[:, None])[:, None]).flatten(1)
        )


def separator(task: Task, rows: Float[Tensor, "margins size"]) -> Float[Tensor, " size"]:
    """A β whose least margin is 1: the point of the unit rows' convex hull that is nearest to 0, scaled."""
    unit = _unit_rows(rows)
    target = unit.new_zeros(unit.shape[1] + 1)
    target[-1] = 1
    mixture = nonnegative_fit(torch.cat([unit, unit.new_ones(len(unit), 1)], dim=1), target)
    direction = mixture @ unit
    if (unit @ direction).min() > _THINNEST**2:
        return direction / (rows @ direction).min()
    involved = (mixture > 1e-9 * mixture.max()).view(len(task.x), -1).any(dim=1).nonzero().flatten()
    raise Infeasible(
        f"The data is not linearly separable: no single β classifies {name_samples(involved.tolist())} "
        "correctly by more than round-off. These networks have no bias, so the boundary passes through 0. "
        "Check the labels, centre the data, or use fewer samples."
    )


def _descent_separates(task: Task, x: Float[Tensor, "batch rank"]) -> bool:
    """On the squared hinge loss. Far quicker than the exact test on many samples, but it can only say yes."""
    outputs = task.contrasts.shape[-1]

    def shortfalls(beta: Vector) -> Tensor:
        return (1 - task.margins(x @ beta.view(-1, outputs))).relu()

    def value_and_gradient(beta: Vector) -> tuple[float, Vector]:
        short = shortfalls(beta)
        return short.square().sum().item() / 2, -(x.T @ (short[:, None] @ task.contrasts)[:, 0]).flatten()

    start = x.new_zeros(x.shape[1] * outputs)
    beta, _ = QuasiNewton(start).minimise(value_and_gradient, start, lambda gradient: gradient, 1e-6, 1000)
    return bool(shortfalls(beta).max() < 0.5)


def _unit_rows(rows: Tensor) -> Tensor:
    return torch.nn.functional.normalize(rows, dim=1, eps=1e-300)
