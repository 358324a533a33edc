"""What a shrunk model's speed costs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gbias.report._axes import given_or_new
from gbias.report._summaries import COLOURS
from gbias.widths import Shrunk

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_shrunk(
    shrunk: Shrunk, *, keep: Sequence[float] = (0.125, 0.25, 0.5, 0.75), steps: int = 0, ax: Axes | None = None
) -> Axes:
    """Draws the error by the speed-up, for the small model and for other sizes, which it builds and measures.

    Args:
        shrunk: What `gbias.shrink` returned.
        keep: The other sizes, as shares of the channels.
        steps: The number of distillation steps for each of those.
        ax: The axes to draw on, by default new ones.

    Returns:
        The axes.

    Examples:
        >>> import torch, gbias
        >>> from torch import nn
        >>> from gbias import report
        >>> model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
        >>> ax = report.plot_shrunk(gbias.shrink(model, torch.randn(200, 4), steps=0), keep=[0.25])
    """
    if not isinstance(shrunk, Shrunk):
        raise TypeError(f"Expected what gbias.shrink returns, received {type(shrunk).__name__}.")
    rows, ax = shrunk.curve(sorted(keep), steps), given_or_new(ax)
    result = {"keep": shrunk.keep, "speedup": shrunk.speedup, "error": shrunk.error}
    for points, name, count, style in (
        (rows, "", steps, {"color": COLOURS[0], "marker": "o"}),
        (
            [result],
            "the result, ",
            shrunk.steps,
            {"color": COLOURS[1], "marker": "*", "markersize": 13, "linestyle": ""},
        ),
    ):
        label = name + (f"{count:,} steps" if count else "refitted only")
        ax.plot(
            [row["speedup"] for row in points], [100 * row["error"] for row in points], label=label, **style
        )
        for row in points:
            place = row["speedup"], 100 * row["error"]
            ax.annotate(
                f"{row['keep']:.0%}", place, xytext=(7, -9), textcoords="offset points", fontsize="small"
            )
    ax.margins(0.12)
    ax.set(
        xlabel="measured speed-up, with the share of channels kept", ylabel="held-out error, %", ylim=(0, None)
    )
    ax.legend(fontsize="small")
    return ax
