"""The logarithm of each loss, summed over the samples. The loss itself underflows at a margin of 745."""

from collections.abc import Callable

from jaxtyping import Float
from torch import Tensor

from gbias.common import one_of

Margins = Float[Tensor, "... batch rivals"]
LogLoss = Callable[[Margins], Float[Tensor, "..."]]


def log_exponential(margins: Margins) -> Tensor:
    return (-margins).logsumexp(dim=(-2, -1))


def log_logistic(margins: Margins) -> Tensor:
    return _log_softplus(-margins).logsumexp(dim=(-2, -1))


def log_cross_entropy(margins: Margins) -> Tensor:
    return _log_softplus((-margins).logsumexp(dim=-1)).logsumexp(dim=-1)


def log_squared(errors: Float[Tensor, "... batch outputs"]) -> Tensor:
    """Takes the outputs less their targets. An exact fit has a finite logarithm and no gradient."""
    return errors.square().sum(dim=(-2, -1)).clamp_min(1e-300).log()


def _log_softplus(u: Tensor) -> Tensor:
    """log log(1 + e^u), which below -40 is u to the last digit."""
    return u.where(u < -40, u.clamp_min(-40).logaddexp(u.new_zeros(())).log())


LOG_LOSSES: dict[str, LogLoss] = {
    "exponential": log_exponential,
    "logistic": log_logistic,
    "cross_entropy": log_cross_entropy,
    "squared": log_squared,
}


def read_loss(loss: str) -> str:
    return one_of(loss, tuple(LOG_LOSSES), "loss")
