"""Integrals of a real signal against Wigner's D: an FFT over the two azimuths, then sums over the polar angle.

Spins and weights are doubled here, so that all are whole. Since d_nm = d_-m,-n = ±d_mn and
d_m,-n(β) = ±d_mn(π - β), one row of d with m ≥ n ≥ 0 serves eight entries. A real signal needs four, its
variants: the indices swapped or not, and n mirrored or not. The rest are their conjugates.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from gbias.common import Constant
from gbias.groups import Rings, check_entries, wigner_d

Frequencies = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""The frequencies of D_mn along the two azimuths, from the doubled m and n."""

_VARIANTS = 4


@dataclass(frozen=True)
class Readout:
    """Result i is Σ_t Re(factors[t, i] ∫ x D^spin_mn), with m = rows[t, i]. A factor is real or imaginary."""

    spin: int
    rows: Int[np.ndarray, "terms results"]
    columns: Int[np.ndarray, "terms results"]
    factors: Complex[np.ndarray, "terms results"]


class EulerSums:
    """The tables go by m, which settles the spins that occur, so that none of them needs padding."""

    def __init__(
        self,
        shape: tuple[int, ...],
        rings: Rings,
        frequencies: Frequencies,
        spins: np.ndarray,
        readout: Callable[[int], Readout],
    ) -> None:
        self._shape, self._frequencies = shape, frequencies
        self._counts = (spins // 2 + 1).tolist()
        self._depths = np.zeros(spins[-1] + 1, dtype=np.int64)
        self._depths[spins] = (spins[-1] - spins) // 2 + 1
        sizes = self._depths * (np.arange(spins[-1] + 1) // 2 + 1)
        self._starts, self._sizes = np.cumsum(sizes) - sizes, sizes[spins].tolist()
        check_entries(sum(self._sizes) * rings.count, "The transform's table", "Use fewer polar angles.")
        m, n = np.array([(m, n) for m in spins for n in range(m % 2, m + 1, 2)]).T
        self._tables = self._make_tables(spins, m, n, rings)
        self._cells = Constant(self._find_cells(m, n).ravel())
        self._scale = Constant(1 / rings.weights[:, None] * shape[0] * shape[2])
        positions, factors, back_factors = zip(
            *(self._locate(readout(spin)) for spin in spins.tolist()), strict=True
        )
        self._positions, self._factors, self._back_factors = (
            Constant(np.concatenate(parts, axis=1)) for parts in (positions, factors, back_factors)
        )

    def forward(self, x: Float[Tensor, "batch azimuth ring azimuth"]) -> Float[Tensor, "batch results"]:
        batch, rings = len(x), self._shape[1]
        waves = torch.fft.rfft2(x, dim=(1, 3)).transpose(1, 2).reshape(batch, -1)
        waves = torch.view_as_real(waves.T.contiguous().squeeze(1).index_select(0, self._cells.like(x)))
        parts = waves.view(-1, rings, _VARIANTS * batch * 2).split(self._counts)
        sums = torch.cat([t.like(x).bmm(part).view(-1) for t, part in zip(self._tables, parts, strict=True)])
        sums = sums.view(-1, batch, 2).transpose(0, 1).reshape(batch, -1)
        positions = self._positions.like(x)
        terms = sums.gather(1, positions.view(1, -1).expand(batch, -1)).view(batch, *positions.shape)
        return (terms * self._factors.like(x)).sum(dim=1)

    def inverse(self, x: Float[Tensor, "batch results"]) -> Float[Tensor, "batch azimuth ring azimuth"]:
        """The adjoint of `forward` under the quadrature, with each spin weighted by its dimension."""
        batch, (first, rings, last) = len(x), self._shape
        terms = (x[:, None] * self._back_factors.like(x)).flatten(1)
        sums = x.new_zeros(batch, sum(self._sizes) * _VARIANTS * 2)
        sums = sums.scatter_add_(1, self._positions.like(x).view(1, -1).expand(batch, -1), terms)
        parts = sums.view(batch, -1, 2).transpose(0, 1).reshape(sum(self._sizes), -1).split(self._sizes)
        rows = [
            table.like(x).mT.bmm(part.unflatten(0, (count, -1)))
            for table, part, count in zip(self._tables, parts, self._counts, strict=True)
        ]
        values = torch.view_as_complex(torch.cat(rows).view(-1, batch, 2)).T
        waves = values.new_zeros(batch, rings * first * (last // 2 + 1))
        waves = waves.scatter_add_(1, self._cells.like(x).expand(batch, -1), values)
        # One axis at a time, since only then does every backend ignore what no real signal has.
        waves = torch.fft.ifft(waves.view(batch, rings, first, -1), dim=2, norm="forward")
        return torch.fft.irfft(waves.transpose(1, 2), last, norm="forward") * self._scale.like(x)

    def _row(self, spin: int, m: np.ndarray, n: np.ndarray) -> np.ndarray:
        return self._starts[m] + n // 2 * self._depths[m] + (spin - m) // 2

    def _make_tables(self, spins: np.ndarray, m: np.ndarray, n: np.ndarray, rings: Rings) -> list[Constant]:
        table = np.empty((sum(self._sizes), rings.count))
        weights = rings.weights / (self._shape[0] * self._shape[2])
        for spin in spins.tolist():
            has = (m <= spin) & (m % 2 == spin % 2)
            values = wigner_d(spin, (spin + m[has]) // 2, (spin + n[has]) // 2, rings.angles)
            table[self._row(spin, m[has], n[has])] = values * weights
        parts = zip(np.split(table, self._starts[spins[1:]]), self._counts, strict=True)
        return [Constant(part.reshape(count, -1, rings.count)) for part, count in parts]

    def _find_cells(self, m: np.ndarray, n: np.ndarray) -> Int[np.ndarray, "pairs rings variants"]:
        """Where the FFT, flattened from (ring, azimuth, azimuth), holds each variant or its conjugate."""
        first, rings, last = self._shape
        p, q = self._frequencies(np.stack([m, n, m, -n], axis=1), np.stack([n, m, -n, m], axis=1))
        down = np.arange(rings)[:, None]
        down = np.hstack([down, down, down[::-1], down[::-1]])
        return (down * first + (np.where(q < 0, -p, p) % first)[:, None]) * (last // 2 + 1) + np.abs(q)[:, None]

    def _locate(self, readout: Readout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each term: the sum that it reads, its real factor, and its factor in the inverse."""
        is_swapped = np.abs(readout.columns) > np.abs(readout.rows)
        m, n = np.where(is_swapped, [readout.columns, readout.rows], [readout.rows, readout.columns])
        is_negated, is_mirrored = m < 0, np.where(m < 0, -n, n) < 0
        halves = (is_swapped != is_negated) * (m - n) + is_mirrored * (readout.spin + np.abs(m))
        q = self._frequencies(*np.where(is_negated, -1, 1) * [readout.rows, readout.columns])[1]
        is_imaginary = np.abs(readout.factors.imag) > np.abs(readout.factors.real)
        imaginary = np.where(is_negated != (q < 0), 1, -1) * readout.factors.imag
        factors = (1 - halves % 4) * np.where(is_imaginary, imaginary, readout.factors.real)
        variants = self._row(readout.spin, np.abs(m), np.abs(n)) * _VARIANTS + 2 * is_mirrored + is_swapped
        # The inverse of a real FFT counts each positive frequency twice.
        return 2 * variants + is_imaginary, factors, factors * (readout.spin + 1) / np.where(q, 2, 1)
