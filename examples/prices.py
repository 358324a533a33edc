"""Do linear networks of gbias, e3nn and escnn reach the same optimum? Trains each on one task.

Usage: python examples/prices.py [--quick] [--out figures]
"""

import escnn
import torch
from e3nn import o3
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from plotting import COLOURS, Figures, describe_spread, example_parser, figure_path
from torch import Tensor, nn

import gbias
from gbias import linear, spaces

escnn.group._numerical.randomized_svd = None  # With scikit-learn installed, escnn fails on a cold cache.

COPIES, SAMPLES = (12, 6, 3), 16
IRREPS = o3.Irreps([(copies, (degree, 1)) for degree, copies in enumerate(COPIES)])
SPACE = spaces.from_irreps(IRREPS, "SO(3)")
X = torch.randn(SAMPLES, IRREPS.dim, generator=torch.Generator().manual_seed(100))
Y = torch.arange(SAMPLES) % 2
TRAININGS = {
    "descent to the limit": {},
    # Adam's control, since a fixed rate does not reach the limit either.
    "SGD": {"optimizer": torch.optim.SGD, "learning_rate": 0.05},
    "Adam": {"optimizer": torch.optim.Adam, "learning_rate": 0.01},
    "Adam with weight decay": {"optimizer": torch.optim.Adam, "learning_rate": 0.01, "weight_decay": 0.01},
}


class EscnnNetwork(nn.Module):
    """Its features lie as e3nn's do, up to a rotation of the axes, which changes no spectrum."""

    def __init__(self) -> None:
        super().__init__()
        group = escnn.group.so3_group(len(COPIES))
        fields = [group.irrep(degree) for degree, copies in enumerate(COPIES) for _ in range(copies)]
        self.kind = escnn.gspaces.no_base_space(group).type(*fields)
        self.layer, self.head = (
            escnn.nn.Linear(self.kind, self.kind, bias=False),
            nn.Linear(IRREPS.dim, 1, False),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layer(self.kind(x)).tensor)


NETWORKS = {
    "G-CNN": lambda: linear.GCNN(SPACE, depth=2),
    "e3nn": lambda: nn.Sequential(o3.Linear(IRREPS, IRREPS), nn.Linear(IRREPS.dim, 1, bias=False)),
    "escnn": EscnnNetwork,
}


def singular_values(model: nn.Module) -> Tensor:
    """Of β at margin 1, degree after degree."""
    with torch.no_grad():
        beta = model(torch.eye(IRREPS.dim)).view(1, -1) / ((2 * Y - 1) * model(X).flatten()).min()
    return torch.cat([values[0] for values in gbias.spectrum(beta, SPACE).singular_values.values()])


def values_left(values: Tensor) -> int:
    return int((values > 0.02 * values.max()).sum())


def panel(axes: Axes, name: str, seeds: int, steps: int) -> Figures:
    prices = linear.certify(NETWORKS[name](), X, Y, space=SPACE).prices
    best = singular_values(linear.solve(SPACE, X, Y, prices=prices).model)
    places, shown = torch.arange(len(best)), ", ".join(f"{price:.2f}" for price in prices.values())
    axes.bar(places, best, color="0.85", label="optimum for its prices")
    print(f"| {name}: {shown} | optimum | 0 | {values_left(best)} |")
    figures = {"prices": list(prices.values())}
    for index, (training, options) in enumerate(TRAININGS.items()):
        gaps, counts, style = torch.zeros(seeds), [], {"ms": 4, "color": COLOURS[index], "clip_on": False}
        for seed in range(seeds):
            torch.manual_seed(seed)
            model = NETWORKS[name]()
            linear.train(
                model, X, Y, steps, loss="logistic", every=steps, space=SPACE, progress=False, **options
            )
            gaps[seed], values = 100 * linear.certify(model, X, Y, space=SPACE).gap, singular_values(model)
            counts.append(values_left(values))
            axes.plot(
                places + (index - 1.5) / 5, values, "ov^s"[index], label=None if seed else training, **style
            )
        figures[training] = {"per cent above": gaps.tolist(), "values left": counts}
        print(f"| | {training} | {describe_spread(gaps)} | {', '.join(map(str, counts))} |", flush=True)
    ticks = [f"l={degree}" for degree, copies in enumerate(COPIES) for _ in range(min(copies, 2 * degree + 1))]
    axes.set(
        title=f"{name}: prices {shown}", xticks=places, xticklabels=ticks, xlabel="the values of each degree"
    )
    return figures


def main() -> Figures:
    arguments = example_parser(__doc__).parse_args()
    path = figure_path(arguments.out, "prices")
    seeds, steps = (1, 150) if arguments.quick else (3, 2000)
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplots(1, len(NETWORKS), sharey=True)
    print("| Network and prices | Training | Per cent above its optimum | Values left |\n|---|---|---|---|")
    figures = {name: panel(axes, name, seeds, steps) for axes, name in zip(panels, NETWORKS, strict=True)}
    panels[0].set_ylabel("singular values of β at margin 1")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(f"Depth 2 on {IRREPS} under SO(3), {SAMPLES} Gaussian points. One mark a seed.")
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")
    return figures


if __name__ == "__main__":
    main()
