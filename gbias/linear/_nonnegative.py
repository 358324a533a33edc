import torch
from jaxtyping import Float
from torch import Tensor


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
