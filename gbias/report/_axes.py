"""What the plots share: their axes, their text, and their heat maps."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from gbias.analysis import Measurement, Record
from gbias.common import whole_number
from gbias.report._summaries import named_parts, read_run
from gbias.runs import Run
from gbias.spectra import Spectrum
from gbias.training import Probe

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RunLike = Run | Probe | Sequence[Record] | str | os.PathLike[str]
ResultLike = Spectrum | Measurement | RunLike
Whole = TypeVar("Whole", bound=Measurement)

_LONGEST_LABEL = 40
_MOST_IRREPS = 1000


def given_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(6, 4), layout="constrained")[1]


def literal(text: str) -> str:
    """matplotlib would read $...$ as a formula."""
    shown = text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"
    return shown.replace("$", r"\$")


def read_irrep_count(irreps: int, present: int) -> int:
    if (count := min(whole_number(irreps, "irreps"), present)) > _MOST_IRREPS:
        raise ValueError(
            f"The plot would show {count:,} irreps, and the limit is {_MOST_IRREPS:,}. Pass fewer irreps=."
        )
    return count


def read_result(result: ResultLike) -> Measurement:
    """Of a run, its last record."""
    return result if isinstance(result, Measurement) else read_run(result)[-1]


def read_spectrum(result: ResultLike, layer: str | None) -> Spectrum:
    return read_spectra(result, layer)[0]


def read_spectra(result: ResultLike, layer: str | None) -> tuple[Spectrum, dict[str, Spectrum]]:
    """With the data's and the control's, where it has them."""
    if isinstance(result, Spectrum) and layer is None:
        return result, {}
    part = parts_named([read_result(result)], layer)[0][1]
    return part.spectrum, part._spectra_beside()


def parts_named(results: Sequence[Whole], layer: str | None) -> list[tuple[Whole, Measurement]]:
    """Each result that has the layer, and its part."""
    found = [(result, part) for result in results if (part := result._named(layer)) is not None]
    if not found:
        known = dict.fromkeys(name for _, name, _ in results[-1]._parts()) or named_parts(results[-1])
        raise ValueError(f"No layer {layer!r} was measured. There are {', '.join(map(repr, known))}.")
    return found


def draw_heat(
    ax: Axes, x: np.ndarray, y: np.ndarray, shares: np.ndarray, label: str, decades: float = 3, peak: float = 1
) -> None:
    """On a fixed logarithmic scale, so that panels compare. Zero has the lowest colour, and NaN none."""
    from matplotlib.colors import LogNorm

    least = peak * 10.0**-decades
    mesh = ax.pcolormesh(
        x, y, shares.clip(min=least), norm=LogNorm(least, peak), cmap="viridis", rasterized=True
    )
    ax.figure.colorbar(mesh, ax=ax, label=label, extend="min")
