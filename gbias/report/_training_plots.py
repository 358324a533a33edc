"""Pictures of whole runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gbias.analysis import Measurement
from gbias.common import one_of, whole_number
from gbias.report._axes import RunLike, draw_heat, given_or_new, literal, parts_named, read_irrep_count
from gbias.report._summaries import COLOURS, by_step, energy_by_label, leading, read_run, read_seeds
from gbias.runs import Run, check_comparable
from gbias.spectra import summarize

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = ("effective_rank", "norm", "relative_norm", "effective_rank_p1")
_LINES = ("-", "--", "-.")
_LEVELS = {"chance": (":", 1.5, ""), "data": ("-", 0.6, "+"), "control": ("-", 0.6, "x")}


def plot_training(
    runs: RunLike | Sequence[RunLike] | Mapping[str, RunLike | Sequence[RunLike]],
    figure: str = "effective_rank",
    *,
    depth: int | None = None,
    layer: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws a figure's median by step, in a band that holds 10% to 90% of the samples.

    The chance level is dotted, and the data and the control are thin lines. A norm depends on the scale and has
    none of them.

    Args:
        runs: A run, its file, a probe or its history, a list of such, or a dict of them by name. A dict may
            give a list for a name, one a seed. The line is then their mean, and the band goes from the lowest
            seed to the highest.
        figure: "effective_rank", "effective_rank_p1", "norm" or "relative_norm".
        depth: Sets p = 2/depth, in place of each run's own.
        layer: A layer or a watched tensor by name, in place of the input.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch, gbias
        >>> from gbias import linear, report
        >>> model = linear.GCNN("D4")
        >>> with gbias.attach(model, every=10) as probe:
        ...     history = linear.train(model, torch.eye(8)[:2], [0, 1], steps=30)
        >>> ax = report.plot_training({"G-CNN": probe}, "relative_norm")
    """
    figure, depth = one_of(figure, _FIGURES, "figure"), None if depth is None else whole_number(depth, "depth")
    is_at_one = figure == "effective_rank_p1"
    figure, depth = ("effective_rank", 2) if is_at_one else (figure, depth)
    curves = {name: _by_shared_step(name, seeds, layer, depth) for name, seeds in read_seeds(runs).items()}
    depths = {name: depth or parts[max(parts)][0].depth for name, parts in curves.items()}
    is_one_depth, ax, lines = len(set(depths.values())) == 1, given_or_new(ax), {}
    levels: dict[str, list[tuple[list[int], list[np.floating], str]]] = {role: [] for role in _LEVELS}
    for index, (name, parts) in enumerate(curves.items()):
        steps, colour = list(parts), COLOURS[index % len(COLOURS)]
        centre, low, high = np.array(
            [_line_and_band(seeds, figure, depths[name]) for seeds in parts.values()]
        ).T
        count = len(parts[steps[0]])
        label = literal(name)
        if count > 1:
            label += f" ({count} seeds)"
        if not is_one_depth:
            label += f", depth {depths[name]}"
        dashes, marker = _LINES[index % len(_LINES)], "o" if len(steps) == 1 else None
        (lines[label],) = ax.plot(steps, centre, color=colour, ls=dashes, marker=marker)
        ax.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
        for role, curve in _levels(list(parts.values()), figure, depths[name]).items():
            levels[role].append((steps, curve, colour))
    for role, drawn in levels.items():
        is_shared = len({round(level, 6) for _, curve, _ in drawn for level in curve}) == 1
        for steps, curve, colour in drawn:
            dashes, width, marker = _LEVELS[role]
            colour = "grey" if is_shared and role != "control" else colour
            marker, every = marker or ("_" if len(steps) == 1 else ""), 1 + len(steps) // 12
            (line,) = ax.plot(steps, curve, dashes, color=colour, lw=width, marker=marker, markevery=every)
            lines.setdefault(role, line)
    title = figure.replace("_", " ")
    if is_one_depth:
        title += " at p = 1" if is_at_one else f" at depth {max(depths.values())}"
    ax.set(xlabel="training step", ylabel=title)
    ax.set(**({"yscale": "log"} if figure == "norm" else {"ylim": (0, None)}))
    # matplotlib hides a label that starts with an underscore.
    ax.legend(lines.values(), [f" {label}" if label[:1] == "_" else label for label in lines], fontsize="small")
    return ax


def plot_irreps(run: RunLike, *, layer: str | None = None, irreps: int = 24, ax: Axes | None = None) -> Axes:
    """Draws the mean share of energy by irrep and step.

    Args:
        run: A run, its file, a probe or its history.
        layer: A layer or a watched tensor by name, in place of the input.
        irreps: How many of the leading irreps to draw. One further row holds the rest.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch, gbias
        >>> from gbias import linear, report
        >>> model = linear.GCNN("D4")
        >>> with gbias.attach(model, every=10) as probe:
        ...     history = linear.train(model, torch.eye(8)[:2], [0, 1], steps=30)
        >>> ax = report.plot_irreps(probe)
    """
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


def _by_shared_step(
    name: str, seeds: list[Run], layer: str | None, depth: int | None
) -> dict[int, list[Measurement]]:
    """Only steps that all seeds have, or the line would jump where one ends."""
    runs = [{record.step: part for record, part in parts_named(by_step(run), layer)} for run in seeds]
    shared = {step: [run[step] for run in runs] for step in runs[0] if all(step in run for run in runs)}
    if not shared:
        raise ValueError(f"The seeds of {name!r} have no step in common. Draw each under its own name.")
    check_comparable(shared[max(shared)], needs_depth=depth is None)
    return shared


def _line_and_band(seeds: list[Measurement], figure: str, depth: int) -> tuple[float, float, float]:
    first, *others = (summarize(part._figure(figure, depth)) for part in seeds)
    if not others:
        return first.median, first.low, first.high
    medians = np.array([each.median for each in (first, *others)])
    # A norm is drawn on a logarithmic axis.
    return np.exp(np.log(medians).mean()) if figure == "norm" else medians.mean(), medians.min(), medians.max()


def _levels(by_step: list[list[Measurement]], figure: str, depth: int) -> dict[str, list[np.floating]]:
    """Chance, the data and the control at each step, as means over the seeds. A norm has none."""
    if figure == "norm":
        return {}
    rows = [[{"chance": part.spectrum.chance, **part._spectra_beside()} for part in seeds] for seeds in by_step]
    # Records share their chance level.
    spectra = {id(each._shares): each for seeds in rows for seed in seeds for each in seed.values()}
    medians = {key: summarize(getattr(each, figure)(2 / depth)).median for key, each in spectra.items()}
    return {
        role: [
            np.mean([medians[id(s[role]._shares)] if role in s else np.nan for s in seeds]) for seeds in rows
        ]
        for role in _LEVELS
        if any(all(role in seed for seed in seeds) for seeds in rows)
    }
