"""Pictures of one spectrum."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gbias.analysis import Measurement
from gbias.report._axes import (
    ResultLike,
    RunLike,
    draw_heat,
    given_or_new,
    literal,
    read_irrep_count,
    read_result,
    read_spectra,
    read_spectrum,
)
from gbias.report._summaries import COLOURS, energy_by_label, leading, mean_energy, mean_shares, named_parts
from gbias.spaces import frequency_plane
from gbias.spectra import Spectrum

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 24
_LEVELS = {
    "chance": ("_", "grey", "largest by chance"),
    "data": ("+", COLOURS[2], "largest of the data"),
    "control": ("x", COLOURS[1], "largest of the control"),
}


def plot_singular_values(result: ResultLike, *, layer: str | None = None, ax: Axes | None = None) -> Axes:
    """Draws each irrep's values over norm(2), as a root mean square over the samples, beside chance.

    Beyond 24 irreps they are sorted by their largest value, and only the leading ones are named. The data
    and the control, where the result has them, are drawn as chance is.

    Args:
        result: A spectrum, an analysis, a record, or a run, of which the last record is drawn.
        layer: A layer or a watched tensor by name, in place of the input.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch, gbias
        >>> from gbias import report
        >>> ax = report.plot_singular_values(gbias.spectrum(torch.randn(4, 24), "S4"))
    """
    spectrum, beside = read_spectra(result, layer)
    labels, ax = [irrep.label for irrep in spectrum.group.irreps], given_or_new(ax)
    owners, values, peaks = _values_and_peaks(spectrum)
    is_few = len(labels) <= _MOST_TICKS
    order = np.arange(len(labels)) if is_few else np.argsort(-peaks, kind="stable")
    places, series = np.argsort(order) + 1, []
    for name, other in {"chance": spectrum.chance, **beside}.items():
        largest = _values_and_peaks(other)[2]
        series.append((places if is_few else np.argsort(np.argsort(-largest)) + 1, largest, *_LEVELS[name]))
    for x, y, marker, colour, label in (*series, (places[owners], values, "o", COLOURS[0], "measured")):
        ax.plot(x[y > 0], y[y > 0], marker, color=colour, ms=6 if is_few else 2.5, label=label)
    ax.set(yscale="log", ylabel="singular value / norm(2)")
    if is_few:
        ax.set_xticks(places, list(map(literal, labels)), rotation=90 if sum(map(len, labels)) > 40 else 0)
        ax.set(xlabel="irrep", xlim=(0.5, len(labels) + 0.5))
    else:
        leaders = ", ".join(labels[index] for index in order[:3] if peaks[index] > 0)
        ax.set(xscale="log", xlabel=f"irreps, largest first:\n{leaders}, …", xlim=(0.9, 1.1 * len(labels)))
    ax.legend(fontsize="small")
    return ax


def plot_layers(result: Measurement | RunLike, *, irreps: int = 24, ax: Axes | None = None) -> Axes:
    """Draws the mean share of energy by layer and irrep. It is blank where a layer lacks an irrep.

    Args:
        result: An analysis, a record or a run that was made with `layers=`.
        irreps: How many of the leading irreps to draw.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> from gbias import report
        >>> model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
        >>> ax = report.plot_layers(gbias.analyze(model, torch.randn(4, 8), "D4", layers=["0", "1"]))
    """
    parts = named_parts(read_result(result))
    energies = [energy_by_label(part.spectrum) for part in parts.values()]
    total = len(set().union(*energies))
    labels, ax = leading(energies, read_irrep_count(irreps, total)), given_or_new(ax)
    shares = np.array([[energy.get(label, np.nan) for label in labels] for energy in energies])
    draw_heat(ax, np.arange(len(labels) + 1), np.arange(len(parts) + 1), shares, "share of the layer's energy")
    ax.set_xticks(np.arange(len(labels)) + 0.5, list(map(literal, labels)), rotation=90, fontsize="small")
    named = slice(None, None, 1 + len(parts) // (_MOST_TICKS + 1))
    ax.set_yticks(np.arange(len(parts))[named] + 0.5, list(map(literal, parts))[named], fontsize="small")
    ax.set(xlabel="irrep" if total == len(labels) else f"the leading {len(labels)} of {total:,} irreps")
    ax.set_ylim(len(parts), 0)
    return ax


def plot_frequencies(result: ResultLike, *, layer: str | None = None, ax: Axes | None = None) -> Axes:
    """Draws an image's mean energy on the plane of frequencies. Those in one orbit share equally.

    Args:
        result: As for `plot_singular_values`, under a group with translations.
        layer: A layer or a watched tensor by name, in place of the input.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch, gbias
        >>> from gbias import report
        >>> ax = report.plot_frequencies(gbias.spectrum(torch.randn(4, 8, 8), "p4m"))
    """
    spectrum = read_spectrum(result, layer)
    if (plane := frequency_plane(spectrum._action)) is None:
        raise ValueError(
            f'{spectrum._action.name} has no frequency plane. It needs translations, as "p4m" has.'
        )
    shares, ax = plane.spread(mean_energy(spectrum)), given_or_new(ax)
    down, across = (np.arange(size + 1) - size // 2 - 0.5 for size in shares.shape)
    draw_heat(ax, across, down, shares, "share of the energy", decades=5)
    ax.set(xlabel="cycles across the image", ylabel="cycles down the image", aspect="equal")
    ax.locator_params(integer=True)
    return ax


def _values_and_peaks(spectrum: Spectrum) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each value's irrep, the values, and each irrep's largest."""
    owners, peaks = spectrum._layout.owners.array, np.zeros(len(spectrum.group.irreps))
    values = np.sqrt(mean_shares(spectrum))[spectrum._layout.columns.array]
    np.fmax.at(peaks, owners, values)
    return owners, values, peaks
