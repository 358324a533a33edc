"""What the G-CNN and its baselines share: their options, their weights, and the handling of inputs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from gbias.common import (
    Device,
    full_precision,
    positive_number,
    to_working_dtype,
    torch_internals,
    truth_value,
    whole_number,
)
from gbias.groups import SampledGroup, check_entries
from gbias.linear._prices import Prices
from gbias.linear._vectors import Inputs, InSpace, Vectors, read_inputs, template_of
from gbias.models import Declared
from gbias.spaces import Action
from gbias.spectra import DOUBLE_PRECISION_FLOOR

Weights = Sequence[Tensor]
"""One tensor a layer. Axes before a layer's own stand for several networks at once."""

Signals = Float[Tensor, "... batch channels size"]
Predictor = Callable[[Weights], Float[Tensor, "... batch outputs"]]

MAX_DEPTH = 1000
_POOLED_CHANNELS = 4
# Otherwise data that was drawn under the same seed would equal the first filter.
_SEED_OFFSET = 1_900_000_009


class Network(Declared, ABC):
    """Layers without biases, so that the output is homogeneous of degree `depth` in the weights."""

    weights: nn.ParameterList
    """The parameters, from the first layer to the last."""
    _floor = DOUBLE_PRECISION_FLOOR
    """The round-off in the β that `_linearize` gives for weights in double precision."""

    def __init__(
        self,
        vectors: Vectors,
        depth: int,
        channels: int | None,
        in_channels: int,
        classes: int,
        outputs: int | None,
        relu: bool,
        pooling: bool,
    ) -> None:
        super().__init__()
        self.group, self.depth = vectors.group, read_count(depth, "depth", MAX_DEPTH)
        self._vectors = vectors
        self.in_channels = whole_number(in_channels, "in_channels")
        self._outputs = count_outputs(classes, outputs)
        self.classes = max(self._outputs, 2)
        self.relu, self.pooling = truth_value(relu, "relu"), truth_value(pooling, "pooling")
        enough = max(_POOLED_CHANNELS, self._outputs) if self.pooling else self._channels_for_any_beta()
        self.channels = enough if channels is None else whole_number(channels, "channels")
        if self.relu and self.depth == 1:
            raise ValueError("At depth 1 there is no hidden layer for a ReLU. Use depth 2 or more.")
        if self.pooling and not self.relu:
            raise ValueError("A linear network with pooling sees only the mean of its input. Add relu=True.")
        if self.pooling and self.channels == 1:
            raise ValueError(
                "One pooled ReLU channel gives every input the same class. Use channels=2 or more."
            )

    @property
    def space(self) -> Action:
        """How the group acts on the input. The network's figures are taken in it."""
        return self._vectors.space

    def forward(self, x: Inputs) -> Tensor:
        """The outputs, with the leading axes of x and a last axis if there are several.

        Args:
            x: Signals or their coefficients, after an axis of channels if there are several.
        """
        outputs = self._run(x, self._evaluate)
        return outputs[..., 0] if self._outputs == 1 else outputs

    def features(self, x: Inputs) -> Tensor:
        """The last hidden layer before any pooling, with an axis of channels if it has several.

        Args:
            x: As for `forward`.
        """
        return self._run(x, lambda weights, signals: self._shown(self._hidden(weights, signals).squeeze(-2)))

    def linearization(self) -> Tensor:
        """β, for which model(x) = ⟨x, β⟩. Several classes and input channels add axes, in that order."""
        if self.relu:
            raise ValueError(
                "A ReLU network has one linearization for each input. Use gbias.analyze(model, x)."
            )
        with full_precision(self.weights[0].device):
            beta = self._linearize(self._for_descent([to_working_dtype(weight) for weight in self.weights]))
            beta = self._vectors.to_signal(beta.squeeze((0, 1)))
        return beta.to(self.weights[0].dtype)

    def extra_repr(self) -> str:
        usual = {"channels": 1, "in_channels": 1, "classes": 2, "relu": False, "pooling": False}
        options = [f"{name}={getattr(self, name)}" for name in usual if getattr(self, name) != usual[name]]
        if self._outputs == 2:
            options.append("outputs=2")
        return ", ".join([repr(self._input_space()), f"depth={self.depth}", *options])

    def _input_space(self) -> Action | SampledGroup:
        return self.space if isinstance(self._vectors, InSpace) else self.group

    def _evaluate(self, weights: Weights, x: Signals) -> Float[Tensor, "... batch outputs"]:
        if self.relu:
            return self._predictor(x)(weights)
        # Forming β is far less work than passing a batch through the layers.
        return x.flatten(-2) @ self._linearize(weights).flatten(-2).mT

    @abstractmethod
    def _predictor(self, x: Signals) -> Predictor:
        """The outputs on x as a function of the weights. What depends on x alone is computed once."""

    @abstractmethod
    def _hidden(self, weights: Weights, x: Signals) -> Float[Tensor, "... batch channels size"]: ...

    @abstractmethod
    def _linearize(self, weights: Weights) -> Float[Tensor, "... outputs channels size"]: ...

    def _assumptions(self) -> dict[str, bool]:
        """Those of Theorem 5.4 that concern the network alone."""
        return {
            "a G-CNN over the group": False,
            "linear layers": not self.relu,
            "full-width filters": True,
            "one channel": self.channels == self.in_channels == 1,
            "two classes": self._outputs == 1,
            "depth above 2": self.depth > 2,
        }

    def _prices(self) -> Prices | str:
        """What the weights pay for each irrep, or why they have no such prices."""
        return (
            Prices.of_the_paper(self._vectors.fourier, 1)
            if self.depth == 1
            else "the layers are not equivariant"
        )

    def _inputs(self, x: Inputs) -> Inputs:
        """A user's data, as `_vectors` reads it."""
        return x

    def _note_descent(self, start: Weights) -> None:
        """Tells the network that descent has led from these weights to its present ones."""

    def _notify_hooks(self, weights: Weights, x: Signals) -> None:
        """Training computes without calling the network, which a probe would never notice."""
        if torch_internals.pre_hooks_of(self)[0]:
            self._load(weights)
            self(self._vectors.to_signal(x.squeeze(1)).to(self.weights[0]))

    def _channels_for_any_beta(self) -> int:
        """A block of β has at most this rank, in units of a channel's copies."""
        if not isinstance(self._vectors, InSpace):
            return min(self.in_channels, self._outputs)
        shapes = (section.shape for section in self._vectors.fourier.sections)
        return min(self.in_channels, max(math.ceil(self._outputs * dim / copies) for dim, copies in shapes))

    def _shown(self, hidden: Tensor) -> Tensor:
        """A hidden layer as a user gets it."""
        return hidden

    def _for_descent(self, weights: Weights) -> Weights:
        """The weights as the methods above take them. The change must be orthogonal."""
        return weights

    def _from_descent(self, weights: Weights) -> Weights:
        return weights

    def _double_weights(self) -> list[Tensor]:
        """Copies in float64, as the methods above take them."""
        if not all(weight.isfinite().all() for weight in self.weights):
            raise ValueError("The network has NaN or infinite weights. Build it again.")
        return list(
            self._for_descent([weight.detach().to(torch.float64, copy=True) for weight in self.weights])
        )

    @torch.no_grad()
    def _load(self, weights: Weights) -> None:
        """Undoes `_double_weights`."""
        for parameter, weight in zip(self.weights, self._from_descent(weights), strict=True):
            parameter.copy_(weight)

    def _layer_channels(self) -> list[tuple[int, int]]:
        """(out, in) for each layer."""
        hidden = [self.channels] * (self.depth - 1)
        return list(zip([*hidden, self._outputs], [self.in_channels, *hidden], strict=True))

    def _draw_weights(
        self,
        shapes: Sequence[tuple[int, ...]],
        init_scale: float,
        seed: int | None,
        dtype: torch.dtype | None,
        device: Device | None,
    ) -> None:
        """Gaussian, so that each output's weights have an expected squared length of init_scale²."""
        check_entries(
            sum(map(math.prod, shapes)),
            "The weights",
            "Use fewer channels or layers, or a smaller width or group.",
        )
        if dtype is not None and not getattr(dtype, "is_floating_point", False):
            raise TypeError(
                f"dtype must be a torch dtype of real numbers, such as torch.float64, not {dtype!r}."
            )
        scale = positive_number(init_scale, "init_scale")
        generator = None
        if seed is not None:
            generator = torch.Generator().manual_seed(whole_number(seed, "seed", minimum=0) + _SEED_OFFSET)
        draws = (torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu") for shape in shapes)
        template = torch.empty(0, dtype=dtype, device=device)
        self.weights = nn.ParameterList([(w * (scale / math.sqrt(w[0].numel()))).to(template) for w in draws])
        if self.pooling:
            # Pooled channels are never negative and descent seldom flips these signs, so share them out.
            channels, outputs = (
                torch.arange(n, device=template.device) for n in (self.channels, self._outputs)
            )
            favoured = channels % self.classes == outputs[:, None]
            self.weights[-1].data.abs_().mul_((2 * favoured - 1).to(template))

    def _pooled_outputs(self, last: Tensor, hidden: Tensor) -> Tensor:
        return hidden.mean(dim=-1) @ last.mT

    def _run(self, x: Inputs, function: Callable[[Weights, Signals], Tensor]) -> Tensor:
        """`function` on x as one flat batch, in the wider of x's and the weights' dtypes."""
        weight, data = self.weights[0], read_inputs(x)
        if isinstance(data, Tensor) and (data is not x or not data.is_floating_point()):
            data = data.to(weight)
        dtype = torch.promote_types(template_of(data).dtype, weight.dtype)
        channels = (self.in_channels,) if self.in_channels > 1 else ()
        vectors = self._vectors.read(data, dtype, ("...", *channels))
        if channels and vectors.shape[-2:-1] != channels:
            raise self._vectors.wrong_shape(data, ("...", *channels))
        signals = vectors.reshape(-1, self.in_channels, self._vectors.size)
        with full_precision(weight.device):
            result = function(self._for_descent([w.to(signals.dtype) for w in self.weights]), signals)
        return result.reshape(vectors.shape[: -1 - len(channels)] + result.shape[1:]).to(dtype)


def read_count(value: int, name: str, limit: int) -> int:
    if (count := whole_number(value, name)) > limit:
        raise ValueError(f"{name} is {count:,}, and the limit is {limit:,}. Use a smaller number.")
    return count


def count_outputs(classes: int, outputs: int | None) -> int:
    classes = whole_number(classes, "classes", minimum=2)
    if outputs is None:
        return 1 if classes == 2 else classes
    if classes not in (2, count := whole_number(outputs, "outputs")):
        raise ValueError(f"{classes} classes have {classes} outputs, not {count}. Pass only one of the two.")
    return count


def read_network(model: object) -> Network:
    if not isinstance(model, Network):
        raise TypeError(
            f"model must be a GCNN, CNN or FullyConnected of gbias.linear, received {type(model).__name__}. "
            "For any other model use gbias.survey."
        )
    return model


def flatten(weights: Weights) -> Float[Tensor, " size"]:
    """All of a network's weights as one vector, W."""
    return torch.cat([weight.flatten() for weight in weights])


def unflatten(flat: Float[Tensor, "... size"], shapes: Sequence[torch.Size]) -> list[Tensor]:
    parts = flat.split([shape.numel() for shape in shapes], dim=-1)
    return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]
