"""The activations η. Each takes (batch, features)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from gbias.common import as_tensor, one_of, positive_number, to_working_dtype, truth_value
from gbias.tn._patches import read_real

Activation = Callable[[Tensor], Tensor]


class FractionalPower(nn.Module):
    """max(x, 0)^degree, with a gradient of zero at 0.

    Args:
        degree: A positive exponent. The activation is stable only at 1.

    Examples:
        >>> import torch
        >>> from gbias import tn
        >>> tn.FractionalPower(0.5)(torch.tensor([-1.0, 9.0]))
        tensor([0., 3.])
    """

    def __init__(self, degree: float = 0.9) -> None:
        super().__init__()
        self.degree = positive_number(degree, "degree")

    def forward(self, x: Tensor) -> Tensor:
        """Acts on each entry of `x`."""
        x = read_real(x, "x")
        is_cut = x <= 0
        return x.masked_fill(is_cut, 1).pow(self.degree).masked_fill(is_cut, 0)

    def extra_repr(self) -> str:
        return f"degree={self.degree}"


class Radial(nn.Module):
    """x / max(1, ‖x‖) along the last axis, which commutes with every orthogonal map.

    Args:
        unit: Takes x / ‖x‖ instead.

    Examples:
        >>> import torch
        >>> from gbias import tn
        >>> tn.Radial()(torch.tensor([[3.0, 4.0], [0.3, 0.4]]))
        tensor([[0.6000, 0.8000],
                [0.3000, 0.4000]])
    """

    def __init__(self, unit: bool = False) -> None:
        super().__init__()
        self.unit = truth_value(unit, "unit")

    def forward(self, x: Tensor) -> Tensor:
        """Acts on each vector along the last axis of `x`."""
        given = as_tensor(x, "x")
        x = to_working_dtype(given)
        # In units of the largest entry, since squares may overflow or vanish.
        peak = x.detach().abs().amax(dim=-1, keepdim=True)
        x = x / (peak.masked_fill(peak == 0, 1) if self.unit else peak.clamp(min=1))
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        x = x / (length.masked_fill(length == 0, 1) if self.unit else length.clamp(min=1))
        return x.to(given.dtype) if given.is_floating_point() else x

    def extra_repr(self) -> str:
        return "unit=True" * self.unit


_NAMED: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky": partial(nn.LeakyReLU, 0.1),
    "power": FractionalPower,
    "radial": Radial,
    "none": nn.Identity,
}


def read_activation(activation: str | Activation) -> Activation:
    if isinstance(activation, type):
        raise TypeError(f"activation is the class {activation.__name__}. Pass {activation.__name__}().")
    return activation if callable(activation) else _NAMED[one_of(activation, list(_NAMED), "activation")]()


def inverse_of(activation: Activation) -> Activation | None:
    """For the activations that are known to map onto every value."""
    if type(activation) is nn.LeakyReLU and activation.negative_slope > 0:
        return nn.LeakyReLU(1 / activation.negative_slope)
    return activation if type(activation) is nn.Identity else None
