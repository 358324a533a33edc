"""The spectrum of F(g) = h(g⁻¹·x) / √|G|, from h's values as they come."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Inexact
from torch import Tensor

from gbias.common import to_working_dtype, with_exact_products
from gbias.fourier import transform_of
from gbias.spaces import Orbit
from gbias.spectra._beyond import without_round_off
from gbias.spectra._singular_values import eigh
from gbias.spectra._spectrum import Spectrum, measure

_CHUNK = 32
_ENTRIES_AT_ONCE = 2**18
_SMALL_ORBIT = 64
_FOLDED = 4
_SHORT_SUM = 2048

BySample = Callable[[Inexact[Tensor, "rows ..."]], Inexact[Tensor, "batch own ..."]]
"""Sets each sample's rows side by side, and fills up with zeros."""


class OrbitSignal:
    """`add` takes h at each of the orbit's elements in turn.

    Of a Lie group it keeps the coefficients and one chunk. A finite group's F is no larger than its
    coefficients, and is kept itself.
    """

    def __init__(self, orbit: Orbit, like: Inexact[Tensor, "rows features"]) -> None:
        self._orbit, self._count, self._is_complex = orbit, 0, like.is_complex()
        self._folds = math.isinf(orbit.group.order)
        blank = with_exact_products(to_working_dtype(like.new_zeros(1)))
        self._values = blank.new_empty(min(_CHUNK, len(orbit)) if self._folds else len(orbit), *like.shape)
        self._lengths = like.new_zeros(len(like), dtype=torch.float64)  # each row's, over a Lie group's grid
        if self._folds:
            dtype = blank.dtype.to_complex() if orbit.spare_rows.is_complex() else blank.dtype
            self._sums = like.new_zeros(orbit.coefficients, *like.shape, dtype=dtype)

    @staticmethod
    def entries(orbit: Orbit, size: int) -> int:
        """How many it keeps for an h of this size."""
        return size * min(orbit.coefficients + _CHUNK, len(orbit))

    def add(self, h: Inexact[Tensor, "..."]) -> None:
        points = self._orbit.points
        held = (self._count if self._count < points else self._count - points) % len(self._values) + 1
        self._values[held - 1].view(h.shape).copy_(h)
        self._count += 1
        if self._folds and (self._count == points or (self._count < points and held == len(self._values))):
            chunk, rows = self._values[:held], self._orbit.fourier_rows(self._count - held, self._count)
            self._sums.flatten(1).addmm_(rows.to(self._sums), chunk.flatten(1).to(self._sums))
            weights = self._orbit.weights[self._count - held : self._count].to(chunk.device)
            self._lengths = self._lengths.hypot(_length(_length(chunk).T * weights.sqrt()))

    def spectrum(self, by_sample: BySample, floor: float | None, precision: torch.dtype) -> Spectrum:
        """A sample with NaN or infinite values has NaN figures."""
        orbit, transform = self._orbit, transform_of(self._orbit.group)
        keeps_digits = torch.finfo(precision).bits == 64
        roots = [_Root(keeps_digits) for _ in orbit.group._families]
        for blocks in self._blocks(by_sample, keeps_digits):
            for root, block in zip(roots, blocks, strict=True):
                root.add(block)
        # A signal of one channel with the same singular values.
        narrow = transform.inverse([root.square().to(torch.complex128) for root in roots])
        is_bad = ~narrow.isfinite().flatten(1).all(dim=1)
        narrow = narrow.masked_fill(is_bad.view(-1, *[1] * (narrow.ndim - 1)), 0) / math.sqrt(orbit.group._mass)
        spectrum = measure(narrow, orbit.signals, floor, precision)
        if math.isinf(orbit.group.order):
            spectrum = self._with_beyond(spectrum, by_sample, precision, is_bad)
        rows = by_sample(torch.ones_like(self._lengths)).sum(dim=1).cpu().numpy().astype(np.int64)
        sizes = rows * self._values.shape[-1]
        channels = int(sizes[0]) if sizes.min() == sizes.max() else sizes
        facts = {"_signal": None, "_channels": channels, "_is_complex": self._is_complex}
        return replace(spectrum, **facts)._without(is_bad)  # type: ignore[arg-type]

    def _blocks(
        self, by_sample: BySample, keeps_digits: bool
    ) -> Iterator[list[Inexact[Tensor, "batch members dim columns"]]]:
        """Of F̂ for each family of irreps, a few columns at a time."""
        orbit, group = self._orbit, self._orbit.group
        kept = self._sums if self._folds else self._values[: orbit.points]
        parts = (
            by_sample(part.transpose(0, 1)).transpose(1, 2).flatten(2)
            for part in kept.split(max(_ENTRIES_AT_ONCE // kept[..., 0].numel(), 16), dim=-1)
        )
        if self._folds:
            sizes = [len(family) * family.dim**2 for family in group._families]
            for part in parts:
                pairs = zip(part.split(sizes, dim=1), group._families, strict=True)
                yield [entries.reshape(len(part), len(each), each.dim, -1) for entries, each in pairs]
            return
        if orbit.points <= min(_SMALL_ORBIT, kept.shape[-1]):  # Fewer channels then do, and that is quicker.
            root = _Root(keeps_digits)
            for part in parts:
                root.add(part)
            parts = (each for each in [root.square()])
        for part in parts:
            stacks = transform_of(group).forward(part.mT.unflatten(-1, group.grid_shape))
            yield [stack.movedim(1, -2).flatten(-2) for stack in stacks]

    def _with_beyond(
        self, spectrum: Spectrum, by_sample: BySample, precision: torch.dtype, is_bad: Tensor
    ) -> Spectrum:
        def by_length(rows: Tensor) -> Tensor:
            return _length(by_sample(rows)).masked_fill(is_bad, 0)

        is_zero = spectrum._shares.sum(dim=1) == 0
        within = spectrum._scale.masked_fill(is_zero, 0)
        on_grid, spare = by_length(self._lengths).maximum(within), self._orbit.spare
        # What has folded into the band shows only off the grid, where it is both missing and out of place.
        missed = self._values[:spare].flatten(1) - self._orbit.spare_rows.to(self._sums) @ self._sums.flatten(1)
        off_grid = by_length(_length(_length(missed.unflatten(1, self._values.shape[1:])).T)) / math.sqrt(
            2 * spare
        )
        # Four points give only a rough figure, so the grid's stands unless it has missed most.
        has_folded = (off_grid / on_grid).square() > _FOLDED * (1 - (within / on_grid).square())
        whole = torch.where(has_folded | (on_grid == 0), within.hypot(off_grid), on_grid)
        whole = whole.where(whole > 0, spectrum._scale)
        share = (spectrum._scale / whole).square()
        beyond = (1 - (within / whole).square()).masked_fill(is_zero & (whole == spectrum._scale), 0)
        # In the band there may be round-off alone.
        shares = torch.threshold(spectrum._shares * share[:, None], spectrum._signal_floor**2, 0)
        return replace(spectrum, _shares=shares, _scale=whole, _beyond=without_round_off(beyond, precision))


class _Root:
    """A square matrix with the singular values of all the columns that it is given.

    A Gram matrix halves their digits, of which double precision has enough for data in single.
    """

    def __init__(self, keeps_digits: bool) -> None:
        self._keeps_digits = keeps_digits
        self._state: Tensor | None = None

    def add(self, columns: Inexact[Tensor, "... dim columns"]) -> None:
        wide = columns.to(torch.promote_types(columns.dtype, torch.float64))
        if self._state is None:
            self._state = wide.new_zeros(*wide.shape[:-1], wide.shape[-2])
        if self._keeps_digits:
            self._state = torch.linalg.qr(torch.cat([self._state, wide], dim=-1).mT, "r").R.mT
        else:
            self._state += wide @ wide.mH

    def square(self) -> Inexact[Tensor, "... dim dim"]:
        assert self._state is not None
        if self._keeps_digits:
            return self._state
        is_finite = self._state.isfinite().flatten(-2).all(dim=-1)[..., None, None]
        values, vectors = eigh(self._state.where(is_finite, 0))
        return (vectors * values.clamp_min(0).sqrt().unsqueeze(-2)).where(is_finite, math.nan)


def _length(x: Inexact[Tensor, "... size"]) -> Float[Tensor, "..."]:
    """In double precision, and without overflow."""
    if torch.finfo(x.dtype).bits < 64:
        # A short sum keeps its digits in single precision, which is far quicker, if it stays in range.
        quick = torch.linalg.vector_norm(x, dim=-1).double() if x.shape[-1] <= _SHORT_SUM else None
        if quick is not None and bool(((quick > 1e-12) & (quick < 1e18)).all()):
            return quick
        return torch.linalg.vector_norm(x, dim=-1, dtype=torch.promote_types(x.dtype, torch.float64))
    peaks = x.abs().amax(dim=-1, keepdim=True).clamp_min(torch.finfo(x.dtype).tiny)
    return torch.linalg.vector_norm(x / peaks, dim=-1) * peaks[..., 0]
