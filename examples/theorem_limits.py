"""Where does the theory of linear G-CNNs stop? Tests Theorem 5.3's condition, and two open problems.

Usage: python examples/theorem_limits.py starts [--quick]
       python examples/theorem_limits.py filters [--quick] [--out figures]
"""

from argparse import Namespace

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from plotting import Figures, describe_spread, draw_spread, figure_path, run_chosen
from torch import Tensor

from gbias import groups, linear

ORDERS_AND_DEPTHS = ((2, 2), (4, 2), (8, 2), (8, 3), (28, 3))
GROUP, SAMPLES = groups.dihedral(30), 12
X = torch.randn(SAMPLES, GROUP.order, generator=torch.Generator().manual_seed(0))


def starts(arguments: Namespace) -> Figures:
    """Counts the Gaussian starts that meet Theorem 5.3's condition, which the paper expects of nearly all."""
    tries, figures = 400 if arguments.quick else 4000, {}
    print(f"| Group | Depth | Of {tries:,} Gaussian starts | Expected |\n|---|---|---|---|")
    for order, depth in ORDERS_AND_DEPTHS:
        group = groups.cyclic(order)
        count = sum(linear.initial_gap(linear.GCNN(group, depth, seed=seed)) > 0 for seed in range(tries))
        frequencies = order // 2 + 1  # Two real characters, and the conjugate pairs.
        expected = tries / depth**frequencies
        figures[f"{group.name}, depth {depth}"] = {"count": count, "expected": expected}
        print(f"| {group.name} | {depth} | {count} | {expected:.4g} |", flush=True)
    return figures


def ball(radius: int) -> list[int]:
    """The products of at most `radius` generators and their inverses."""
    table, generators = GROUP.table(), list(GROUP.generators)
    inverses = (table[generators] == GROUP.identity).nonzero()[:, 1].tolist()
    members = torch.tensor([GROUP.identity])
    for _ in range(radius):
        members = table[members][:, [GROUP.identity, *generators, *inverses]].unique()
    return members.tolist()


def excess(seeds: int, steps: int, classes: int = 2, **options: object) -> Tensor:
    """Each seed's nuclear norm at margin 1 after training at depth 2, over the least that is possible."""
    y = torch.arange(SAMPLES) % classes
    models = [linear.GCNN(GROUP, 2, classes=classes, seed=seed, **options) for seed in range(seeds)]
    history = linear.train(models, X, y, steps, loss="cross_entropy", every=steps)
    return history.norm[-1] / linear.solve(GROUP, X, y, classes=classes).norm


def panel(axes: Axes, name: str, ratios: dict[int, Tensor], index: int, label: str) -> dict[int, list[float]]:
    """Prints and draws the ratios, and returns each seed's by size."""
    for size, ratio in ratios.items():
        print(f"| {label} | {size} {name} | {describe_spread(100 * (ratio - 1))} |", flush=True)
    draw_spread(axes, torch.tensor(list(ratios)), torch.stack(list(ratios.values())), index, label)
    axes.lines[-1].set_marker("o")
    axes.set(xlabel=name, ylabel="nuclear norm / least possible")
    axes.legend(frameon=False)
    return {size: ratio.tolist() for size, ratio in ratios.items()}


def filters(arguments: Namespace) -> Figures:
    """Measures how near descent comes to the least norm with narrow filters, and with several classes."""
    path = figure_path(arguments.out, "open-problems")
    seeds, steps = (2, 400) if arguments.quick else (5, 3000)
    radii, class_counts = ((0, 16), (3,)) if arguments.quick else ((0, 1, 2, 4, 8, 12, 16), (2, 3, 4, 6))
    figure = Figure(figsize=(9.5, 3.6), layout="constrained")
    bounded, several = figure.subplots(1, 2)
    print("| Network | Size | Per cent above the least norm |\n|---|---|---|")
    figures = {}
    for index, (label, channels) in enumerate({"1 channel": 1, "8 channels": 8}.items()):
        ratios = {len(ball(r)): excess(seeds, steps, support=ball(r), channels=channels) for r in radii}
        figures[label] = panel(bounded, "elements in the filter", ratios, index, label)
    ratios = {n: excess(seeds, steps, n) for n in class_counts}
    figures["classes"] = panel(several, "classes", ratios, 0, "1 channel")
    bounded.set_title("Bounded filters, two classes")
    several.set(title="Several classes, full-width filters", xticks=class_counts, ylim=bounded.get_ylim())
    figure.suptitle(f"Depth 2 on D60, {SAMPLES} Gaussian points. Median and range of {seeds} seeds.")
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")
    return figures


def main() -> Figures:
    return run_chosen(__doc__, {starts: ["quick"], filters: ["quick", "out"]})


if __name__ == "__main__":
    main()
