"""How near a network is to what the theorem predicts."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, html_lines, html_table
from gbias.fourier import real_fourier
from gbias.linear._algebra import log_schatten_norm
from gbias.linear._data import Task, read_task
from gbias.linear._max_margin import MaxMargin
from gbias.linear._network import Network, flatten, read_network
from gbias.linear._separability import is_separable
from gbias.linear._stationarity import check_jacobian, fourier_stationarity, weight_stationarity
from gbias.linear._vectors import Inputs, read_inputs
from gbias.spectra import DOUBLE_PRECISION_FLOOR


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """What `certify` returns. Residuals are 0 at a stationary point, and 1 if the margin is not positive.

    Figures that need one β for all inputs are None for a ReLU network.
    """

    residual: float
    """Of (12) with complementary slackness, relative to the weights."""
    fourier_residual: float | None
    """Of the stationarity of (10). Up to depth 2 it is at least `gap`, since a stationary point is optimal."""
    gap: float | None
    """Up to depth 2, an upper bound on norm / optimum − 1."""
    norm: float | None
    """The Schatten norm at margin 1."""
    margin: float
    balance: float | None
    """L Σ d σ^(2/L) / (|G| ‖W‖²), for a G-CNN. It is 1 for the least weights that give its β."""
    layer_norms: Float[Tensor, " depth"]
    multipliers: Float[Tensor, "samples *classes"]
    """α of (12) at margin 1. With several classes there is one for each rival, and 0 for a sample's own."""
    support_vectors: tuple[int, ...]
    assumptions: dict[str, bool]
    """Those of the theorem that can be seen in a network and its data."""

    def __repr__(self) -> str:
        lines = (f"  {name:<26}{value:<14}{note}".rstrip() for name, value, note in self._rows())
        return "\n".join(["Certificate", *lines, f"  {self._verdict()}"])

    def _repr_html_(self) -> str:
        return html_table([("Certificate", "", ""), *self._rows()]) + html_lines([self._verdict()])

    def _verdict(self) -> str:
        unmet = ", ".join(name for name, holds in self.assumptions.items() if not holds)
        return (
            f"Outside the theorem, which assumes: {unmet}."
            if unmet
            else "The theorem covers this network and data."
        )

    def _rows(self) -> list[tuple[str, str, str]]:
        figures = [
            ("residual of (12)", self.residual, "0 at a stationary point, 1 at most"),
            ("Fourier residual of (10)", self.fourier_residual, "likewise"),
            ("gap to the optimum", self.gap, "norm / optimum - 1"),
            ("norm at margin 1", self.norm, ""),
            ("least margin", self.margin, ""),
            ("balance", self.balance, "1 for the least weights that give this function"),
        ]
        rows = [(name, f"{value:.6g}", note) for name, value, note in figures if value is not None]
        return [*rows, ("support vectors", f"{len(self.support_vectors)} of {len(self.multipliers)}", "")]


@torch.inference_mode(False)
@torch.enable_grad()
def certify(model: Network, x: Inputs, y: ArrayLike) -> Certificate:
    """Checks the network, scaled to margin 1, against the KKT conditions of problems (11) and (10).

    Args:
        model: A `GCNN`, `CNN` or `FullyConnected`.
        x: Its training data, as for `train`.
        y: The labels, (samples,).

    Returns:
        The residuals, the support vectors, and which of the theorem's assumptions hold.

    Examples:
        >>> from gbias import groups, linear
        >>> x, y = [[1, 2, 0, 0], [0, 0, 1, 0]], [1, 0]
        >>> linear.certify(linear.solve(groups.cyclic(4), x, y, depth=3).model, x, y).residual < 1e-6
        True
    """
    weights = read_network(model)._double_weights()
    data = read_inputs(x)
    check_jacobian(data, model.classes, sum(weight.numel() for weight in weights))
    task = read_task(data, y, model.group, model.in_channels, model.classes, weights[0].device)
    margins = task.margins(model._evaluate(weights, task.x)).flatten()
    margin, p = margins.min().item(), 2 / model.depth
    residual, multipliers = 1.0, torch.zeros_like(margins)
    if margin > 0:
        scaled = [weight / margin ** (1 / model.depth) for weight in weights]
        residual, multipliers = weight_stationarity(model, task, scaled, margins / margin - 1)
    assumptions = _assumptions(model, task, margin)
    fourier_residual = gap = norm = balance = None
    if not model.relu:
        fourier = real_fourier(model.group)
        beta = model._vectors.to_fourier(model._linearize(weights))
        log_norm = log_schatten_norm(fourier, beta, p, DOUBLE_PRECISION_FLOOR)
        if assumptions["a G-CNN over the group"]:
            least_weights = model.depth * (p * log_norm).exp() / model.group._mass
            balance = (least_weights / flatten(weights).square().sum()).item()
        fourier_residual, norm, gap = 1.0, math.inf, math.inf if model.depth <= 2 else None
        if margin > 0:
            norm = (log_norm - math.log(margin)).exp().item()
            fourier_residual = fourier_stationarity(fourier, task, beta / margin, p, margins / margin - 1)
            if model.depth <= 2 and assumptions["separable data"]:
                bound = MaxMargin(task, model.group).optimum(model.depth).lower_bound
                gap = max(norm / bound - 1, 0) if bound else math.inf
                fourier_residual = max(fourier_residual, min(gap, 1))
    multipliers = multipliers.view(task.contrasts.shape[:2])
    # A multiplier within the residual could as well be zero.
    is_support = multipliers.amax(dim=1) > min(max(residual, 1e-9), 1e-2) * multipliers.max()
    return Certificate(
        residual,
        fourier_residual,
        gap,
        norm,
        margin,
        balance,
        torch.stack([weight.norm() for weight in weights]),
        task.by_class(multipliers),
        tuple(is_support.nonzero().flatten().tolist()),
        assumptions,
    )


def _assumptions(model: Network, task: Task, margin: float) -> dict[str, bool]:
    return {
        **model._assumptions(),
        "separable data": is_separable(task),
        "a positive margin": margin > 0,
    }
