"""The matrices on a layer's channels that best explain how it moves, fitted on every other sample."""

import math
from functools import cached_property

import torch
from jaxtyping import Inexact
from torch import Tensor

from gbias.models import check_size
from gbias.symmetry._lengths import length, round_off, wide

Sites = Inexact[Tensor, "samples sites channels"]


_SITES_COMPARED = 256


def is_change_of_channels(expected: Sites, actual: Sites) -> bool:
    """Whether one orthogonal matrix on the channels explains their difference: it keeps all inner products."""
    a, b = (wide(each).flatten(0, 1) for each in (expected, actual))
    chosen = torch.linspace(0, len(a) - 1, min(len(a), _SITES_COMPARED), device=a.device).long()
    a, b = (each[chosen] / (length(a) or 1) for each in (a, b))
    change = length(a - b)
    return len(a) > 3 and change > 1e-3 * length(a) and length(a @ a.mH - b @ b.mH) < 0.01 * change * length(a)


class ChannelFit:
    """For each trial, the least-squares M in actual ≈ M · expected at every site.

    It keeps second moments, of the samples that are fitted and of those held out. A group only moves the
    sites, so those of `expected` are the same in every trial.
    """

    def __init__(self, first: Sites, trials: int) -> None:
        channels = first.shape[-1]
        check_size(2 * (trials + 1) * channels**2, "The fit", "Use fewer elements, or narrower layers.")
        self._unit, self._floor = float(wide(first).abs().max()) or 1.0, max(100 * round_off(first) ** 2, 1e-13)
        self._own = wide(first).new_zeros(2, channels, channels)
        self._mixed: dict[int, Tensor] = {}
        self._squares: dict[int, float] = {}
        self._count = self._sites = 0

    def start(self, expected: Sites) -> None:
        self._parity, self._count = self._count % 2, self._count + len(expected)
        halves = self._halves(expected)
        self._own += torch.stack([half.mH @ half for half in halves])
        self._sites += len(halves[0])

    def add(self, trial: int, expected: Sites, actual: Sites) -> None:
        halves, changes = self._halves(expected), self._halves(actual - expected)
        mixed = torch.stack([half.mH @ change for half, change in zip(halves, changes, strict=True)])
        self._mixed[trial] = self._mixed.get(trial, 0) + mixed
        self._squares[trial] = self._squares.get(trial, 0) + float(changes[1].norm()) ** 2

    def changes(self) -> dict[int, float]:
        """The length of what M leaves unexplained in the held-out samples, scaled up to all samples."""
        gain = self._unit * math.sqrt(self._count / (self._count // 2))
        return {trial: gain * math.sqrt(max(square, 0)) for trial, (square, _) in self._solved.items()}

    def traces(self) -> dict[int, complex]:
        """Of M, on the channels' span."""
        return {trial: self.rank + trace for trial, (_, trace) in self._solved.items()}

    @cached_property
    def rank(self) -> int:
        return round(float((self._inverse * self._own[0].mT).sum().real))

    @property
    def lacks_data(self) -> bool:
        return self._sites < 4 * self._own.shape[-1]

    @cached_property
    def _inverse(self) -> Tensor:
        return torch.linalg.pinv(self._own[0], rtol=self._floor, hermitian=True)

    @cached_property
    def _solved(self) -> dict[int, tuple[float, complex]]:
        """M is the identity and a step, so that it leaves alone what it has not seen."""
        results = {}
        for trial, (fitted, held_out) in self._mixed.items():
            step = self._inverse @ fitted
            gained = (step.conj() * (2 * held_out - self._own[1] @ step)).sum().real
            results[trial] = self._squares[trial] - float(gained), complex(step.trace())
        return results

    def _halves(self, y: Sites) -> list[Tensor]:
        return [wide(y[start::2]).flatten(0, 1) / self._unit for start in (self._parity, 1 - self._parity)]
