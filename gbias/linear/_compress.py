"""Dropping a trained network's smallest singular values."""

from dataclasses import dataclass

import torch
from torch import nn

from gbias.common import ArrayLike, real_number
from gbias.linear._data import read_task
from gbias.linear._low_rank import LowRank
from gbias.linear._network import Network, read_network
from gbias.linear._vectors import Inputs
from gbias.spectra import DOUBLE_PRECISION_FLOOR


@dataclass(frozen=True, eq=False, repr=False)
class Compression:
    """What `compress` returns."""

    model: nn.Module
    """The small model, which computes ⟨x, β'⟩."""
    rank: int
    """The rank of β'."""
    error: float
    """‖β − β'‖ / ‖β‖."""
    size: int
    """How many numbers the small model's state_dict holds, indices included."""
    original_size: int
    """The same for the original."""
    accuracy: float | None
    """The small model's accuracy on x and y. None if no data was given."""
    original_accuracy: float | None
    """The same for the original."""

    def __repr__(self) -> str:
        sizes = f"{self.original_size:,} numbers -> {self.size:,} ({self.size / self.original_size:.2%})"
        text = f"Compressed to rank {self.rank:,}: {sizes}, relative error {self.error:.2g}"
        if self.accuracy is None:
            return text
        return f"{text}, accuracy {self.original_accuracy:.1%} -> {self.accuracy:.1%}"


@torch.inference_mode(False)
@torch.no_grad()
def compress(
    model: Network, x: Inputs | None = None, y: ArrayLike | None = None, *, tolerance: float = 1e-3
) -> Compression:
    """The fewest Fourier factors that give a linear network's β to within a tolerance.

    Args:
        model: A `GCNN`, `CNN` or `FullyConnected` without ReLUs. It is left as it is.
        x: Data such as a test set, as for `train`, for the accuracy before and after.
        y: Its labels, (samples,).
        tolerance: The largest relative error of β.

    Returns:
        The small model, with its rank, error and size.

    Examples:
        >>> from gbias import linear
        >>> x, y = [[1, 1, 1, 1], [-1, -1, -1, -1]], [1, 0]
        >>> small = linear.compress(linear.solve("C4", x, y).model, x, y)
        >>> small.rank, small.accuracy
        (1, 1.0)
    """
    if read_network(model).relu:
        raise ValueError("A ReLU network has no single β to compress. Use gbias.ablate to test its directions.")
    if not 0 <= real_number(tolerance, "tolerance") < 1:
        raise ValueError(f"tolerance is a share of ‖β‖, at least 0 and below 1, received {tolerance!r}.")
    if (x is None) != (y is None):
        raise ValueError("Pass both x and y for the accuracy, or neither.")
    fourier, beta = model._vectors.fourier, model._linearize(model._double_weights())
    if not beta.any():
        raise ValueError("The network's β is zero, so there is nothing to compress.")
    factors = [
        torch.linalg.svd(b, full_matrices=False) for b in fourier.blocks(model._vectors.to_fourier(beta))
    ]
    values, order = torch.cat([factor.S.flatten() for factor in factors]).sort()
    counts = [
        torch.full_like(f.S, s.multiplicity).flatten() for f, s in zip(factors, fourier.sections, strict=True)
    ]
    weights = torch.cat(counts)[order]
    energies = (weights * (values / values[-1]).square()).cumsum(0)
    # Equal values stay together: the two of a quaternionic pair are one real direction.
    least = values[energies > max(tolerance, DOUBLE_PRECISION_FLOOR) ** 2 * energies[-1]][0] * (1 - 1e-6)
    compressed = LowRank(model, list(factors), [least <= factor.S for factor in factors])
    betas = [beta, compressed._linearize([weight.double() for weight in compressed.weights])]
    accuracies: list[float | None] = [None, None]
    if x is not None and y is not None:
        task = read_task(x, y, model._vectors, model.in_channels, model._outputs, beta.device)
        margins = (task.margins(task.x.flatten(1) @ one.flatten(1).T) for one in betas)
        accuracies = [(margin.amin(dim=1) > 0).double().mean().item() for margin in margins]
    size, original_size = (sum(t.numel() for t in m.state_dict().values()) for m in (compressed, model))
    rank, error = (
        round(weights[values >= least].sum().item()),
        (torch.dist(beta, betas[1]) / beta.norm()).item(),
    )
    return Compression(compressed, rank, error, size, original_size, accuracies[1], accuracies[0])
