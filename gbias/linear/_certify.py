"""How near a network is to what the theorem predicts."""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gbias.common import ArrayLike
from gbias.linear._adapted import Adapted, as_network
from gbias.linear._algebra import log_least_weights, log_schatten_norm
from gbias.linear._data import Task, read_task
from gbias.linear._least_norm import LeastNorm
from gbias.linear._losses import read_loss
from gbias.linear._network import Network, Weights, flatten
from gbias.linear._prices import Prices
from gbias.linear._separability import is_feasible
from gbias.linear._stationarity import Slack, check_jacobian, fourier_stationarity, weight_stationarity
from gbias.linear._vectors import Inputs, read_inputs
from gbias.spaces import Action, SpaceLike
from gbias.spectra import Table, columns, wrap

_PRICES_SHOWN = 8


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """What `certify` returns. Residuals are 0 at a stationary point, and 1 if the margin is not positive.

    A figure that does not apply is None, as those that need one β for all inputs are for a ReLU network. Where
    the network has `prices`, the Fourier residual, the gap and the balance are for those. Numbers in brackets
    are the paper's equations.
    """

    residual: float
    """How far the weights are from the KKT conditions (12), from 0 to 1.

    It is the least √(‖W − Σ α ∇margin‖²/‖W‖² + s²) over α ≥ 0, where s = L Σ α (margin − 1)/‖W‖² measures
    complementary slackness.
    """
    fourier_residual: float | None
    """The same for problem (10), in Fourier space. Up to depth 2 it is at least `gap`."""
    gap: float | None
    """Up to depth 2, an upper bound on norm / optimum − 1. For a fit it is unsigned, and at least `misfit`.

    It exposes a saddle point, at which `residual` is 0. The optimum is that with enough hidden copies, which a
    narrower model may not reach.
    """
    norm: float | None
    """The paper's Schatten norm at margin 1, and in regression that of β as it stands."""
    margin: float | None
    """The least margin on the data, before scaling. None in regression."""
    balance: float | None
    """The least squared length of weights that give this β, divided by ‖W‖². It is 1 at best."""
    layer_norms: Float[Tensor, " depth"]
    """The length of each tensor of weights."""
    multipliers: Float[Tensor, "samples *classes"]
    """The multipliers α of (12) at margin 1.

    With several classes there is one for each other class, and 0 for a sample's own. In regression they have
    either sign.
    """
    support_vectors: tuple[int, ...]
    """The samples whose multiplier exceeds min(`residual`, 0.01) times the largest."""
    assumptions: dict[str, bool]
    """Which of the theorem's assumptions hold, of those that can be seen in a network and its data."""
    misfit: float | None
    """In regression, ‖outputs − targets‖ / ‖targets‖. The residuals include it."""
    prices: dict[str, float] | None
    """What each irrep costs in weight norm, by label.

    With these w_ρ, the least ‖W‖² is L Σ w_ρ Σ σ(B_ρ)^(2/L). An irrep that the model cannot reach costs inf. It
    is None where the cost has no such form, as with narrow filters, shared weights or a model that is not
    equivariant.
    """
    why_no_prices: str | None
    """The reason, if `prices` is None."""
    space: Action
    """The space in which the prices and the norm are taken."""

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        notes = [wrap(note, "  ") for note in (self._price_list(), self._verdict())]
        return Table([["Certificate"], columns([["figure", "value", "meaning"], *self._rows()]), notes])

    def _price_list(self) -> str:
        if self.prices is None:
            return f"No prices in {self.space.name}: {self.why_no_prices}."
        shown = [f"{price:.4g} for {label}" for label, price in list(self.prices.items())[:_PRICES_SHOWN]]
        more = f" and {len(self.prices) - len(shown):,} more" if len(self.prices) > len(shown) else ""
        return f"Prices in {self.space.name}: {', '.join(shown)}{more}."

    def _verdict(self) -> str:
        unmet = ", ".join(name for name, holds in self.assumptions.items() if not holds)
        return (
            f"Outside the theorem, which assumes: {unmet}."
            if unmet
            else "The theorem covers this network and data."
        )

    def _rows(self) -> list[list[str]]:
        whose = "the paper's" if self.prices is None else "its own"
        figures = [
            ("residual of (12)", self.residual, "0 at a stationary point, 1 at most"),
            ("Fourier residual of (10)", self.fourier_residual, "likewise"),
            ("gap to the optimum", self.gap, f"under {whose} prices"),
            ("norm" if self.margin is None else "norm at margin 1", self.norm, "the paper's"),
            ("misfit", self.misfit, "a share of the targets' length"),
            ("least margin", self.margin, ""),
            ("balance", self.balance, "1 for the least weights that give this function"),
        ]
        rows = [[name, f"{value:.6g}", note] for name, value, note in figures if value is not None]
        if self.margin is None:
            return rows
        return [*rows, ["support vectors", f"{len(self.support_vectors)} of {len(self.multipliers)}", ""]]


@torch.inference_mode(False)
@torch.enable_grad()
def certify(
    model: nn.Module, x: Inputs, y: ArrayLike, *, loss: str = "exponential", space: SpaceLike | None = None
) -> Certificate:
    """Checks the network, scaled to margin 1, against the KKT conditions of problems (11) and (10).

    Args:
        model: A `GCNN`, `CNN` or `FullyConnected`. Or any torch model, such as one of escnn or e3nn, that is
            linear in its input and homogeneous in its weights, so with no biases or shortcuts. Both are
            checked, on a copy. It must map one tensor to one, in float32 or float64.
        x: Its training data, as for `train`.
        y: The labels or targets.
        loss: The loss that it was trained with. With "squared" the constraints are an exact fit. The other
            losses all give the same certificate.
        space: How the group acts on the input of a model that does not declare it. With neither, the group is
            the trivial one.

    Returns:
        The residuals, the support vectors, each irrep's price, and which of the theorem's assumptions hold.

    Examples:
        >>> from gbias import groups, linear
        >>> x, y = [[1, 2, 0, 0], [0, 0, 1, 0]], [1, 0]
        >>> linear.certify(linear.solve(groups.cyclic(4), x, y, depth=3).model, x, y).residual < 1e-6
        True
    """
    is_regression, network = read_loss(loss) == "squared", as_network(model, x, space)
    weights, data = network._double_weights(), read_inputs(network._inputs(x))
    rivals = network._outputs if is_regression else network.classes - 1
    check_jacobian(data, rivals, sum(weight.numel() for weight in weights))
    task = read_task(
        data, y, network._vectors, network.in_channels, network._outputs, weights[0].device, is_regression
    )
    margins = task.margins(network._evaluate(weights, task.x))
    # The network is checked at margin 1, and in regression as it stands.
    if is_regression:
        margin, misfit, slack = None, task.misfit(margins).item(), None
        scale = float(margins.any())
        assumptions = {**network._assumptions(), "a loss of classification": False}
    else:
        scale = margin = margins.min().item()
        misfit, slack = None, margins.flatten() / margin - 1
        assumptions = {
            **network._assumptions(),
            "separable data": is_feasible(task),
            "a positive margin": margin > 0,
        }
    residual, multipliers = 1.0, torch.zeros_like(margins)
    if scale > 0:
        scaled = [weight / scale ** (1 / network.depth) for weight in weights]
        residual, multipliers = weight_stationarity(network, task, scaled, slack)
    multipliers = multipliers.view_as(margins)
    # A multiplier within the residual could as well be zero.
    sizes = multipliers.abs().amax(dim=1)
    is_support = sizes > min(max(residual, 1e-9), 1e-2) * sizes.max()
    prices = "the layers are not linear" if network.relu else network._prices()
    figures = _Figures()
    if not network.relu:
        figures = _figures_of_beta(network, weights, task, prices, scale, slack, misfit or 0)
    return Certificate(
        min(math.hypot(residual, misfit or 0), 1),
        figures.residual,
        figures.gap,
        figures.norm,
        margin,
        figures.balance,
        torch.stack([weight.norm() for weight in weights]),
        task.by_class(multipliers),
        tuple(is_support.nonzero().flatten().tolist()),
        assumptions,
        misfit,
        None if isinstance(prices, str) else prices.by_label(network.group),
        prices if isinstance(prices, str) else None,
        network.space,
    )


@dataclass
class _Figures:
    residual: float | None = None
    gap: float | None = None
    norm: float | None = None
    balance: float | None = None


def _figures_of_beta(
    network: Network,
    weights: Weights,
    task: Task,
    prices: Prices | str,
    scale: float,
    slack: Slack,
    misfit: float,
) -> _Figures:
    """Under the network's prices. gbias's own baselines, which have none, are held against the paper's."""
    fourier, depth, figures = network._vectors.fourier, network.depth, _Figures(norm=math.inf)
    beta = network._vectors.to_fourier(network._linearize(weights))
    floor = network._floor
    if scale > 0 or slack is None:
        figures.norm = (log_schatten_norm(fourier, beta, 2 / depth, floor) - math.log(scale or 1)).exp().item()
    has_balance = not isinstance(prices, str) or network._assumptions().get("a G-CNN over the group")
    if isinstance(prices, str):
        if isinstance(network, Adapted):
            return figures
        prices = Prices.of_the_paper(fourier, depth)
    beta = prices.over_units(beta)
    task = replace(task, x=prices.times_units(network._vectors.to_fourier(task.x)))
    log_norm = log_schatten_norm(fourier, beta, 2 / depth, floor).item()
    if has_balance:
        least = math.exp(log_least_weights(fourier, depth, log_norm))
        figures.balance = (least / flatten(weights).square().sum()).item()
    figures.residual, figures.gap = 1.0, math.inf if depth <= 2 else None
    if not scale > 0:
        return figures
    figures.residual = min(
        math.hypot(fourier_stationarity(fourier, task, beta / scale, 2 / depth, slack, floor), misfit), 1
    )
    if depth <= 2 and is_feasible(task):
        bound = LeastNorm(task, fourier).optimum(depth).lower_bound
        # Too little β to fit the targets must not pass for the optimum.
        figures.gap = max(abs(math.exp(log_norm) / scale / bound - 1), misfit) if bound else math.inf
        figures.residual = max(figures.residual, min(figures.gap, 1))
    return figures
