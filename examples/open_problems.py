"""Measures two of the paper's open problems: filters of bounded support, and several classes.

Usage: python examples/open_problems.py [--quick] [--out figures]
"""

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from plotting import describe_spread, draw_spread, example_parser, figure_path
from torch import Tensor

from gbias import groups, linear

GROUP, SAMPLES = groups.dihedral(30), 12
X = torch.randn(SAMPLES, GROUP.order, generator=torch.Generator().manual_seed(0))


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


def panel(axes: Axes, name: str, ratios: dict[int, Tensor], index: int, label: str) -> None:
    for size, ratio in ratios.items():
        print(f"| {label} | {size} {name} | {describe_spread(100 * (ratio - 1))} |", flush=True)
    draw_spread(axes, torch.tensor(list(ratios)), torch.stack(list(ratios.values())), index, label)
    axes.lines[-1].set_marker("o")
    axes.set(xlabel=name, ylabel="nuclear norm / least possible")
    axes.legend(frameon=False)


def main() -> None:
    arguments = example_parser(__doc__).parse_args()
    path = figure_path(arguments.out, "open-problems")
    seeds, steps = (2, 400) if arguments.quick else (5, 3000)
    radii, class_counts = ((0, 16), (3,)) if arguments.quick else ((0, 1, 2, 4, 8, 12, 16), (2, 3, 4, 6))
    figure = Figure(figsize=(9.5, 3.6), layout="constrained")
    bounded, several = figure.subplots(1, 2)
    print("| Network | Size | Per cent above the least norm |\n|---|---|---|")
    for index, channels in enumerate((1, 8)):
        ratios = {len(ball(r)): excess(seeds, steps, support=ball(r), channels=channels) for r in radii}
        panel(bounded, "elements in the filter", ratios, index, f"{channels} channel{'s' * (channels > 1)}")
    panel(several, "classes", {n: excess(seeds, steps, n) for n in class_counts}, 0, "1 channel")
    bounded.set_title("Bounded filters, two classes")
    several.set(title="Several classes, full-width filters", xticks=class_counts, ylim=bounded.get_ylim())
    figure.suptitle(f"Depth 2 on D60, {SAMPLES} Gaussian points. Median and range of {seeds} seeds.")
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
