"""Spherical harmonic sums: an FFT over the azimuth, then one matrix product for each of its frequencies."""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Complex, Float, Inexact, Int
from torch import Tensor

from gbias.common import Constant
from gbias.groups import Rings, real_wigner_d

_BAND, _FEWEST_IN_BANDS = 12, 2**17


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
        if waves.numel() < _FEWEST_IN_BANDS:
            sums = torch.stack([waves.real.permute(2, 0, 1), waves.imag.permute(2, 0, 1)], 2)
            sums = sums.flatten(1, 2).bmm(self._table.like(x))
            sums = sums.view(self._count, -1, 2 * self._count).transpose(0, 1).flatten(1)
            chosen = sums.gather(1, self._positions.like(x).expand(len(sums), -1))
        else:
            chosen = self._bands(waves).T.contiguous()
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

    @cached_property
    def _bands(self) -> "Bands":
        return Bands(self._table.array, self._positions.array)


class Bands:
    """The sums over the rings for a large batch, a few m at a time, in about a third of the multiplications.

    No degree below m has a harmonic, and each of the others is even or odd about the equator.
    """

    def __init__(
        self, table: Float[np.ndarray, "m rings degrees"], positions: Int[np.ndarray, " coefficients"]
    ) -> None:
        count, rings, _ = table.shape
        northern = np.arange((rings + 1) // 2)
        southern = rings - 1 - northern
        north, south = table.swapaxes(1, 2)[..., northern], table.swapaxes(1, 2)[..., southern]
        signs = np.where((north * south).sum(2) < 0, -1, 1)
        # The equator is in both halves.
        folded = (south + signs[..., None] * north) / np.where(northern == southern, 4, 2)
        self._tables: list[list[Constant]] = []
        rows, start = np.zeros((count, count), np.int64), 0
        for first in range(0, count, _BAND):
            self._tables.append([])
            for sign in (-1, 1):
                chosen = np.triu(signs == sign)[first : first + _BAND]
                (m, degrees), slots = np.nonzero(chosen), chosen.cumsum(1)[chosen] - 1
                part = np.zeros((len(chosen), chosen.sum(1).max(), len(northern)))
                part[m, slots] = folded[first + m, degrees]
                rows[first + m, degrees] = start + m * part.shape[1] + slots
                start += part.shape[0] * part.shape[1]
                self._tables[-1].append(Constant(part))
        m, parts, degrees = np.unravel_index(positions, (count, 2, count))
        self._southern, self._rows, self._parts = map(Constant, (southern, rows[m, degrees], parts))

    def __call__(self, waves: Complex[Tensor, "batch rings m"]) -> Float[Tensor, "coefficients batch"]:
        southern, sums = self._southern.like(waves), []
        # With the batch last, every later step moves whole rows.
        for band, tables in zip(waves.permute(1, 2, 0).split(_BAND, dim=1), self._tables, strict=True):
            halves = band[: len(southern)].contiguous(), band.index_select(0, southern)
            north, south = (torch.view_as_real(half).flatten(2).transpose(0, 1) for half in halves)
            odd = south - north
            for table, part in zip(tables, (odd, south.add_(north)), strict=True):
                sums.append(table.like(part).bmm(part).flatten(0, 1))
        joined = torch.cat(sums).unflatten(1, (-1, 2))
        return joined[self._rows.like(joined), :, self._parts.like(joined)]
