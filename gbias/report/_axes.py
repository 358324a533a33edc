"""What the plots share: their axes, their text, and their heat maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gbias.analysis import Measurement
from gbias.common import whole_number
from gbias.report._summaries import named_parts, read_run, select_part
from gbias.spectra import Spectrum

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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


def read_irrep_count(irreps: Any, present: int) -> int:
    if (count := min(whole_number(irreps, "irreps"), present)) > _MOST_IRREPS:
        raise ValueError(
            f"The plot would show {count:,} irreps, and the limit is {_MOST_IRREPS:,}. Pass fewer irreps=."
        )
    return count


def read_result(result: Any) -> Measurement:
    """Of a run, its last record."""
    return result if isinstance(result, Measurement) else read_run(result)[-1]


def read_spectrum(result: Any, layer: str | None) -> Spectrum:
    if isinstance(result, Spectrum) and layer is None:
        return result
    return parts_named([read_result(result)], layer)[0][1].spectrum


def parts_named(results: Sequence[Any], layer: str | None) -> list[tuple[Any, Measurement]]:
    """Each result that has the layer, and its part."""
    found = [(result, part) for result in results if (part := select_part(result, layer)) is not None]
    if not found:
        known = dict.fromkeys(name for _, name, _ in results[-1]._parts()) or named_parts(results[-1])
        raise ValueError(f"No layer {layer!r} was measured. There are {', '.join(map(repr, known))}.")
    return found


def draw_heat(
    ax: Axes, x: Any, y: Any, shares: np.ndarray, label: str, decades: float = 3, peak: float = 1
) -> None:
    """On a fixed logarithmic scale, so that panels compare. Zero has the lowest colour, and NaN none."""
    from matplotlib.colors import LogNorm

    least = peak * 10.0**-decades
    mesh = ax.pcolormesh(
        x, y, shares.clip(min=least), norm=LogNorm(least, peak), cmap="viridis", rasterized=True
    )
    ax.figure.colorbar(mesh, ax=ax, label=label, extend="min")
