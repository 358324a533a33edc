"""Brief training on the large model's outputs.

The optimizer is Adam in the eigenbases of each weight matrix's gradient moments (SOAP, Vyas et al. 2024). A
refitted model's features are strongly correlated, and plain Adam then makes little progress in a few steps.
"""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from gbias.rules import LinearRule, Rule
from gbias.widths.shrinking._running import refresh

_WIDEST_BASIS = 640
_STEPS_A_BASIS = 20
_MOMENTUM, _MEMORY = 0.9, 0.98


class _Matrix:
    """The optimizer's state for the parameters at `index`. Its steps are in units of their size."""

    def __init__(self, index: Tensor, flat: Tensor) -> None:
        self.index = index.to(flat.device)
        weights = flat[self.index]
        self.size = float(weights.abs().mean())
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self.moments = {
            axis: flat.new_zeros(n, n) for axis, n in enumerate(index.shape) if 1 < n <= _WIDEST_BASIS
        }
        self.bases = {axis: torch.eye(len(moment)).to(flat) for axis, moment in self.moments.items()}

    def _turned(self, x: Tensor, is_back: bool = False) -> Tensor:
        for axis, basis in self.bases.items():
            basis = basis.T if is_back else basis
            x = x @ basis if axis else basis.T @ x
        return x

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        for axis, moment in self.moments.items():
            moment.lerp_(gradient.T @ gradient if axis else gradient @ gradient.T, 1 - _MEMORY)
        if step % _STEPS_A_BASIS == 0 or step in (2, 5, 10):
            for axis, moment in self.moments.items():
                basis = torch.linalg.eigh(moment.double())[1].to(moment)
                overlap = (basis.T @ self.bases[axis]).square()
                self.square = self.square @ overlap.T if axis else overlap @ self.square
                self.bases[axis] = basis
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.square.lerp_(self._turned(gradient).square(), 1 - _MEMORY)
        spread = (self.square / (1 - _MEMORY ** (step + 1))).sqrt()
        ratio = self._turned(self.mean) / (spread + 1e-5 * spread.max() + 1e-30)
        return self.size * self._turned(ratio, is_back=True)


def distil(
    model: nn.Module,
    rules: Mapping[str, Rule],
    loss: Callable[[int], Tensor],
    steps: int,
    rate: float,
    advance: Callable[[], object],
) -> None:
    """Trains the layers in `rules` and the norms' scales. Statistics stay as they are, and dropout is off."""
    parameters: list[Tensor] = []
    indices, start = [], 0
    for rule in rules.values():
        if not (own := list(rule.module.parameters())):
            continue
        if isinstance(rule, LinearRule):
            indices += [start + block.index for block in rule.blocks]
            rule.module.train()  # In evaluation mode escnn's layers use a stored filter.
        else:
            own = [parameter for parameter in own if parameter.numel() > 1]
            ends = torch.tensor([parameter.numel() for parameter in own]).cumsum(0).tolist()
            indices += [
                torch.arange(start + end - p.numel(), start + end).view(-1, p.shape[-1])
                for p, end in zip(own, ends, strict=True)
            ]
        parameters += [parameter.requires_grad_() for parameter in own]
        start += sum(parameter.numel() for parameter in own)
    flat = nn.utils.parameters_to_vector(parameters).detach()
    flat = flat.to(torch.promote_types(flat.dtype, torch.float32))
    matrices, sizes = [_Matrix(index, flat) for index in indices], [each.numel() for each in parameters]
    usual = math.inf
    for step in range(steps):
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(step), parameters, materialize_grads=True)
        gradient = torch.cat([each.flatten() for each in gradients]).to(flat)
        advance()
        if not 0 < (length := float(gradient.norm())) < math.inf:
            continue
        gradient *= min(1.0, 2 * usual / length)  # One odd batch must not fill the moments.
        usual = length if math.isinf(usual) else 0.9 * usual + 0.1 * min(length, 2 * usual)
        now = rate * min((step + 1) / (0.1 * steps + 1), (steps - step) / (0.9 * steps))
        for matrix in matrices:
            flat[matrix.index] -= now * matrix.direction(gradient[matrix.index], step)
        for parameter, part in zip(parameters, flat.split(sizes), strict=True):
            parameter.data.copy_(part.view(parameter.shape))
    refresh(model)
