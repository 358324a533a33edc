"""A batch's singular values, and every figure that is read from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from gbias.groups import Group
from gbias.spaces import Action
from gbias.spectra._beyond import describe_beyond
from gbias.spectra._layout import Layout
from gbias.spectra._norms import PerSample, exp_or_warn, log_norm_from_squares, read_exponent
from gbias.spectra._signal import Signal
from gbias.spectra._table import spectrum_table


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum:
    """What `gbias.spectrum` returns. Figures are float64 tensors on the data's device, one value a sample.

    For a network of depth L the exponent is p = 2/L. A zero sample has norm and rank 0, and NaN for the
    figures that are relative to its norm.
    """

    _action: Action
    _layout: Layout
    _shares: Float[Tensor, "batch values"]  # (σ / _scale)², in the precision of the transform
    _scale: PerSample  # norm(2) with what lies beyond a band, or NaN for a sample that an analysis skipped
    floor: PerSample
    """Values up to floor · norm(2) were set to zero."""
    _signal: Signal | None
    _signal_floor: float
    _beyond: PerSample | None
    _channels: int | Int[np.ndarray, " batch"]
    outputs: int
    """How many of a model's outputs are stacked as rows."""
    _is_complex: bool

    def __len__(self) -> int:
        return len(self._shares)

    @property
    def group(self) -> Group:
        """The group whose irreps the values belong to."""
        return self._action.group

    @property
    def channels(self) -> Int[Tensor, " batch"]:
        """How many copies of the space each sample holds. For a graph, its nodes or its edges."""
        return torch.tensor(np.broadcast_to(self._channels, len(self)), device=self._shares.device)

    @property
    def full_rank(self) -> int:
        """The largest rank that a tensor of this shape can have. Of graphs, that of the largest."""
        return round(self._layout.weights.array.sum())

    @property
    def beyond_band(self) -> PerSample:
        """The share of each sample's energy that lies beyond the band. Every other figure is of the rest."""
        beyond = torch.zeros_like(self._scale) if self._beyond is None else self._beyond.to(self._scale.device)
        return beyond.masked_fill(self._scale.isnan(), math.nan)

    @cached_property
    def chance(self) -> Spectrum:
        """The spectrum of some samples of standard Gaussian noise of the same shape. Take its medians.

        Where the samples differ in size, as graphs do, the noise has the same mix of sizes.
        """
        from gbias.spectra._chance import chance_of

        return chance_of(self)._stored_on(self._shares.device, keep_signal=True)

    @cached_property
    def singular_values(self) -> dict[str, Float[Tensor, "batch values"]]:
        """By irrep label, descending. Each value occurs d_ρ times in the orbit matrix."""
        owners, irreps = self._layout.owners.array, self.group.irreps
        columns = self._layout.columns.array[np.argsort(owners, kind="stable")]
        values = self._shares[:, columns].double().sqrt() * self._scale[:, None]
        parts = values.split(np.bincount(owners, minlength=len(irreps)).tolist(), dim=1)
        return {irrep.label: part for irrep, part in zip(irreps, parts, strict=True)}

    def norm(self, p: float) -> PerSample:
        """The Schatten norm (Σ_ρ d_ρ Σ_i σ_i^p)^(1/p)."""
        return exp_or_warn(self.log_norm(p), "Use log_norm or effective_rank, which cannot overflow.")

    def log_norm(self, p: float) -> PerSample:
        """The natural logarithm of norm(p). It is finite at any depth."""
        return log_norm_from_squares(self._shares, self._weights, read_exponent(p)) + self._scale.log()

    def relative_norm(self, p: float) -> PerSample:
        """norm(p) / norm(2)."""
        return exp_or_warn(
            self._log_relative_norm(read_exponent(p)), "Use effective_rank, which cannot overflow."
        )

    def effective_rank(self, p: float) -> PerSample:
        """relative_norm(p)^(1/(1/p − 1/2)), which is r for r equal values. At p = 2 it is the limit."""
        p = read_exponent(p)
        if abs(p - 2) > 1e-7:
            return (self._log_relative_norm(p) / (1 / p - 1 / 2)).exp()
        shares = self._energies()
        return (-(shares * shares.where(shares > 0, 1).log()) @ self._weights).exp()

    def rank(self) -> Tensor:
        """Σ_ρ d_ρ rank(B_ρ), as int64. Where an analysis skipped samples it is float64, with NaN for them."""
        ranks = (self._shares > 0).double() @ self._weights
        skipped = self._scale.isnan()
        return ranks.masked_fill(skipped, math.nan) if skipped.any() else ranks.long()

    def energy(self) -> Float[Tensor, "batch irreps"]:
        """Each irrep's share of norm(2)², in the order of `group.irreps`."""
        layout, shares = self._layout, self._energies()
        by_owner = (shares * layout.dims.like(shares))[:, layout.columns.like(shares)]
        energy = (shares[:, :1] * 0).expand(-1, len(self.group.irreps))  # NaN for a zero sample
        return energy.index_add(1, layout.owners.like(shares), by_owner)

    def real_norm(self, p: float) -> PerSample:
        """The real-space norm (Σ |x|^p)^(1/p). Entries up to floor · ‖x‖ count as zero."""
        return exp_or_warn(self.log_real_norm(p), "Use log_real_norm, which cannot overflow.")

    def log_real_norm(self, p: float) -> PerSample:
        """The natural logarithm of real_norm(p)."""
        if self._signal is None:
            raise ValueError(
                "Records, and analyses in several batches, do not keep the gradients. Read their real_norm."
            )
        logarithms = self._signal.log_norm(read_exponent(p), self._signal_floor).to(self._scale.device)
        return logarithms.masked_fill(self._scale.isnan(), math.nan)

    def __repr__(self) -> str:
        return spectrum_table(self).text()

    def _repr_html_(self) -> str:
        return spectrum_table(self).html()

    @property
    def _notes(self) -> tuple[str, ...]:
        """What a reader must know about this data. The table prints them itself."""
        return () if self._beyond is None else describe_beyond(self.beyond_band, self._action)

    @property
    def _weights(self) -> Float[Tensor, " values"]:
        return self._layout.weights.like(self._scale)

    def _energies(self) -> Float[Tensor, "batch values"]:
        """The shares, scaled to sum to 1 in double precision."""
        shares = self._shares.double()
        return shares / (shares @ self._weights)[:, None]

    def _log_relative_norm(self, p: float) -> PerSample:
        return log_norm_from_squares(self._energies(), self._weights, p)

    def _without(self, skipped: Bool[Tensor, " batch"]) -> Spectrum:
        """NaN in every figure of these samples, which must be zero."""
        return replace(self, _scale=self._scale.masked_fill(skipped, math.nan))

    def _stored_on(self, device: torch.device | str, keep_signal: bool) -> Spectrum:
        moved: dict[str, Any] = {n: getattr(self, n).to(device) for n in ("_shares", "_scale", "floor")}
        moved["_beyond"] = None if self._beyond is None else self._beyond.to(device)
        return replace(self, _signal=self._signal if keep_signal else None, **moved)
