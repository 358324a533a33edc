"""The KKT conditions of problems (11) and (10), each as a fit with non-negative multipliers, at margin 1."""

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import Coordinates, RealFourier
from gbias.linear._algebra import adjoint, correlate, map_singular_values
from gbias.linear._data import Task
from gbias.linear._flat import flatten, unflatten
from gbias.linear._network import Network, Weights
from gbias.linear._nonnegative import fit_multipliers
from gbias.linear._vectors import vectors_on
from gbias.spectra import DOUBLE_PRECISION_FLOOR

PerMargin = Float[Tensor, " margins"]


def weight_stationarity(
    model: Network, task: Task, weights: Weights, slack: PerMargin
) -> tuple[float, PerMargin]:
    """The residual and the multipliers of (12), W = Σ α ∇ margin."""
    flat, (samples, rivals, _) = flatten(weights), task.contrasts.shape
    # Each margin gets a copy of the weights, so that one backward pass gives every gradient.
    copies = flat.expand(samples, rivals, -1).requires_grad_()
    outputs = model._evaluate(unflatten(copies, [weight.shape for weight in weights]), task.x[:, None, None])
    (jacobian,) = torch.autograd.grad(outputs[:, :, 0], copies, task.contrasts)
    return fit_multipliers(jacobian.flatten(0, 1), flat, slack, flat.square().sum().item() / model.depth)


def fourier_stationarity(
    fourier: RealFourier, task: Task, beta: Coordinates, p: float, slack: PerMargin
) -> float:
    """Z = Σ α y x is a subgradient of the norm if Ẑ β̂† = (β̂ β̂†)^(p/2) and Ẑ† β̂ = (β̂† β̂)^(p/2).

    That form is free of the negative powers of small singular values, which are all round-off.
    """
    rows = task.constraints(vectors_on(fourier.group).to_fourier(task.x))
    rows, beta = rows * beta.norm(), beta / beta.norm()
    zero = DOUBLE_PRECISION_FLOOR * fourier.group._mass**0.5
    powers = [
        map_singular_values(fourier, beta, lambda s: s.where(s > zero, 0) ** p, sides) for sides in ("uu", "vv")
    ]
    products = (
        correlate(fourier, rows, beta),
        correlate(fourier, adjoint(fourier, rows), adjoint(fourier, beta)),
    )
    root = map_singular_values(fourier, beta, lambda s: s.where(s > zero, 0) ** (p / 2))
    return fit_multipliers(
        torch.cat([part.flatten(1) for part in products], 1), flatten(powers), slack, root.norm().item() ** 2
    )[0]
