"""Pictures of whole runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from gbias.common import one_of, whole_number
from gbias.report._axes import RunLike, draw_heat, given_or_new, literal, parts_named, read_irrep_count
from gbias.report._summaries import COLOURS, by_step, energy_by_label, leading, read_run, read_runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = ("effective_rank", "norm", "relative_norm")
_LINES = ("-", "--", "-.")


def plot_training(
    runs: RunLike | Sequence[RunLike] | Mapping[str, RunLike],
    figure: str = "effective_rank",
    *,
    depth: int | None = None,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The median of "effective_rank", "norm" or "relative_norm" by step, with 10% to 90% of the samples.

    `runs` is a run, a list of runs, or a dict of them by name. A run is a file, a probe or its history. The
    chance level is dotted; a norm depends on the scale and has none.
    """
    figure, named = one_of(figure, _FIGURES, "figure"), read_runs(runs)
    depth = None if depth is None else whole_number(depth, "depth")
    curves = {name: parts_named(by_step(run), layer) for name, run in named.items()}
    depths = {name: depth or parts[-1][1].depth for name, parts in curves.items()}
    is_one_depth, ax, lines, chances = len(set(depths.values())) == 1, given_or_new(ax), {}, []
    for index, (name, parts) in enumerate(curves.items()):
        steps, p, colour = [record.step for record, _ in parts], 2 / depths[name], COLOURS[index % len(COLOURS)]
        values = [getattr(part.spectrum, figure)(p) for _, part in parts]
        low, median, high = torch.stack(list(map(_spread, values))).T
        label = literal(name) + ("" if is_one_depth else f", depth {depths[name]}")
        dashes, marker = _LINES[index % len(_LINES)], "o" if len(steps) == 1 else None
        (lines[label],) = ax.plot(steps, median, color=colour, ls=dashes, marker=marker)
        ax.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
        if figure != "norm":
            levels = {id(part.spectrum.chance._shares): part.spectrum.chance for _, part in parts}
            medians = {key: getattr(chance, figure)(p).median().item() for key, chance in levels.items()}
            chances.append((steps, [medians[id(part.spectrum.chance._shares)] for _, part in parts], colour))
    is_shared = len({round(level, 6) for _, curve, _ in chances for level in curve}) == 1
    for steps, curve, colour in chances:
        (line,) = ax.plot(
            steps, curve, ":", color="grey" if is_shared else colour, marker="_" * (len(steps) == 1)
        )
        lines.setdefault("chance", line)
    ax.set(
        xlabel="training step",
        ylabel=figure.replace("_", " ") + f" at depth {max(depths.values())}" * is_one_depth,
    )
    ax.set(**({"yscale": "log"} if figure == "norm" else {"ylim": (0, None)}))
    # matplotlib hides a label that starts with an underscore.
    ax.legend(lines.values(), [f" {label}" if label[:1] == "_" else label for label in lines], fontsize="small")
    return ax


def plot_irreps(run: RunLike, *, layer: str | None = None, irreps: int = 24, ax: Axes | None = None) -> Axes:
    """The mean share of energy by irrep and step. Beyond the `irreps` leading ones, one row holds the rest."""
    parts = parts_named(by_step(read_run(run)), layer)
    energies = [energy_by_label(part.spectrum) for _, part in parts]
    total = len(set().union(*energies))
    labels, ax = leading(energies, read_irrep_count(irreps, total)), given_or_new(ax)
    shares = np.array([[energy.get(label, np.nan) for energy in energies] for label in labels])
    if others := total - len(labels):
        shares = np.vstack([shares, [sum(energy.values()) for energy in energies] - np.nansum(shares, axis=0)])
        labels.append(f"the other {others:,}")
    steps = np.array([record.step for record, _ in parts], dtype=float)
    edges = np.concatenate([steps[:1] - 0.5, (steps[1:] + steps[:-1]) / 2, steps[-1:] + 0.5])
    draw_heat(ax, edges, np.arange(len(labels) + 1), shares, "share of the energy")
    ax.set_yticks(
        np.arange(len(labels)) + 0.5, list(map(literal, labels)), fontsize="x-small" if labels[12:] else None
    )
    ax.set(xlabel="training step", ylabel="irrep", ylim=(len(labels), 0))
    return ax


def _spread(values: torch.Tensor) -> torch.Tensor:
    """Samples' own figures, as in the printed table."""
    return torch.stack(
        [values.nanquantile(q, interpolation="higher" if q > 0.5 else "lower") for q in (0.1, 0.5, 0.9)]
    )
