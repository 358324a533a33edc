"""A linear network as the low-rank factors of its Fourier blocks."""

import torch
from jaxtyping import Bool
from torch import Tensor, nn

from gbias.common import to_working_dtype
from gbias.linear._network import Network, Predictor, Signals, Weights
from gbias.linear._vectors import Inputs

Factors = tuple[Tensor, Tensor, Tensor]
"""U, S and V† of one section's blocks."""


class LowRank(Network):
    """β̂(ρ) = U V† for the irreps that are kept, and 0 for the rest. It is called as the original is.

    `weights` holds one U and one V† for each section, with a complex number as two real ones. Each of their
    rows is one singular direction, and the buffer `irreps` says whose.
    """

    def __init__(
        self, model: Network, factors: list[Factors], kept: list[Bool[Tensor, "irreps values"]]
    ) -> None:
        super().__init__(model._vectors, model.depth, None, model.in_channels, 2, model._outputs, False, False)
        weights, owners = [], []
        for (u, values, v_adjoint), mask in zip(factors, kept, strict=True):
            roots = values[mask].sqrt()[:, None]
            weights += [_as_real(u.mT[mask] * roots), _as_real(v_adjoint[mask] * roots)]
            owners.append(mask.nonzero()[:, 0])
        self.weights = nn.ParameterList([weight.to(model.weights[0]) for weight in weights])
        self.register_buffer("irreps", torch.cat(owners).int())

    def features(self, x: Inputs) -> Tensor:
        raise ValueError("A compressed network has no hidden layers. Ask the original for its features.")

    def _hidden(self, weights: Weights, x: Signals) -> Tensor:
        return self.features(x)

    def _predictor(self, x: Signals) -> Predictor:
        return lambda weights: self._evaluate(weights, x)

    def _double_weights(self) -> list[Tensor]:
        raise TypeError("A compressed network cannot be trained or certified here. Pass the original.")

    def _linearize(self, weights: Weights) -> Tensor:
        fourier, matrices = self._vectors.fourier, []
        owners = self.get_buffer("irreps").long().split([len(left) for left in weights[::2]])
        for section, left, right, owner in zip(
            fourier.sections, weights[::2], weights[1::2], owners, strict=True
        ):
            left, right = (_as_given(to_working_dtype(part)) for part in (left, right))
            terms = left[:, :, None] * right[:, None, :]
            matrices.append(terms.new_zeros(section.count, *terms.shape[1:]).index_add(0, owner, terms))
        return self._vectors.from_fourier(fourier.from_blocks(matrices))


def _as_real(rows: Tensor) -> Tensor:
    return torch.stack([rows.real, rows.imag], dim=-1) if rows.is_complex() else rows


def _as_given(rows: Tensor) -> Tensor:
    return torch.complex(*rows.unbind(-1)) if rows.ndim == 3 else rows
