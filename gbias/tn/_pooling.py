"""How a node reduces its responses over the group."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from gbias.common import one_of, positive_number, whole_number
from gbias.tn._orbits import Orbit, Patches, Templates


class Pooling(ABC):
    @property
    def _power(self) -> int | None:
        """Its degree as a polynomial in the responses. Only a polynomial has an exact quadrature."""
        return None

    @abstractmethod
    def _pool(self, orbit: Orbit, x: Patches, templates: Templates) -> Tensor: ...


@dataclass(frozen=True)
class Moment(Pooling):
    """Pooling by the mean over g of ⟨x, g·t⟩^order.

    Args:
        order: The exponent. 1 is mean pooling.

    Examples:
        >>> from gbias import tn
        >>> tn.Node("C2", templates=[[1.0, 0.0]], pooling=tn.Moment(2))([[1, 3]]).item()
        5.0
    """

    order: int = 2

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", whole_number(self.order, "order"))

    @property
    def _power(self) -> int:
        return self.order

    def _pool(self, orbit: Orbit, x: Patches, templates: Templates) -> Tensor:
        if self.order == 1:
            return orbit.mean(x, templates)
        return orbit.average(orbit.responses(x, templates) ** self.order)


@dataclass(frozen=True)
class LogSumExp(Pooling):
    """Pooling by log(mean over g of exp(sharpness · ⟨x, g·t⟩)) / sharpness.

    Args:
        sharpness: Near 0 this is the mean, and it rises to the maximum.

    Examples:
        >>> from gbias import tn
        >>> tn.Node("C2", templates=[[1.0, 0.0]], pooling=tn.LogSumExp(100))([[1, 3]]).round().item()
        3.0
    """

    sharpness: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "sharpness", positive_number(self.sharpness, "sharpness"))

    def _pool(self, orbit: Orbit, x: Patches, templates: Templates) -> Tensor:
        responses = orbit.responses(x, templates)
        top = responses.detach().amax(1)
        below = self.sharpness * (responses - top[:, None])
        # Where the responses are close, the logarithm of a mean near 1 would lose every digit.
        gap = below.expm1().mean(1)
        logarithm = gap.clamp(min=-0.75).log1p().where(gap > -0.5, below.exp().mean(1).log())
        return top + logarithm / self.sharpness


@dataclass(frozen=True)
class Max(Pooling):
    def _pool(self, orbit: Orbit, x: Patches, templates: Templates) -> Tensor:
        # amax shares the gradient among ties, so that a symmetric input has a symmetric gradient.
        return orbit.responses(x, templates).amax(1)


@dataclass(frozen=True)
class MeanReLU(Pooling):
    def _pool(self, orbit: Orbit, x: Patches, templates: Templates) -> Tensor:
        return orbit.average(orbit.responses(x, templates).relu())


_NAMED = {
    "mean": Moment(1),
    "max": Max(),
    "moment": Moment(),
    "log_sum_exp": LogSumExp(),
    "mean_relu": MeanReLU(),
}


def read_pooling(pooling: str | Pooling) -> Pooling:
    return pooling if isinstance(pooling, Pooling) else _NAMED[one_of(pooling, list(_NAMED), "pooling")]


def describe_pooling(pooling: Pooling) -> str:
    return next((repr(name) for name, named in _NAMED.items() if named == pooling), repr(pooling))
