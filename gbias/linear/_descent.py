"""Step rules. Each moves several networks at once, given the logarithm of the objective and its gradient."""

import math
from abc import ABC, abstractmethod

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.linear._losses import Margins

Flat = Float[Tensor, "networks size"]
PerNetwork = Float[Tensor, " networks"]

DEFAULT_MOMENTUM = 0.97


class Descent(ABC):
    def __init__(self, momentum: float) -> None:
        self._momentum = momentum
        self._velocity: Tensor | None = None

    @abstractmethod
    def step(self, index: int, weights: Flat, log_loss: PerNetwork, gradient: Flat) -> Flat: ...

    def hold(self, weights: Flat, margins: Margins) -> tuple[Flat, Margins]:
        """Both scaled back, if the rule would otherwise overflow."""
        return weights, margins

    def _with_momentum(self, direction: Flat) -> Flat:
        """Nesterov's, as in torch.optim.SGD."""
        if not self._momentum:
            return direction
        velocity = self._velocity
        self._velocity = direction if velocity is None else direction.add(velocity, alpha=self._momentum)
        return direction.add(self._velocity, alpha=self._momentum)


class Plain(Descent):
    """Equation (7) with a constant η."""

    def __init__(self, learning_rate: float, momentum: float) -> None:
        super().__init__(momentum)
        self._learning_rate = learning_rate

    def step(self, index: int, weights: Flat, log_loss: PerNetwork, gradient: Flat) -> Flat:
        return weights.sub(self._with_momentum(gradient * log_loss.exp()[:, None]), alpha=self._learning_rate)


class Adaptive(Descent):
    """η = δ ‖W‖ / ‖∇ loss‖, so that each step is the share δ of the weights. δ falls to nearly 0 at the end.

    The margin then grows exponentially, and the gap to the limit falls as 1 / log(margin). Momentum averages
    the zigzag between the support vectors, which would otherwise use up most of each step.
    """

    def __init__(self, steps: int, depth: int, momentum: float, largest_margin: float) -> None:
        super().__init__(momentum)
        self._steps, self._depth, self._largest_margin = steps, depth, largest_margin
        # The bias of finite steps adds up as Σ δ², so a longer run takes shorter ones.
        self._first_share = 0.12 / max(depth, 2) * math.sqrt((1 - momentum) * min(1, 3000 / max(steps, 1)))

    def step(self, index: int, weights: Flat, log_loss: PerNetwork, gradient: Flat) -> Flat:
        share = self._first_share * (1 - index / self._steps) ** 2
        # A sample on which every ReLU is dead holds all of the loss, and the gradient's squares underflow.
        gradient = gradient / gradient.abs().amax(dim=1, keepdim=True).clamp_min(1e-300)
        direction = self._with_momentum(torch.nn.functional.normalize(gradient, dim=1))
        return weights.addcmul(direction, weights.norm(dim=1, keepdim=True), value=-share)

    def hold(self, weights: Flat, margins: Margins) -> tuple[Flat, Margins]:
        """Beyond the largest margin the log-loss is the least margin at any scale, so no direction changes."""
        least, most = margins.detach().flatten(1).aminmax(dim=1, keepdim=True)
        # A dead sample pins the least margin at 0 while the others grow.
        factor = (self._largest_margin / least.abs().maximum(most / 1e12)).clamp_max(1)
        return weights * factor ** (1 / self._depth), margins * factor[..., None]
