"""Problem (11), the least weights with margins of at least 1 or an exact fit, by an augmented Lagrangian.

The function ½‖W‖² + Σ max(0, α + c(1 − margin))² / 2c is minimised, α is updated, and c grows if need be.
For a fit the targets stand in place of 1, and nothing is clipped at 0.
"""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from gbias.fourier import Coordinates
from gbias.linear._constraints import Constraints
from gbias.linear._lbfgs import QuasiNewton, Vector
from gbias.linear._network import Weights, flatten, unflatten
from gbias.linear._separability import FITTED
from gbias.linear._stationarity import fit_multipliers

TOLERANCE, _ENOUGH, _ACCEPTABLE = 1e-9, 1e-7, 1e-6
_ROUNDS, _STEPS_A_ROUND = 400, 50


class Lagrangian:
    """`start` holds one tensor a layer, whose β about meets the constraints."""

    def __init__(
        self, constraints: Constraints, beta_of: Callable[[Weights], Coordinates], start: Sequence[Tensor]
    ) -> None:
        rows = constraints.rows
        self._constraints, self._rows, self._beta_of = constraints, rows, beta_of
        self._shapes = [filters.shape for filters in start]
        self._weights = flatten(start)
        self.multipliers = rows.new_zeros(len(rows))
        # Enough to put the local minimum at W = 0 above the start. More would only slow the search.
        self._penalty = 3 * self._weights.square().sum().item() / len(rows)

    @property
    def beta(self) -> Coordinates:
        return self._compose(self._weights)

    @property
    def layers(self) -> list[Tensor]:
        return unflatten(self._weights, self._shapes)

    def stay_near(self, firmness: float) -> None:
        """For a start near a minimum. Under a weak penalty the weights shrink, and grow back elsewhere."""
        self.refit_multipliers()
        self._penalty *= firmness

    def converge(self, noise: Callable[[Tensor], Tensor]) -> bool:
        """Whether a KKT point was reached."""
        search, target, last_error = QuasiNewton(self._weights), 1e-2, 1.0
        # Beyond depth 2 an irrep that has died stays dead, however much a fit needs it.
        is_slow, can_stall = False, self._constraints.is_exact and len(self._shapes) > 2
        acceptable, rounds = (FITTED, _ROUNDS // 4) if can_stall else (_ACCEPTABLE, _ROUNDS)
        for _ in range(rounds):
            gradient_target = target * self._weights.norm().item()
            self._weights, is_done = search.minimise(
                self._value_and_gradient, self._weights, self._preconditioner(), gradient_target, _STEPS_A_ROUND
            )
            # On a thin margin, round-off keeps the gradient above any such target.
            if is_slow and last_error <= acceptable and self._kkt_fit()[0] <= _ENOUGH:
                return True
            if is_slow := not is_done:
                continue
            pulls = self._pulls(self.beta)
            error = (pulls - self.multipliers).abs().max().item() / self._penalty
            self.multipliers = pulls
            if max(error, target) <= TOLERANCE:
                return True
            if is_slow := error > max(last_error / 3, TOLERANCE):
                self._penalty *= 2
                if can_stall and error > max(0.9 * last_error, acceptable):
                    size = self._weights.square().mean().sqrt() * min(error, 0.01) ** (1 / len(self._shapes))
                    self._weights = self._weights + size * noise(self._weights)
                search = QuasiNewton(self._weights)
            target, last_error = max(min(target / 2, error / 3), TOLERANCE), error
        return self.refit_multipliers() <= _ACCEPTABLE

    def refit_multipliers(self) -> float:
        """The KKT residual. On a thin margin the penalty multiplies round-off into the running multipliers."""
        residual, self.multipliers = self._kkt_fit()
        return residual

    def _kkt_fit(self) -> tuple[float, Float[Tensor, " margins"]]:
        """The residual and the multipliers, for the weights scaled to margin 1."""
        beta, depth, constraints = self.beta, len(self._shapes), self._constraints
        if not (scale := constraints.scale_of(beta)) > 0:
            return 1.0, self.multipliers
        weights = self._weights / scale ** (1 / depth)
        total = weights.square().sum().item() / depth
        slack = None if constraints.is_exact else -constraints.shortfall(beta / scale)
        return fit_multipliers(self._jacobian(self._rows, weights), weights, slack, total)

    def _compose(self, weights: Float[Tensor, "... size"]) -> Coordinates:
        return self._beta_of(unflatten(weights, self._shapes))

    def _pulls(self, beta: Coordinates) -> Float[Tensor, " margins"]:
        return self._constraints.clip(self.multipliers + self._penalty * self._constraints.shortfall(beta))

    def _value_and_gradient(self, weights: Vector) -> tuple[float, Vector]:
        leaf = weights.detach().requires_grad_()
        beta = self._compose(leaf)
        pulls = self._pulls(beta.detach())
        (gradient,) = torch.autograd.grad(beta, leaf, (pulls @ self._rows).view_as(beta))
        return (weights @ weights + pulls @ pulls / self._penalty).item() / 2, weights - gradient

    def _jacobian(
        self, rows: Float[Tensor, "margins size"], weights: Vector
    ) -> Float[Tensor, "margins weights"]:
        copies = weights.expand(len(rows), -1).requires_grad_()
        return torch.autograd.grad(self._compose(copies).flatten(1), copies, rows)[0]

    def _preconditioner(self) -> Callable[[Vector], Vector]:
        """(I + c JᵀJ)⁻¹ for the active margins, which takes the data's conditioning out of the search."""
        rows = self._rows[self._pulls(self.beta) != 0]
        if not len(rows):
            return lambda gradient: gradient
        jacobian = self._jacobian(rows, self._weights)
        if len(jacobian) > jacobian.shape[1]:
            jacobian = torch.linalg.qr(jacobian, mode="r").R
        values, vectors = torch.linalg.eigh(jacobian @ jacobian.T)
        basis = (vectors / (values.relu() + 1 / self._penalty).sqrt()).T @ jacobian
        return lambda gradient: gradient - (basis @ gradient) @ basis
