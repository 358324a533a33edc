"""Pictures of signals on a group."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from gbias.common import ArrayLike
from gbias.fourier import Coefficients, transform
from gbias.groups import GroupLike
from gbias.linear import uncertainty
from gbias.report._axes import draw_heat, given_or_new, literal, read_irrep_count
from gbias.report._summaries import COLOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 8192


def plot_blocks(
    x: ArrayLike | Coefficients, group: GroupLike | None = None, *, irreps: int = 24, ax: Axes | None = None
) -> Axes:
    """Draws the sizes of the entries in one signal's Fourier blocks, down a diagonal.

    Args:
        x: A signal of the group's `grid_shape`, or its `Coefficients`.
        group: Its group, which coefficients know already.
        irreps: How many of the leading irreps to draw.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch
        >>> from gbias import report
        >>> ax = report.plot_blocks(torch.randn(24), "S4")
    """
    coefficients = x if isinstance(x, Coefficients) else transform(x, group)
    if math.prod(batch := coefficients._stacks[0].shape[:-3]) != 1:
        raise ValueError(f"Expected one signal, received a batch of shape {tuple(batch)}. Pass x[0].")
    stacks = [stack.detach().abs().reshape(stack.shape[-3:]).cpu().numpy() for stack in coefficients._stacks]
    if not all(np.isfinite(stack).all() for stack in stacks):
        raise ValueError("x has NaN or infinite entries. Remove or repair them.")
    energies = np.concatenate([s.shape[-1] * np.square(s, dtype=float).sum(axis=(1, 2)) for s in stacks])
    shown = np.sort(np.argsort(-energies, kind="stable")[: read_irrep_count(irreps, len(energies))])
    edges = np.cumsum([0, *coefficients.group._dims[shown]])
    if edges[-1] > _MOST_ROWS:
        raise ValueError(
            f"The blocks would have {edges[-1]:,} rows, and the limit is {_MOST_ROWS:,}. Pass fewer irreps=."
        )
    canvas, ax = np.full((edges[-1], edges[-1]), np.nan), given_or_new(ax)
    for index, start, end in zip(shown, edges, edges[1:], strict=False):
        canvas[start:end, start:end] = coefficients[index].detach().abs().reshape(end - start, -1).cpu().numpy()
    draw_heat(
        ax,
        np.arange(edges[-1] + 1),
        np.arange(edges[-1] + 1),
        canvas,
        "size of the entry",
        peak=np.nanmax(canvas) or 1,
    )
    # A label needs a twentieth of the height, so of small blocks that crowd only some get one.
    centres, named = (edges[1:] + edges[:-1]) / 2, [0]
    for index, centre in enumerate(centres):
        if centre - centres[named[-1]] >= edges[-1] / 20:
            named.append(index)
    labels = [literal(coefficients.group.irreps[shown[index]].label) for index in named]
    ax.set_yticks(centres[named], labels, fontsize="x-small" if len(named) > 12 else None)
    title = "irrep" if len(shown) == len(energies) else f"the leading {len(shown)} of {len(energies):,} irreps"
    ax.set(xticks=[], ylabel=title, ylim=(edges[-1], 0), aspect="equal")
    return ax


def plot_uncertainty(
    signals: ArrayLike | Mapping[str, ArrayLike],
    group: GroupLike,
    *,
    floor: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws each signal's Fourier rank against its support, above the uncertainty bound (14).

    Args:
        signals: (..., order), or a dict of such by name.
        group: A finite group.
        floor: As for `linear.uncertainty`.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch
        >>> from gbias import report
        >>> ax = report.plot_uncertainty({"spike": torch.eye(8)[0], "constant": torch.ones(8)}, "D4")
    """
    named = signals if isinstance(signals, Mapping) else {"signals": signals}
    if not named:
        raise ValueError("Pass at least one signal.")
    results = {str(name): uncertainty(x, group, floor=floor) for name, x in named.items()}
    order, ax = next(iter(results.values())).bound, given_or_new(ax)
    ax.fill_between([1, order], [order, 1], 1, color="0.92")
    handles = ax.plot([1, order], [order, 1], color="grey")
    for index, result in enumerate(results.values()):
        points = (values.flatten().cpu() for values in (result.support, result.rank))
        handles += ax.plot(*points, "osD^v"[index % 5], color=COLOURS[index % len(COLOURS)], alpha=0.8)
    ax.set(xscale="log", yscale="log", xlabel="support on the group", ylabel="rank in Fourier space")
    labels = [f"support × rank = {order:,}", *(f" {literal(name)}"[name[:1] != "_" :] for name in results)]
    ax.legend(handles, labels, loc="lower left", fontsize="small")
    return ax
