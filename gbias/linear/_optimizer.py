"""Steps of a torch optimizer, on the parameters as the networks hold them."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer

from gbias.linear._descent import Descent, Flat, PerNetwork
from gbias.linear._ensemble import Ensemble

OptimizerLike = Optimizer | Callable[..., Optimizer]


class ByOptimizer(Descent):
    """`settings` are the optimizer's keywords that the user gave to `train`."""

    def __init__(
        self,
        optimizer: OptimizerLike,
        settings: dict[str, float],
        ensemble: Ensemble,
        log_loss_at: Callable[[Flat], PerNetwork],
    ) -> None:
        super().__init__(0)
        self._ensemble, self._log_loss_at = ensemble, log_loss_at
        if not isinstance(optimizer, Optimizer):
            optimizer = optimizer(ensemble.parameters(), **settings) if callable(optimizer) else optimizer
        elif settings:
            raise ValueError(
                f"An optimizer instance has its own {' and '.join(settings)}. Set that where you build "
                "it, or pass its class, as in optimizer=torch.optim.SGD."
            )
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                "optimizer must be a torch optimizer or its class, such as torch.optim.Adam, received "
                f"{optimizer!r:.60}."
            )
        held = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        if not held.issuperset(map(id, ensemble.parameters())):
            raise ValueError("The optimizer lacks some of the model's weights. Build it on model.parameters().")
        self._optimizer = optimizer
        self.has_decay = any(group.get("weight_decay") for group in optimizer.param_groups)

    def step(self, index: int, weights: Flat, log_loss: PerNetwork, gradient: Flat) -> Flat:
        known = [(log_loss, gradient)]

        def closure() -> Tensor:
            """Only an optimizer such as L-BFGS calls it twice."""
            value, slope = known.pop() if known else self._evaluate()
            self._ensemble.set_gradients(slope * value.exp()[:, None])
            return value.exp().sum()

        self._optimizer.step(closure)  # type: ignore[arg-type]
        if not all(weight.isfinite().all() for weight in self._ensemble.parameters()):
            return torch.full_like(weights, torch.nan)
        return self._ensemble.read_parameters()

    def _evaluate(self) -> tuple[PerNetwork, Flat]:
        leaf = self._ensemble.read_parameters().requires_grad_()
        value = self._log_loss_at(leaf)
        return value.detach(), torch.autograd.grad(value.sum(), leaf)[0]
