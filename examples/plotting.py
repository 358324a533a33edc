"""What the examples' figures share."""

import argparse
from pathlib import Path

import torch
from matplotlib.axes import Axes
from torch import Tensor

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#56B4E9")
LINES = ("-", "--", "-.", ":")


def draw_spread(axes: Axes, steps: Tensor, curves: Tensor, index: int, label: str) -> None:
    """The median of `curves`, which is (steps, runs), in a band from the least to the greatest."""
    low, median, high = curves.nanquantile(curves.new_tensor([0, 0.5, 1]), dim=1)
    axes.plot(steps, median, color=COLOURS[index], ls=LINES[index % len(LINES)], label=label)
    axes.fill_between(steps, low, high, color=COLOURS[index], alpha=0.2, linewidth=0)


def describe_spread(values: Tensor) -> str:
    low, median, high = (
        f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in values.quantile(values.new_tensor([0, 0.5, 1]))
    )
    return f"{median} ({low} to {high})"


def example_parser(docstring: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a short run, to check that it works")
    parser.add_argument("--out", type=Path, default=Path("figures"), help="the folder for the figures")
    return parser


def seeded_parser(docstring: str, can_shuffle: bool = True) -> argparse.ArgumentParser:
    """For an example that is one run."""
    parser = example_parser(docstring)
    parser.add_argument("--seed", type=int, default=0, help="of the start and of the random choices")
    if can_shuffle:
        parser.add_argument("--shuffled", action="store_true", help="the control: shuffle the labels")
    return parser


def labels_for(y: Tensor, arguments: argparse.Namespace) -> Tensor:
    generator = torch.Generator().manual_seed(100 + arguments.seed)
    return y[torch.randperm(len(y), generator=generator)] if arguments.shuffled else y


def figure_path(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.png"
