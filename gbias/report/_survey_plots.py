"""Pictures of a survey, and of the evidence for its cuts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gbias.report._axes import given_or_new, literal
from gbias.report._summaries import COLOURS
from gbias.widths import Survey, Sweep, check_survey

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLES = {"balanced": (COLOURS[0], "o"), "activations": (COLOURS[1], "s"), "random": ("grey", "^")}


def plot_survey(survey: Survey, *, layer: str | None = None, ax: Axes | None = None) -> Axes:
    """Draws the balanced values of each layer's channels, largest first.

    Args:
        survey: What `gbias.survey` returned.
        layer: A name, to draw that layer's copies by irrep.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> from gbias import report
        >>> model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.Conv2d(8, 1, 2))
        >>> ax = report.plot_survey(gbias.survey(model, torch.randn(100, 1, 4, 4), layers={"0": "p1"}))
    """
    check_survey(survey)
    if layer is None:
        parts = {
            name: [np.repeat(values.cpu().numpy(), one.dims[label]) for label, values in one.balanced.items()]
            for name, one in survey.layers.items()
        }
        lines = {name: -np.sort(-np.concatenate(values)) for name, values in parts.items()}
    elif layer in survey.layers:
        lines = {label: values.cpu().numpy() for label, values in survey.layers[layer].balanced.items()}
    else:
        raise ValueError(f"No layer {layer!r} was surveyed. There are {', '.join(map(repr, survey.layers))}.")
    ax, leading = given_or_new(ax), sorted(lines, key=lambda name: -lines[name][0])[: len(COLOURS)]
    colours = iter(COLOURS)
    for name, values in lines.items():
        style = (
            {"color": next(colours), "label": literal(name)}
            if name in leading
            else {"color": "lightgrey", "zorder": 1}
        )
        ax.plot(1 + np.flatnonzero(values), values[values > 0], ".-", ms=2.5, **style)
    ax.set(yscale="log", ylabel="balanced value", xlabel=f"{'copies' if layer else 'channels'}, largest first")
    ax.legend(fontsize="small")
    return ax


def plot_sweep(sweep: Sweep, *, errors: bool = False, ax: Axes | None = None) -> Axes:
    """Draws the loss by the share of the channels that is kept.

    Args:
        sweep: What `gbias.sweep` returned.
        errors: Whether to draw the output's change instead, with its prediction dashed.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> from gbias import report
        >>> model, x = nn.Sequential(nn.Conv2d(1, 8, 3), nn.Conv2d(8, 1, 2)), torch.randn(200, 1, 4, 4)
        >>> survey = gbias.survey(model, x[:100], layers={"0": "p1"})
        >>> ax = report.plot_sweep(gbias.sweep(model, x[100:], torch.square, survey))
    """
    if not isinstance(sweep, Sweep):
        raise TypeError(f"Expected what gbias.sweep returns, received {type(sweep).__name__}.")
    ax, others = given_or_new(ax), iter(np.resize(COLOURS[2:], len(sweep.rows)))
    for name in dict.fromkeys(row["cut"] for row in sweep.rows):
        rows = sorted((row for row in sweep.rows if row["cut"] == name), key=lambda row: row["share"])
        (colour, marker), shares = (
            _STYLES.get(name) or (next(others), "X"),
            [100 * row["share"] for row in rows],
        )
        heights = [row["measured" if errors else "loss"] for row in rows]
        ax.plot(shares, heights, color=colour, marker=marker, ls="-" if rows[1:] else "", label=literal(name))
        if errors:
            ax.plot(shares, [row["predicted"] for row in rows], "--", color=colour, marker=marker, mfc="none")
    if errors:
        ax.plot([], [], "k--", marker="o", mfc="none", label="predicted")
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.axhline(sweep.full, color="black", ls=":", label="no cut")
    ax.set(xlabel="channels kept, %", ylabel="change of the output" if errors else "loss", xlim=(0, 100))
    ax.legend(fontsize="small", ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    return ax
