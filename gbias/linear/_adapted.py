"""Any linear torch model, behind the interface that `train` and `certify` have to gbias's own networks."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from gbias.analysis import analyze
from gbias.common import torch_internals
from gbias.groups import cyclic
from gbias.linear._model_function import ModelFunction, refresh_caches
from gbias.linear._network import Network, Predictor, Signals, Weights
from gbias.linear._prices import Prices
from gbias.linear._read_prices import read_prices
from gbias.linear._vectors import Inputs, Vectors, vectors_in, vectors_on
from gbias.spaces import SpaceLike, as_space, read_tensor
from gbias.spectra import default_floor


class Adapted(Network):
    """`weights` are the user's own parameters. A copy of the model computes, in the model's precision."""

    def __init__(self, model: nn.Module, x: Inputs, space: SpaceLike | None) -> None:
        function = ModelFunction(model, x)
        vectors = _read_vectors(function, space)
        self._has_space = vectors is not None
        # With no symmetry, each entry of the input is a channel of the trivial group.
        vectors = vectors or vectors_on(cyclic(1))
        channels = function.x[0].numel() // math.prod(vectors.space.shape)
        super().__init__(vectors, function.depth, 1, channels, 2, function.outputs, False, False)
        self.weights = nn.ParameterList(function.parameters)
        self._function, self._floor = function, default_floor(function.x.dtype)
        if vectors.is_band_limited:
            in_band = vectors.to_signal(vectors.from_signal(self._inputs(x).to(torch.float64)))
            if not function.agrees_on(in_band.reshape(function.x.shape)):
                raise ValueError(
                    f"The model responds to a part of x that lies beyond the band of {vectors.space.name}. "
                    "Use a wider band, or data within this one."
                )

    def _inputs(self, x: Inputs) -> Tensor:
        return self._function.x.reshape(-1, self.in_channels, *self.space.shape)

    def _assumptions(self) -> dict[str, bool]:
        """How the layers are built does not show from outside."""
        return {"a G-CNN of gbias.linear": False}

    def _prices(self) -> Prices | str:
        prices = read_prices(self, self._function.layers())
        if isinstance(prices, str) and not self._has_space:
            return f"{prices}. The model declares no space, so pass space= if it has a symmetry"
        return prices

    def _evaluate(self, weights: Weights, x: Signals) -> Tensor:
        return self._predictor(x)(weights)

    def _predictor(self, x: Signals) -> Predictor:
        inputs = self._vectors.to_signal(x).reshape(*x.shape[:-2], *self._function.x.shape[1:])
        leading = x.shape[:-3]

        def predict(weights: Weights) -> Tensor:
            flat = self._flat(weights)
            networks = torch.broadcast_shapes(flat.shape[:-1], leading)
            rows = flat.expand(*networks, -1).reshape(-1, flat.shape[-1])
            batches = inputs.expand(*networks, *inputs.shape[len(leading) :])
            batches = batches.reshape(len(rows), *inputs.shape[len(leading) :])
            outputs = torch.stack([self._function(*pair) for pair in zip(rows, batches, strict=True)])
            return outputs.view(*networks, *outputs.shape[1:])

        return predict

    def _linearize(self, weights: Weights) -> Tensor:
        flat = self._flat(weights).detach()
        betas = torch.stack([self._function.linearize(row) for row in flat.view(-1, flat.shape[-1])])
        # The gradient in the coordinates, which takes care of a quadrature's weights.
        zero = flat.new_zeros(
            *flat.shape[:-1], self._outputs, self.in_channels, self._vectors.size
        ).requires_grad_()
        signals = self._vectors.to_signal(zero)
        return torch.autograd.grad(signals, zero, betas.view_as(signals))[0]

    def _hidden(self, weights: Weights, x: Signals) -> Tensor:
        raise NotImplementedError

    def _load(self, weights: Weights) -> None:
        super()._load(weights)
        refresh_caches(self._function.model)

    def _notify_hooks(self, weights: Weights, x: Signals) -> None:
        if torch_internals.pre_hooks_of(self._function.model)[0]:
            self._load(weights)
            self._function.model(self._function.wrapped(self._function.x))

    def _flat(self, weights: Weights) -> Tensor:
        leading = weights[0].shape[: weights[0].ndim - self.weights[0].ndim]
        return torch.cat([weight.reshape(*leading, -1) for weight in weights], dim=-1)


def as_network(model: object, x: Inputs, space: SpaceLike | None) -> Network:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, received {type(model).__name__}.")
    if not isinstance(model, Network):
        return Adapted(model, x, space)
    if space is not None and as_space(space).bind((1, *model.space.shape)).name != model.space.name:
        raise ValueError(
            f"A network of gbias.linear has its own space, here {model.space.name}. Leave space out."
        )
    return model


def _read_vectors(function: ModelFunction, space: SpaceLike | None) -> Vectors | None:
    """None if no space was given, and the model declares none for its input as it is laid out."""
    if space is not None:
        return vectors_in(read_tensor(function.x, space)[1])
    # Random weights, since the present ones may give no gradient to read.
    weights, sample = function.random_weights(), function.wrapped(function.x[:1])
    try:
        result = analyze(function.copy_with(weights), sample, depth=function.depth, output=0, progress=False)
    except ValueError:
        return None
    vectors, seen = vectors_in(result.space), cast(Tensor, result.linearization).flatten()
    # A model that moves its channels before its first layer has that layer's space on other axes.
    beta = function.linearize(weights)[0].flatten()
    is_as_given = seen.shape == beta.shape and (
        vectors.is_band_limited or torch.dist(seen, beta) <= 1e-2 * beta.norm()
    )
    return vectors if is_as_given else None
