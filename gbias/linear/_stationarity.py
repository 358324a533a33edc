"""The KKT conditions of problems (11) and (10), each as a fit with non-negative multipliers, at margin 1."""

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import Coefficients, Coordinates, RealFourier
from gbias.groups import check_entries
from gbias.linear._algebra import adjoint, correlate, map_singular_values
from gbias.linear._data import Task
from gbias.linear._network import Network, Weights, flatten, unflatten
from gbias.linear._vectors import vectors_on
from gbias.spectra import DOUBLE_PRECISION_FLOOR

PerMargin = Float[Tensor, " margins"]


def check_jacobian(x: Tensor | Coefficients, classes: int, weights: int) -> None:
    """Before x is copied in double precision."""
    batch = x._stacks[0].shape[:-3] if isinstance(x, Coefficients) else x.shape[:-1]
    entries = (batch[0] if batch else 1) * (classes - 1) * weights
    check_entries(entries, "The margins' Jacobian", "Use fewer samples or classes, or a smaller network.")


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


def nonnegative_fit(rows: Float[Tensor, "rows size"], target: Float[Tensor, " size"]) -> Float[Tensor, " rows"]:
    """The α ≥ 0 that brings α @ rows nearest to the target."""
    from scipy.optimize import nnls  # Here, since it is a slow import that training does not need.

    reduced = torch.linalg.qr(torch.cat([rows, target[None]]).T, mode="r").R.cpu().numpy()
    return torch.from_numpy(nnls(reduced[:, :-1], reduced[:, -1], maxiter=30 * len(rows))[0]).to(rows)


def fit_multipliers(
    rows: Float[Tensor, "margins size"],
    target: Float[Tensor, " size"],
    slack: Float[Tensor, " margins"],
    total: float,
) -> tuple[float, Float[Tensor, " margins"]]:
    """The least √(‖target − α rows‖² / ‖target‖² + (Σ α slack / total)²), which α = 0 makes 1.

    `total` is Σ α at a stationary point, so the second term is the mean slack that the multipliers lean on.
    """
    rows = torch.cat([rows * (total / target.norm()), slack[:, None]], dim=1)
    target = torch.cat([target / target.norm(), target.new_zeros(1)])
    shares = nonnegative_fit(rows, target)
    return (shares @ rows - target).norm().item(), shares * total
