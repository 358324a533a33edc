"""The logarithm of each loss, summed over the samples. The loss itself underflows at a margin of 745."""

from collections.abc import Callable

from jaxtyping import Float
from torch import Tensor

Margins = Float[Tensor, "... batch rivals"]
LogLoss = Callable[[Margins], Float[Tensor, "..."]]


def log_exponential(margins: Margins) -> Tensor:
    return (-margins).logsumexp(dim=(-2, -1))


def log_logistic(margins: Margins) -> Tensor:
    return _log_softplus(-margins).logsumexp(dim=(-2, -1))


def log_cross_entropy(margins: Margins) -> Tensor:
    return _log_softplus((-margins).logsumexp(dim=-1)).logsumexp(dim=-1)


def _log_softplus(u: Tensor) -> Tensor:
    """log log(1 + e^u), which below -40 is u to the last digit."""
    return u.where(u < -40, u.clamp_min(-40).logaddexp(u.new_zeros(())).log())


LOG_LOSSES: dict[str, LogLoss] = {
    "exponential": log_exponential,
    "logistic": log_logistic,
    "cross_entropy": log_cross_entropy,
}
