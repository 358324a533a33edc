"""A user's linear model, as a function of one vector of weights. It is checked, and only a copy is run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from gbias.common import as_tensor, check_not_empty, full_precision, with_exact_products
from gbias.linear._data import check_finite
from gbias.linear._network import flatten, unflatten
from gbias.models import copy_model, leaves, replace_leaves
from gbias.plugin import Foreign, plugins_for

Flat = Float[Tensor, " weights"]


class ModelFunction:
    """`parameters` are the model's own that train and that the output depends on, and `x` is its plain input.

    Arguments and results are in double precision, and the model computes in its own.
    """

    def __init__(self, model: nn.Module, x: Foreign) -> None:
        self.model, self._copy = model, copy_model(model)
        pairs = [
            pair for pair in zip(model.parameters(), self._copy.parameters(), strict=True) if pair[0].numel()
        ]
        pairs = [pair for pair in pairs if pair[0].requires_grad] or pairs
        if not pairs or any(own.dtype not in (torch.float32, torch.float64) for own, _ in pairs):
            raise TypeError("The model must have weights, in float32 or float64. Convert others with .float().")
        self.x, self._wrapper = _read_input(model, x, pairs[0][0])
        self._weights = [weight.requires_grad_() for _, weight in pairs]
        self._random = torch.Generator().manual_seed(0)
        self._tolerance = torch.finfo(self.x.dtype).eps ** 0.5
        outputs = self._run(flatten(self._weights).detach(), self.x[:2])
        if not outputs.requires_grad:
            raise ValueError("The model's output has no gradient in its weights. Remove any detach or no_grad.")
        slopes = torch.autograd.grad(outputs.sum(), self._weights, allow_unused=True)
        used = [pair for pair, slope in zip(pairs, slopes, strict=True) if slope is not None]
        if not used:
            raise ValueError("The model's output depends on no parameter that trains.")
        self.parameters, self._weights = [own for own, _ in used], [weight for _, weight in used]
        self.outputs = outputs.shape[1]
        present = flatten(self._weights).detach().double()
        if not present.isfinite().all():
            raise ValueError("The network has NaN or infinite weights. Build it again.")
        self._present = present
        generic = self.random_weights()
        for weights in (present, generic):
            self._check_linear(weights)
        self.depth = self._degree(generic, present)

    def __call__(self, weights: Flat, x: Tensor) -> Float[Tensor, "batch outputs"]:
        """Differentiable in the weights."""
        return _Outputs.apply(weights, x, self)

    def wrapped(self, x: Tensor) -> Foreign:
        return replace_leaves(self._wrapper, lambda leaf: x)

    def copy_with(self, weights: Flat) -> nn.Module:
        """The one copy, which holds these weights until the next call."""
        with torch.no_grad():
            for weight, part in zip(self._weights, self._parts(weights), strict=True):
                weight.copy_(part)
        # escnn builds its matrices from the weights when it enters evaluation mode.
        return self._copy.train().eval()

    def evaluate(self, weights: Flat, x: Tensor) -> Float[Tensor, "batch outputs"]:
        with torch.no_grad():
            return self._run(weights, x).double()

    @torch.enable_grad()
    def pull_back(self, weights: Flat, x: Tensor, slopes: Float[Tensor, "batch outputs"]) -> Flat:
        with _in_full(x.device):
            outputs = self._run(weights, x)
            return flatten(torch.autograd.grad(outputs, self._weights, slopes.to(outputs))).double()

    @torch.enable_grad()
    def linearize(self, weights: Flat) -> Float[Tensor, "outputs *axes"]:
        x = self.x.new_zeros(self.outputs, *self.x.shape[1:]).requires_grad_()
        with _in_full(x.device):
            outputs = self._run(weights, x).diagonal().sum()
            return torch.autograd.grad(outputs, x, materialize_grads=True)[0].double()

    def agrees_on(self, other: Tensor) -> bool:
        """Whether the outputs on `other` are those on x, whatever the weights."""
        weights = self.random_weights()
        return self._are_close(self.evaluate(weights, other), self.evaluate(weights, self.x))

    def random_weights(self) -> Flat:
        """Gaussian, at the size of the present ones, which may hide a bias or an irrep that is zero."""
        sizes = (part.square().mean().sqrt() for part in self._parts(self._present))
        return flatten(
            [self._noise(weight) * (size or 1) for weight, size in zip(self._weights, sizes, strict=True)]
        )

    def layers(self) -> list[Bool[Tensor, " weights"]]:
        """Which weights belong to each of `depth` layers, in each of which the output is linear. Or none."""
        weights, x = self.random_weights(), self._random_inputs()
        owners = flatten([torch.full_like(w, i, dtype=torch.int64) for i, w in enumerate(self._weights)])

        def scaled(layer: Tensor, factor: float) -> Tensor:
            return self.evaluate(weights.where(~layer, weights * factor), x)

        whole, layers = self.evaluate(weights, x), list[Tensor]()
        for own in (owners == index for index in range(len(self._weights))):
            # Two tensors share a layer unless they multiply, which would leave a term in the square.
            for layer in layers:
                if self._are_close(scaled(layer | own, 3) + scaled(layer | own, -1), 2 * whole):
                    layer |= own
                    break
            else:
                layers.append(own)
        return (
            layers
            if len(layers) == self.depth
            and all(self._are_close(scaled(each, -2), -2 * whole) for each in layers)
            else []
        )

    def _run(self, weights: Flat, x: Tensor) -> Tensor:
        with _in_full(x.device):
            found = leaves(self.copy_with(weights)(self.wrapped(x.to(self.x.dtype).clone())))
        if len(found) != 1 or not found[0].tensor.is_floating_point():
            raise TypeError(
                "The model must return one real tensor. Wrap it in a module that picks that one out."
            )
        outputs = found[0].tensor
        if outputs.shape[:1] != x.shape[:1] and len(x) > 1:
            raise ValueError(
                f"The model must give a row a sample: of {len(x)} it made the shape {tuple(outputs.shape)}."
            )
        return outputs.reshape(len(x), -1)

    def _check_linear(self, weights: Flat) -> None:
        """On the data, at 0, and on noise that is large enough to saturate any activation."""
        noise = self._random_inputs() * self.x.abs().max()
        x = torch.cat([self.x, 0 * noise[:1], noise[:2], 1e4 * noise[2:]]).to(self.x.dtype).double()
        outputs, beta = self.evaluate(weights, x), self.linearize(weights).flatten(1)
        errors = (outputs - x.flatten(1) @ beta.T).norm(dim=1)
        sizes = x.flatten(1).norm(dim=1) * beta.norm() / beta.shape[1] ** 0.5
        if outputs[len(self.x)].abs().max() > 0:
            raise ValueError(
                "The model is not linear: its output at x = 0 is not 0. Build its layers with bias=False. "
                "gbias.analyze measures any model."
            )
        if not (errors <= self._tolerance * sizes).all():
            if with_exact_products(self.x[:0]).dtype != self.x.dtype:
                raise ValueError(
                    "The model is not linear in each sample, or reduced-precision matrix products hide that it "
                    'is. Call torch.set_float32_matmul_precision("highest") first.'
                )
            raise ValueError(
                "The model is not linear in each sample: its outputs are not ⟨x, β⟩ for any one β. Remove its "
                "activations and normalisations. gbias.analyze measures any model."
            )

    def _degree(self, generic: Flat, present: Flat) -> int:
        x = self._random_inputs()
        outputs = self.evaluate(generic, x)
        growth = (self.evaluate(2 * generic, x).norm() / outputs.norm()).log2().item()
        depth = round(growth) if math.isfinite(growth) else 0
        is_homogeneous = depth > 0 and all(
            self._are_close(self.evaluate(factor * weights, x), factor**depth * self.evaluate(weights, x))
            for weights, factor in ((generic, 2), (present, 0.5))
        )
        if not is_homogeneous:
            raise ValueError(
                "The model is not homogeneous in its weights: scaling them all by c does not scale its output "
                "by one power of c. Remove any shortcut around a layer. gbias.analyze measures any model."
            )
        return depth

    def _are_close(self, actual: Tensor, expected: Tensor) -> bool:
        return bool((actual - expected).norm() <= self._tolerance * expected.norm())

    def _parts(self, weights: Flat) -> list[Tensor]:
        return unflatten(weights, [weight.shape for weight in self._weights])

    def _random_inputs(self) -> Tensor:
        return self._noise(self.x[:1].expand(4, *self.x.shape[1:]))

    def _noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self._random, dtype=torch.float64, device="cpu").to(
            like.device
        )


class _Outputs(torch.autograd.Function):
    """The copy holds one set of weights at a time, so the backward pass runs it again."""

    @staticmethod
    def forward(context: Any, weights: Flat, x: Tensor, function: ModelFunction) -> Tensor:
        context.call = (function, weights.detach(), x)
        return function.evaluate(weights, x)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        function, weights, x = context.call
        # Late in training they would underflow in single precision.
        size = slopes[0].abs().max().clamp_min(1e-300)
        return size * function.pull_back(weights, x, slopes[0] / size), None, None


@contextmanager
def _in_full(device: torch.device) -> Iterator[None]:
    """cuDNN rounds convolutions to TF32 by default, which would pass for a model that is not linear."""
    with (
        full_precision(device),
        torch.backends.cudnn.flags(enabled=False) if device.type == "cuda" else nullcontext(),
    ):
        yield


def refresh_caches(model: nn.Module) -> None:
    """After its weights have changed. Each module ends in the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    if not all(is_training for _, is_training in modes):
        model.train()
        for module, is_training in modes:
            if module.training != is_training:
                module.train(is_training)


def _read_input(model: nn.Module, x: Foreign, weight: Tensor) -> tuple[Tensor, Foreign]:
    """The plain tensor in the model's precision, and an input of the kind that the model takes."""
    found = leaves(x)
    is_wrapped = len(found) == 1 and found[0].feature_type is not None
    plain = found[0].tensor if is_wrapped else as_tensor(x, "x")
    check_not_empty(plain, "x")
    if plain.is_complex():
        raise TypeError("x must be real. Pass its real and imaginary parts as two input channels.")
    plain = plain.detach().to(weight.device, weight.dtype, copy=True)
    check_finite(plain, "x")
    first = model
    while isinstance(first, nn.Sequential) and len(first):
        first = first[0]
    for plugin in () if is_wrapped else plugins_for([first]):
        if plugin.takes_wrapped(first):
            return plain, plugin.wrap(plain, plugin.input_types(first)[0])
    return plain, x if is_wrapped else plain
