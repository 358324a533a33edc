"""The Schatten norm as a term of a loss."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.common import ArrayLike, positive_number, real_number, truth_value
from gbias.plugin import Foreign
from gbias.spaces import Action, SpaceLike, exact, read_tensor, split
from gbias.spectra import default_floor, differentiable_singular_values


def schatten_penalty(
    x: ArrayLike | Foreign,
    space: SpaceLike | None = None,
    p: float = 1.0,
    *,
    relative: bool = False,
    smoothing: float = 0.0,
) -> Float[Tensor, " batch"]:
    """The Schatten penalty Σ d_ρ Σ σ^p, which is norm(p)^p, with a finite gradient everywhere.

    Singular values below the round-off floor count as zero, and have no gradient.

    Args:
        x: (batch, ..., *axes), or an escnn `GeometricTensor`.
        space: How the group acts on it.
        p: A positive exponent.
        relative: Whether to divide by norm(2)^p, so that shrinking x gains nothing.
        smoothing: ε, which replaces σ^p by (σ² + ε² norm(2)²)^(p/2) − (ε norm(2))^p. Below p = 1 the smallest
            values have the largest gradients, and this limits them.

    Returns:
        One penalty a sample.

    Examples:
        >>> import gbias
        >>> from gbias import groups
        >>> gbias.schatten_penalty([[1.0, 0.0, 0.0, 0.0]], groups.cyclic(4))
        tensor([4.], dtype=torch.float64)
    """
    plain, action, _ = read_tensor(x, space)
    return Penalty(p, relative, smoothing)(plain, action)


class Penalty:
    def __init__(self, p: float, relative: bool, smoothing: float) -> None:
        self._p, self._relative = positive_number(p, "p"), truth_value(relative, "relative")
        self._smoothing = real_number(smoothing, "smoothing")
        if not 0 <= self._smoothing < math.inf:
            raise ValueError(f"smoothing is a share of norm(2), at least 0, received {smoothing!r}.")

    def __call__(self, x: Tensor, action: Action) -> Float[Tensor, " batch"]:
        working = exact(x)
        peaks = working.detach().abs().flatten(1).amax(dim=1)
        # A sample with NaN gets a NaN penalty, as with any other loss, so that a gradient scaler can skip it.
        is_usable = ((peaks > 0) & peaks.isfinite()).view(-1, *[1] * (x.ndim - 1))
        stacks = split(working.where(is_usable, 0) / peaks.view_as(is_usable).where(is_usable, 1), action)
        values = torch.cat(
            [differentiable_singular_values(stack.matrices).flatten(1) for stack in stacks], dim=1
        )
        weights = torch.cat([s.weights.repeat_interleave(min(s.matrices.shape[-2:])) for s in stacks])
        energy = (values.square() * weights).sum(dim=1, keepdim=True)
        length = energy.where(energy > 0, 1).sqrt()
        shares = values / length
        is_counted = shares > max(default_floor(x.dtype), action._round_off)
        shares = shares.where(is_counted, 1)
        powers = (shares.square() + self._smoothing**2) ** (self._p / 2) - self._smoothing**self._p
        total = (powers * is_counted * weights).sum(dim=1)
        scale = 1 if self._relative else (length[:, 0] * peaks.where(is_usable.flatten(), 1)) ** self._p
        if action._gain != 1 and not self._relative:
            total = total.double() * action._gain**self._p
        return (total * scale).masked_fill(~peaks.isfinite(), math.nan)
