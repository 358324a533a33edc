"""What the examples share: their options, and the style of their pictures."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from matplotlib.axes import Axes
from torch import Tensor

# The numbers that an example found, by name. Its main returns them.
Figures = dict[str, Any]

OPTIONS = {
    "quick": {"action": "store_true", "help": "a short run, to check that it works"},
    "out": {"type": Path, "default": Path("figures"), "help": "the folder for the pictures"},
    "seed": {"type": int, "default": 0, "help": "of the start and of the random choices"},
    "shuffled": {"action": "store_true", "help": "the control: shuffle the labels"},
}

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


def example_parser(docstring: str, *further_options: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    for option in ("quick", "out", *further_options):
        parser.add_argument(f"--{option}", **OPTIONS[option])
    return parser


def run_chosen(
    docstring: str, experiments: dict[Callable[[argparse.Namespace], Figures], list[str]]
) -> Figures:
    """Runs the experiment that the command line names. Each is a function, with the options that it takes."""
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    commands = parser.add_subparsers(title="experiments", required=True)
    for experiment, options in experiments.items():
        command = commands.add_parser(
            experiment.__name__, help=experiment.__doc__, description=experiment.__doc__
        )
        command.set_defaults(experiment=experiment)
        for option in options:
            command.add_argument(f"--{option}", **OPTIONS[option])
    arguments = parser.parse_args()
    return arguments.experiment(arguments)


def labels_for(y: Tensor, arguments: argparse.Namespace) -> Tensor:
    generator = torch.Generator().manual_seed(100 + arguments.seed)
    return y[torch.randperm(len(y), generator=generator)] if arguments.shuffled else y


def figure_path(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.png"
