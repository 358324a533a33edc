"""The tensor that a spectrum was taken of: brought into range, and kept for its real-space norm."""

import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias.common import name_samples, torch_internals
from gbias.spectra._norms import PerSample, log_norm_from_squares

# For a norm(2) in here, the fourth power of any value above the floor is a normal single-precision number.
_SAFE_NORMS = (1e-2, 1e8)


def row_peaks(x: Tensor) -> Float[Tensor, " rows"]:
    """Each row's largest magnitude, or NaN if it has one. Two passes that only read are quicker than abs."""
    return torch.maximum(x.amax(dim=1), x.amin(dim=1).neg_()) if x.is_floating_point() else x.abs().amax(dim=1)


class Signal:
    """`samples` times `unit` is the data. `lengths` are their norms under `weights`, with 1 for a zero sample.

    Data that is in range is not copied, which would take a sixth of a spectrum's time.
    """

    def __init__(
        self, samples: Inexact[Tensor, "batch size"], root_mass: float, weights: Float[Tensor, " points"] | None
    ) -> None:
        """`weights` are those of one channel, in double precision. With None, lengths are Euclidean."""
        self._weights = weights
        lengths = self._lengths(samples)
        shortest, longest = (root_mass * length.item() for length in lengths.aminmax())
        self.unit: Tensor | float = 1.0
        self.is_zero: Tensor | None = None
        if not _SAFE_NORMS[0] < shortest <= longest < _SAFE_NORMS[1] or samples.is_inference():
            peaks = row_peaks(samples.detach())
            if not peaks.isfinite().all():
                bad = (~peaks.isfinite()).nonzero().flatten().tolist()
                raise ValueError(
                    f"x has NaN or infinite entries in {name_samples(bad)}. Remove or repair them."
                )
            peaks = peaks.where(peaks > 0, 1)
            samples, self.unit = samples / peaks[:, None], peaks.double()
            lengths = self._lengths(samples)
            self.is_zero = lengths == 0
            lengths = lengths.masked_fill(self.is_zero, 1)
        self.samples, self.lengths = samples, lengths
        self._version = None if isinstance(self.unit, Tensor) else torch_internals.version_of(samples)

    def __setstate__(self, state: dict[str, object]) -> None:
        """A copy of the samples counts its versions afresh."""
        vars(self).update(state)
        if self._version is not None:
            self._version = torch_internals.version_of(self.samples)

    def log_norm(self, p: float, floor: float) -> PerSample:
        squares = (self.samples.abs().double() / self.lengths[:, None]).square()
        weights = squares.new_ones(squares.shape[1])
        if self._weights is not None:
            weights = self._weights.repeat(len(weights) // len(self._weights))
        # The version misses a write through numpy or .data, and the length sees most of those.
        if self._version is not None and (
            self._version != torch_internals.version_of(self.samples)
            or ((squares @ weights - 1).abs() > 1e-3).any()
        ):
            raise ValueError("x has changed in place since its spectrum was taken. Pass x.clone() instead.")
        relative = log_norm_from_squares(torch.threshold(squares, floor**2, 0), weights, p)
        return relative + (self.lengths.double() * self.unit).log()

    def _lengths(self, samples: Tensor) -> Tensor:
        if self._weights is None:
            return torch.linalg.vector_norm(samples.detach(), dim=1)
        # In double precision, since the energy beyond a band is the difference from this.
        sizes = samples.detach().abs()
        squares = sizes.double().square().unflatten(1, (-1, len(self._weights)))
        return (squares @ self._weights).sum(dim=1).sqrt().to(sizes.dtype)
