"""A batch's singular values, and every figure that is read from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from gbias.common import ArrayLike, Device
from gbias.fourier import Coefficients, inverse
from gbias.groups import Group
from gbias.plugin import Foreign
from gbias.spaces import Action, SpaceLike, read_tensor
from gbias.spectra._beyond import describe_beyond
from gbias.spectra._chance import draw_noise
from gbias.spectra._floor import read_floor
from gbias.spectra._irrep_rows import by_degree, in_rings, with_conjugates
from gbias.spectra._layout import Layout
from gbias.spectra._measure import measure_shares
from gbias.spectra._norms import PerSample, exp_or_warn, log_norm_from_squares, read_exponent
from gbias.spectra._signal import Signal
from gbias.spectra._summary import summarize
from gbias.spectra._table import Table, columns, quantiles, wrap

_FEWEST_DRAWS_OF_A_MIX = 33
_MOST_DRAWS_OF_GRAPHS = 513  # A saved run keeps these anew for each batch.
_LEADING_IRREPS = 5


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
        """The share of each sample's energy that lies beyond the band, or 0 in a space with no band.

        The norms, ranks and energies are those of the part within the band. `real_norm` and `floor` refer to
        the whole signal.
        """
        beyond = torch.zeros_like(self._scale) if self._beyond is None else self._beyond.to(self._scale.device)
        return beyond.masked_fill(self._scale.isnan(), math.nan)

    @cached_property
    def chance(self) -> Spectrum:
        """The chance level: the spectrum of standard Gaussian noise of the same shape, from a fixed seed.

        It has its own number of samples, so take its medians. In a band the noise has independent coefficients.
        Where the samples differ in size, as graphs do, the noise has the same mix of sizes.
        """
        return chance_of(self)._stored_on(self._shares.device, keep_signal=True)

    @cached_property
    def singular_values(self) -> dict[str, Float[Tensor, "batch values"]]:
        """A dict from each irrep's label to its values, descending. Each occurs d_ρ times in the spectrum."""
        owners, irreps = self._layout.owners.array, self.group.irreps
        order = self._layout.columns.array[np.argsort(owners, kind="stable")]
        values = self._shares[:, order].double().sqrt() * self._scale[:, None]
        parts = values.split(np.bincount(owners, minlength=len(irreps)).tolist(), dim=1)
        return {irrep.label: part for irrep, part in zip(irreps, parts, strict=True)}

    def norm(self, p: float) -> PerSample:
        """The Schatten norm (Σ_ρ d_ρ Σ_i σ_i^p)^(1/p).

        norm(2)² is |G| ‖x‖², with |G| = 1 for a Lie group. A norm beyond the range of float64 is inf, with a
        warning.

        Args:
            p: A positive exponent, 2/L at depth L.
        """
        return exp_or_warn(self.log_norm(p), "Use log_norm or effective_rank, which cannot overflow.")

    def log_norm(self, p: float) -> PerSample:
        """The natural logarithm of norm(p). It is finite at any depth.

        Args:
            p: As for `norm`.
        """
        return log_norm_from_squares(self._shares, self._weights, read_exponent(p)) + self._scale.log()

    def relative_norm(self, p: float) -> PerSample:
        """norm(p) / norm(2). It does not depend on the scale, so it compares across steps and models.

        Args:
            p: As for `norm`.
        """
        return exp_or_warn(
            self._log_relative_norm(read_exponent(p)), "Use effective_rank, which cannot overflow."
        )

    def effective_rank(self, p: float) -> PerSample:
        """relative_norm(p)^(1/(1/p − 1/2)), which is r for r equal values. At p = 2 it is the limit.

        Args:
            p: A positive exponent, 2/L at depth L. The smaller it is, the more the small values count.
        """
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
        """The real-space norm (Σ |x|^p)^(1/p). Entries up to floor · ‖x‖ count as zero.

        On a Lie group or the sphere the sum is an integral. It reads x again, and raises if x has since been
        changed in place.

        Args:
            p: As for `norm`.
        """
        return exp_or_warn(self.log_real_norm(p), "Use log_real_norm, which cannot overflow.")

    def log_real_norm(self, p: float) -> PerSample:
        """The natural logarithm of real_norm(p).

        Args:
            p: As for `norm`.
        """
        if self._signal is None:
            raise ValueError(
                "Records, and analyses in several batches, do not keep the gradients. Read their real_norm. "
                "An orbit spectrum has none."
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

    def _stored_on(self, device: Device, keep_signal: bool) -> Spectrum:
        moved = {name: getattr(self, name).to(device) for name in ("_shares", "_scale", "floor")}
        moved["_beyond"] = None if self._beyond is None else self._beyond.to(device)
        return replace(self, _signal=self._signal if keep_signal else None, **moved)


def spectrum(
    x: ArrayLike | Coefficients | Foreign, space: SpaceLike | None = None, *, floor: float | None = None
) -> Spectrum:
    """The singular values of each sample's orbit matrix, whose row g is g·x, by irrep.

    Args:
        x: (batch, ..., *axes). The group acts on the last axes, and those between are channels.
        space: How it acts. `Coefficients` and an escnn `GeometricTensor` need none.
        floor: The round-off floor. Singular values up to `floor` · norm(2) count as zero, since an exponent
            below 1 amplifies round-off. The default is 1e-12 for float64 and integers, and 1e-6 for float32. In
            half precision it also covers the smallest values that together hold at most (eps/2)² of the energy.
            Set it where the data is less precise than its dtype.

    Returns:
        The values, and the norms, ranks and energies that are read from them.

    Examples:
        >>> import gbias
        >>> from gbias import groups
        >>> gbias.spectrum([[1, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1]], groups.dihedral(3)).rank()
        tensor([6, 1])
    """
    if isinstance(x, Coefficients):
        space, x = x.group if space is None else space, inverse(x)
    plain, action, _ = read_tensor(x, space)
    return measure(plain, action, read_floor(floor), plain.dtype)


def measure(
    x: Tensor, action: Action, floor: float | None, precision: torch.dtype, outputs: int = 1, roundings: int = 1
) -> Spectrum:
    """`precision` is the dtype that the data came in, after so many `roundings`, which sets the default floor.

    With several `outputs`, they stand on axis 1 of x and become further rows of each block.
    """
    return Spectrum(
        action, *measure_shares(x, action, floor, precision, outputs, roundings), outputs, x.is_complex()
    )


def chance_of(spectrum: Spectrum) -> Spectrum:
    """Noise of the same shape and band. It is kept only for a fixed size: graphs differ in every batch."""
    channels = np.broadcast_to(spectrum._channels, len(spectrum))
    # A sample without figures has no say in the medians that the noise is compared with.
    measured = channels[~spectrum._scale.isnan().cpu().numpy()]
    sizes = np.sort(measured if len(measured) else channels).clip(min=1)
    if sizes[0] < sizes[-1]:
        return _noise(spectrum, sizes, _FEWEST_DRAWS_OF_A_MIX, _MOST_DRAWS_OF_GRAPHS)
    if not isinstance(spectrum._channels, int):
        return _noise(spectrum, sizes, 4, _MOST_DRAWS_OF_GRAPHS)
    cache, key = spectrum._action._cache, ("chance", sizes[0], spectrum.outputs, spectrum._is_complex)
    if key not in cache:
        cache[key] = _noise(spectrum, sizes, 4, 4096)
    return cache[key]


@torch.inference_mode(False)
def _noise(like: Spectrum, sizes: np.ndarray, fewest: int, most: int) -> Spectrum:
    samples, channels = draw_noise(like._action, like.outputs, like._is_complex, sizes, fewest, most)
    return replace(measure(samples, like._action, None, torch.float64, like.outputs), _channels=channels)


def spectrum_table(
    spectrum: Spectrum,
    p: float = 1.0,
    title: str = "Spectrum",
    facts: Sequence[tuple[str, str]] = (),
    notes: Sequence[str] = (),
    summaries: Sequence[list[str]] = (),
    beside: Mapping[str, Spectrum] | None = None,
) -> Table:
    """`beside` has further columns for the medians, after chance."""
    order, channels = spectrum.group.order, spectrum.channels
    if channels.min() < channels.max():
        facts = [*facts, ("sizes", f"{channels.min():,} to {channels.max():,} channels, nodes or edges")]
    group = spectrum._action.name + ("" if math.isinf(order) else f", order {order:,}")
    sections = [
        [f"{title} of {len(spectrum):,} sample{'s' if len(spectrum) > 1 else ''}"]
        + [wrap(text, f"  {name:<8}") for name, text in (("group", group), *facts)]
    ]
    with torch.no_grad():
        if (spectrum.rank() > 0).any():
            beside = beside or {}
            sections += [
                _figures(spectrum, p, beside),
                _leading_irreps(spectrum, beside),
                _rings(spectrum, beside),
            ]
        else:
            notes = ["Every sample is zero, or lies below the floor.", *notes]
    notes = [*spectrum._action.notes, *spectrum._notes, *notes]
    sections += summaries
    sections.append([wrap(note, "  ") for note in dict.fromkeys(notes)])
    return Table(sections)


def summary_table(
    heading: str, spectra: Mapping[str, Spectrum], p: float, beside: Mapping[str, Mapping[str, Spectrum]]
) -> list[str]:
    """One line of medians for each spectrum, with those that stand `beside` it."""
    levels = ["chance", *next(iter(beside.values()))]
    exponents = dict.fromkeys([p, 1])
    rows = [
        [heading, "norm", "effective rank", *levels, *(["at p = 1", *levels] if p != 1 else []), "of", "group"]
    ]
    for name, spectrum in spectra.items():
        shown = (spectrum, spectrum.chance, *beside[name].values())
        ranks = (s.effective_rank(each).log() for each in exponents for s in shown)
        medians = [quantiles(figure)[1] for figure in (spectrum.log_norm(p), *ranks)]
        rows.append([name, *medians, f"{spectrum.full_rank:,}", spectrum.group.name])
    return columns(rows)


def _figures(spectrum: Spectrum, p: float, beside: Mapping[str, Spectrum]) -> list[str]:
    def row(name: str, logarithm: Callable[[Spectrum], Tensor], by_chance: bool = True) -> list[str]:
        low, median, high = quantiles(logarithm(spectrum))
        others = [quantiles(logarithm(s))[1] if by_chance else "" for s in (spectrum.chance, *beside.values())]
        return [name, median, f"{low} to {high}", *others]

    # A norm depends on the scale, so noise is no yardstick for it.
    return columns(
        [
            ["", "median", "10% to 90%", "chance", *beside],
            row(f"norm, p = {p:.3g}", lambda s: s.log_norm(p), by_chance=False),
            row("relative norm", lambda s: s._log_relative_norm(p)),
            row(f"effective rank, of {spectrum.full_rank:,}", lambda s: s.effective_rank(p).log()),
            *([] if p == 1 else [row("effective rank, p = 1", lambda s: s.effective_rank(1).log())]),
            row("rank", lambda s: s.rank().double().log()),
        ]
    )


def _leading_irreps(spectrum: Spectrum, beside: Mapping[str, Spectrum]) -> list[str]:
    pairs = with_conjugates(spectrum.group, spectrum.chance.energy())
    shown = (spectrum, spectrum.chance, *beside.values())
    energy, *others = (pairs.total(each.energy()).nanmean(dim=0) for each in shown)
    dims = dict(zip(pairs.places.tolist(), (irrep.dim for irrep in spectrum.group.irreps), strict=True))
    rows = [["leading irreps", "dim", "energy", "chance", *beside]]
    for index in energy.argsort(descending=True, stable=True)[:_LEADING_IRREPS].tolist():
        if energy[index] > 0:
            rows.append(
                [pairs.labels[index], str(dims[index]), *(f"{each[index]:.1%}" for each in (energy, *others))]
            )
    return columns(rows)


def _rings(spectrum: Spectrum, beside: Mapping[str, Spectrum]) -> list[str]:
    if (rings := in_rings(spectrum._action)) is None:
        return []
    shown = (spectrum, spectrum.chance, *beside.values())
    shares = torch.stack([rings.total(each.energy()).nanmean(dim=0) for each in shown], 1)
    rows = [
        [label, *(f"{share:.1%}" for share in row)] for label, row in zip(rings.labels, shares, strict=True)
    ]
    return columns([["cycles across the image", "energy", "chance", *beside], *rows])


def energy_columns(spectrum: Spectrum, with_leader: bool) -> dict[str, str]:
    """The share of each degree of a Lie group, and the median share of a sample's own leading irrep."""
    cells, degrees = {}, by_degree(spectrum.group)
    if degrees is not None:
        shares = degrees.total(spectrum.energy()).nanmean(dim=0)
        cells = {label: f"{share:.0%}" for label, share in zip(degrees.labels, shares.tolist(), strict=True)}
    if with_leader:
        energy = with_conjugates(spectrum.group, spectrum.chance.energy()).total(spectrum.energy())
        cells["top irrep"] = f"{summarize(energy.amax(dim=1)).median:.0%}"
    return cells
