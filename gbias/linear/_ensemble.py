"""Networks of one shape, with their weights stacked in double precision for training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from gbias.common import torch_internals
from gbias.groups import check_entries
from gbias.linear._descent import Flat
from gbias.linear._network import Network, flatten, read_network, unflatten


class Ensemble:
    def __init__(self, models: Sequence[Network]) -> None:
        self.networks = [read_network(model) for model in models]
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

    def call_hooks(self, x: Tensor) -> None:
        """Training computes without calling the networks, which a probe would never notice."""
        for network, weights in zip(self.networks, self.weights, strict=True):
            if torch_internals.pre_hooks_of(network)[0]:
                network._load(self.layers(weights))
                network(network._vectors.to_signal(x.squeeze(1)).to(network.weights[0]))

    @contextmanager
    def writing_back(self) -> Iterator[None]:
        """An interrupted run keeps its progress, and one that fails leaves the networks as they were."""
        originals = [(w, w.detach().clone()) for network in self.networks for w in network.weights]
        start = self.weights
        try:
            yield
        except Exception:
            self.weights = start
            with torch.no_grad():
                for weight, original in originals:
                    weight.copy_(original)
            raise
        finally:
            if self.weights is not start:
                for network, weights in zip(self.networks, self.weights, strict=True):
                    network._load(self.layers(weights))


def _shape_of(network: Network) -> tuple[str, bytes, torch.dtype, torch.device]:
    # Two groups of one name may order their elements differently, which shows in the transform of a ramp.
    ramp = torch.arange(network._vectors.size, dtype=torch.float64, device="cpu").sqrt()
    fingerprint = network._vectors.to_fourier(ramp).numpy().tobytes()
    return repr(network), fingerprint, network.weights[0].dtype, network.weights[0].device
