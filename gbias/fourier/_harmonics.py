"""Spherical harmonic sums: an FFT over the azimuth, then one matrix product for each of its frequencies."""

import numpy as np
import torch
from jaxtyping import Complex, Inexact
from torch import Tensor

from gbias.common import Constant
from gbias.groups import Rings, real_wigner_d

_BAND, _FEWEST_IN_BANDS = 16, 2**16


class Harmonics:
    """c_lm = ∫ x √(2l + 1) D^l_mn(α, β, 0) at index l² + l + m, with the real Wigner matrices and mass 1.

    The column n = 0 holds the orthonormal spherical harmonics, and n = ±1 their slopes.
    """

    def __init__(self, max_degree: int, rings: Rings, steps: int, column: int = 0) -> None:
        self._shape, self._count = (rings.count, steps), max_degree + 1
        table = np.zeros((self._count, self._count, rings.count))
        for degree in range(abs(column), self._count):
            (values,) = real_wigner_d(degree, np.array([degree + column]), rings.angles)
            table[: degree + 1, degree] = np.sqrt(2 * degree + 1) * values[degree :: -1 if column < 0 else 1]
        # (m, ring, degree): with the signals as rows, one signal's products take a third of the time.
        self._table = Constant((table * rings.weights / steps).swapaxes(1, 2).copy())
        degrees = np.repeat(np.arange(self._count), 2 * np.arange(self._count) + 1)
        m = np.arange(self._count**2) - degrees * (degrees + 1)
        reads_sine = m > 0 if column < 0 else m < 0
        signs = np.where(reads_sine & (column >= 0), -1.0, 1.0)
        self._positions = Constant((2 * np.abs(m) + reads_sine) * self._count + degrees)
        self._signs, self._back_factors = Constant(signs), Constant(signs / np.where(m, 2, 1))
        self._scale = Constant(steps / rings.weights[:, None])

    def forward(self, x: Inexact[Tensor, "... rings steps"]) -> Inexact[Tensor, "... coefficients"]:
        if x.is_complex():
            return torch.complex(self.forward(x.real), self.forward(x.imag))
        batch, (rings, steps) = x.shape[:-2], self._shape
        if not x.numel():  # MKL refuses an empty batch.
            return x[..., 0, :1].expand(*batch, self._count**2)
        waves = torch.fft.rfft(x.reshape(-1, rings, steps))[:, :, : self._count]
        table, positions, count = self._table.like(x), self._positions.like(x), self._count
        if waves.numel() < _FEWEST_IN_BANDS:
            sums = torch.stack([waves.real.permute(2, 0, 1), waves.imag.permute(2, 0, 1)], 2)
            sums = sums.flatten(1, 2).bmm(table)
            sums = sums.view(count, -1, 2 * count).transpose(0, 1)
        else:
            sums = torch.view_as_real(_sums_in_bands(waves, table))
            positions = 2 * (positions // (2 * count) * count + positions % count) + positions // count % 2
        chosen = sums.flatten(1).gather(1, positions.expand(len(sums), -1))
        return chosen.mul_(self._signs.like(x)).view(*batch, -1)

    def inverse(self, x: Inexact[Tensor, "... coefficients"]) -> Inexact[Tensor, "... rings steps"]:
        """The adjoint of `forward` under the quadrature."""
        if x.is_complex():
            return torch.complex(self.inverse(x.real), self.inverse(x.imag))
        batch, (rings, steps) = x.shape[:-1], self._shape
        if not x.numel():
            return x[..., :1, None].expand(*batch, rings, steps)
        terms = x.reshape(-1, self._count**2) * self._back_factors.like(x)
        sums = terms.new_zeros(len(terms), 2 * self._count**2).index_copy(1, self._positions.like(x), terms)
        sums = sums.view(-1, self._count, 2, self._count).transpose(0, 1).flatten(1, 2)
        waves = sums.bmm(self._table.like(x).mT).view(self._count, -1, 2, rings).permute(1, 3, 0, 2)
        waves = torch.complex(*waves.unbind(-1))
        return (torch.fft.irfft(waves, steps, norm="forward") * self._scale.like(x)).reshape(
            *batch, rings, steps
        )


def _sums_in_bands(
    waves: Complex[Tensor, "batch rings m"], table: Tensor
) -> Complex[Tensor, "batch m degrees"]:
    """For a large batch, a few m at a time. The degrees below them have no harmonic, and are left unset."""
    sums = waves.new_empty(len(waves), len(table), len(table))
    for m, band in zip(range(0, len(table), _BAND), waves.split(_BAND, dim=2), strict=True):
        columns = torch.view_as_real(band.permute(2, 1, 0).contiguous()).flatten(2)
        part = table[m : m + _BAND, :, m:].mT.bmm(columns).unflatten(2, (-1, 2))
        sums[:, m : m + _BAND, m:] = torch.view_as_complex(part).permute(2, 0, 1)
    return sums
