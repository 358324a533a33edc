"""The 95% interval of a difference, between seeds or between samples."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, " units"]

_RESAMPLES = 1000
_ROUND_OFF = 1e-7


class Estimate(NamedTuple):
    """Each side's figure, and the standard error of their difference with its degrees of freedom."""

    first: float
    second: float
    error: float
    freedom: float

    @property
    def interval(self) -> tuple[float, float] | None:
        """None where nothing varies by more than round-off, since the interval would then claim certainty."""
        if not self.freedom or self.error <= _ROUND_OFF * max(abs(self.first), abs(self.second)):
            return None
        from scipy import special  # Here, since it is slow to import. scipy.stats would add most of a second.

        margin = float(special.stdtrit(self.freedom, 0.975) * self.error)
        return self.first - self.second - margin, self.first - self.second + margin


def between_seeds(first: Values, second: Values, is_paired: bool) -> Estimate:
    """Of the means: the paired t, or Welch's. A lone seed is taken to vary as the other side's do."""
    means, counts = (float(first.mean()), float(second.mean())), np.array([len(first), len(second)])
    if counts.max() == 1:
        return Estimate(*means, math.inf, 0)
    if is_paired:
        return Estimate(*means, _deviation(first - second) / math.sqrt(len(first)), len(first) - 1)
    if counts.min() == 1:
        return Estimate(
            *means, _deviation(max(first, second, key=len)) * np.hypot(*counts**-0.5), counts.max() - 1
        )
    errors = np.array([_deviation(first), _deviation(second)]) / np.sqrt(counts)
    error = np.hypot(*errors)
    return Estimate(*means, error, 1 / ((errors / error) ** 4 / (counts - 1)).sum() if error else 1)


def between_samples(first: Values, second: Values, is_paired: bool) -> Estimate:
    """Of the Harrell-Davis medians, by the bootstrap.

    Plain medians jump from sample to sample, and their paired interval holds the truth up to 100% of the time.
    """
    from scipy import special

    shapes = {count: [(count + 1) / 2] * 2 for count in (len(first), len(second))}
    weights = {n: np.diff(special.betainc(*shape, np.linspace(0, 1, n + 1))) for n, shape in shapes.items()}

    def median(values: np.ndarray) -> np.ndarray:
        return (np.sort(values) * weights[values.shape[-1]]).sum(axis=-1)

    medians = float(median(first)), float(median(second))
    if min(weights) == 1:
        return Estimate(*medians, math.inf, 0)
    random, batch, draws = np.random.default_rng(0), max(2**20 // max(weights), 1), []
    for done in range(0, _RESAMPLES, batch):
        count = min(batch, _RESAMPLES - done)
        picks = random.integers(len(first), size=(count, len(first)))
        others = picks if is_paired else random.integers(len(second), size=(count, len(second)))
        draws.append(median(first[picks]) - median(second[others]))
    return Estimate(*medians, _deviation(np.concatenate(draws)), min(weights) - 1)


def _deviation(values: Values) -> float:
    """The square of a deep model's norm would overflow."""
    scale = np.abs(values).max() or 1
    return float(scale * (values / scale).std(ddof=1))
