"""The KKT conditions of problems (11) and (10), each as a fit with non-negative multipliers, at margin 1."""

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import Coefficients, Coordinates, RealTransform
from gbias.groups import check_entries
from gbias.linear._data import Task
from gbias.linear._network import Network, Weights, flatten, unflatten
from gbias.spectra import DOUBLE_PRECISION_FLOOR

PerMargin = Float[Tensor, " margins"]
Slack = PerMargin | None
"""Each margin less 1. It is None in regression, whose multipliers may have either sign."""


def check_jacobian(x: Tensor | Coefficients, rivals: int, weights: int) -> None:
    """Before x is copied in double precision."""
    batch = x._stacks[0].shape[:-3] if isinstance(x, Coefficients) else x.shape[:-1]
    entries = (batch[0] if batch else 1) * rivals * weights
    check_entries(entries, "The margins' Jacobian", "Use fewer samples or classes, or a smaller network.")


def weight_stationarity(model: Network, task: Task, weights: Weights, slack: Slack) -> tuple[float, PerMargin]:
    """The residual and the multipliers of (12), W = Σ α ∇ margin."""
    flat, (samples, rivals, _) = flatten(weights), task.contrasts.shape
    # Each margin gets a copy of the weights, so that one backward pass gives every gradient.
    copies = flat.expand(samples, rivals, -1).requires_grad_()
    outputs = model._evaluate(unflatten(copies, [weight.shape for weight in weights]), task.x[:, None, None])
    (jacobian,) = torch.autograd.grad(outputs[:, :, 0], copies, task.contrasts)
    total = flat.square().sum().item() / model.depth
    return fit_multipliers(jacobian.flatten(0, 1), flat, slack, total, task.floor)


def fourier_stationarity(
    fourier: RealTransform, task: Task, beta: Coordinates, p: float, slack: Slack, floor: float
) -> float:
    """Z = Σ α y x is a subgradient of the norm if Ẑ β̂† = (β̂ β̂†)^(p/2) and Ẑ† β̂ = (β̂† β̂)^(p/2).

    That form is free of the negative powers of small singular values, which are all round-off. With
    β̂ = U S V† it reads Ẑ V S = U S^p and Ẑ† U S = V S^p. The task is in Fourier coordinates.
    """
    rows, beta = task.constraints(task.x) * beta.norm(), beta / beta.norm()
    products, powers, total = [], [], 0.0
    for section, z, blocks in zip(fourier.sections, fourier.blocks(rows), fourier.blocks(beta), strict=True):
        u, values, v_adjoint = torch.linalg.svd(blocks, full_matrices=False)
        values, weight = values[..., None, :], section.multiplicity / fourier.mass
        power = values.where(values > floor * fourier.mass**0.5, 0) ** p
        for product, side in ((z @ v_adjoint.mH, u), (z.mH @ u, v_adjoint.mH)):
            products.append(_as_real(product * values).flatten(1) * weight**0.5)
            powers.append(_as_real(side * power) * weight**0.5)
        total += weight * power.sum().item()
    return fit_multipliers(torch.cat(products, dim=1), flatten(powers), slack, total, task.floor)[0]


def _as_real(blocks: Tensor) -> Tensor:
    return torch.view_as_real(blocks) if blocks.is_complex() else blocks


def nonnegative_fit(rows: Float[Tensor, "rows size"], target: Float[Tensor, " size"]) -> Float[Tensor, " rows"]:
    """The α ≥ 0 that brings α @ rows nearest to the target."""
    from scipy.optimize import nnls  # Here, since it is a slow import that training does not need.

    reduced = torch.linalg.qr(torch.cat([rows, target[None]]).T, mode="r").R.cpu().numpy()
    return torch.from_numpy(nnls(reduced[:, :-1], reduced[:, -1], maxiter=30 * len(rows))[0]).to(rows)


def fit_multipliers(
    rows: Float[Tensor, "margins size"],
    target: Float[Tensor, " size"],
    slack: Slack,
    total: float,
    floor: float = DOUBLE_PRECISION_FLOOR,
) -> tuple[float, Float[Tensor, " margins"]]:
    """The least √(‖target − α rows‖² / ‖target‖² + (Σ α slack / total)²), which α = 0 makes 1.

    `total` is Σ α at a stationary point, so the second term is the mean slack that the multipliers lean on.
    Without a slack α is free, but may not lean on what lies below `floor` in the rows, which is round-off.
    """
    if slack is None:
        multipliers = target @ torch.linalg.pinv(rows, rtol=floor)
        return ((multipliers @ rows - target).norm() / target.norm()).item(), multipliers
    rows = torch.cat([rows * (total / target.norm()), slack[:, None]], dim=1)
    target = torch.cat([target / target.norm(), target.new_zeros(1)])
    shares = nonnegative_fit(rows, target)
    return (shares @ rows - target).norm().item(), shares * total
