"""Networks of one shape, with their weights stacked in double precision for training."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from gbias.groups import check_entries
from gbias.linear._descent import Flat
from gbias.linear._network import Network, flatten, unflatten


class Ensemble:
    def __init__(self, models: Sequence[Network]) -> None:
        self.networks = list(models)
        if not models or len(set(map(_shape_of, models))) > 1 or len(set(models)) < len(models):
            raise ValueError(
                "A list must hold one or more distinct networks, with the same group and the same "
                "options, such as [GCNN(G, seed=seed) for seed in range(5)]. Train the others one by one."
            )
        if not all(weight.requires_grad for model in models for weight in model.weights):
            raise ValueError("train moves every layer, but one is frozen. Call model.requires_grad_(True).")
        entries = sum(weight.numel() for model in models for weight in model.weights)
        check_entries(entries, "The weights together", "Train fewer networks at once.")
        layers = [network._double_weights() for network in self.networks]
        self._shapes = [weight.shape for weight in layers[0]]
        self.weights: Flat = torch.stack(list(map(flatten, layers)))

    def layers(self, weights: Flat) -> list[Tensor]:
        return unflatten(weights, self._shapes)

    def fits_its_dtype(self) -> bool:
        return bool(self.weights.norm(dim=1).max() < torch.finfo(self.networks[0].weights[0].dtype).max)

    def notify_hooks(self, x: Tensor) -> None:
        for network, weights in zip(self.networks, self.weights, strict=True):
            network._notify_hooks(self.layers(weights), x)

    def parameters(self) -> list[nn.Parameter]:
        return [weight for network in self.networks for weight in network.weights]

    def read_parameters(self) -> Flat:
        return torch.stack([flatten(network._double_weights()) for network in self.networks])

    def set_gradients(self, gradient: Flat) -> None:
        """Those of the parameters as they are held, since an optimizer such as Adam depends on the basis."""
        for network, flat in zip(self.networks, gradient, strict=True):
            for weight, part in zip(network.weights, network._from_descent(self.layers(flat)), strict=True):
                weight.grad = part.to(weight.dtype).contiguous()

    @contextmanager
    def writing_back(self) -> Iterator[None]:
        """An interrupted run keeps its progress, and one that fails leaves the networks as they were."""
        originals = [[weight.detach().clone() for weight in network.weights] for network in self.networks]
        start, gradients = self.weights, [weight.grad for weight in self.parameters()]
        try:
            yield
        except Exception:
            self.weights = start
            with torch.no_grad():
                for weight, original in zip(self.parameters(), itertools.chain(*originals), strict=True):
                    weight.copy_(original)
            raise
        finally:
            for weight, gradient in zip(self.parameters(), gradients, strict=True):
                weight.grad = gradient
            if self.weights is not start:
                for network, weights, before in zip(self.networks, self.weights, originals, strict=True):
                    network._load(self.layers(weights))
                    network._note_descent(before)


def _shape_of(network: Network) -> tuple[str, bytes, torch.dtype, torch.device]:
    # Two groups of one name may order their elements differently, which shows in the transform of a ramp.
    shape = network.space.shape
    ramp = torch.arange(math.prod(shape), dtype=torch.float64, device="cpu").sqrt().view(shape)
    fingerprint = network._vectors.fourier.coordinates(ramp).numpy().tobytes()
    return repr(network), fingerprint, network.weights[0].dtype, network.weights[0].device
