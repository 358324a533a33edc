"""Trains a D4 escnn network and a plain MLP on MNIST 0 against 5, with true and with shuffled labels.

It ends by shrinking the escnn network.

Usage: python examples/demo.py [--steps 400] [--seeds 3] [--figure demo.png]
"""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from digits import all_digits
from matplotlib.figure import Figure
from plotting import Figures
from torch import Tensor, nn
from tqdm import trange

import gbias

warnings.filterwarnings("ignore", "`py3nj` package not found")  # escnn wants it for SO(3) only.

import escnn  # noqa: E402

# Where scikit-learn is installed, escnn hands it a numpy.matrix, which it refuses.
escnn.group._numerical.randomized_svd = None

BATCH, HELD_OUT, WATCHED = 32, 200, 64


class SteerableNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        plane = escnn.gspaces.flipRot2dOnR2(4)
        self.image, hidden = plane.type(plane.trivial_repr), plane.type(*4 * [plane.regular_repr])
        self.features = escnn.nn.SequentialModule(
            escnn.nn.R2Conv(self.image, hidden, 5, padding=1),
            escnn.nn.ReLU(hidden),
            escnn.nn.PointwiseAvgPool2D(hidden, 2),
            escnn.nn.R2Conv(hidden, hidden, 3, padding=1),
            escnn.nn.ReLU(hidden),
            escnn.nn.PointwiseAvgPool2D(hidden, 3, stride=2),
            escnn.nn.R2Conv(hidden, hidden, 3, padding=1),
            escnn.nn.GroupPooling(hidden),
        )
        self.head = nn.Linear(4, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(self.image(x)).tensor.mean(dim=(2, 3)))


def plain_mlp() -> nn.Module:
    layers = [layer for size in (784, 128, 128) for layer in (nn.Linear(size, 128), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(128, 2))


# With its space and its learning rate. The escnn model declares its space, and the MLP is measured in the same.
MODELS = {"D4 escnn network": (SteerableNet, None, 3e-3), "Plain MLP": (plain_mlp, "p4m", 1e-3)}


class Study(NamedTuple):
    """One model's seeds by their labels, and those with true labels against each control.

    `model` is the first.
    """

    model: nn.Module
    runs: dict[str, list[gbias.Probe]]
    comparisons: dict[str, gbias.Comparison]
    seeds: dict[str, list[tuple[float, float, float]]]  # The effective rank before and after, and the accuracy.


def zeros_and_fives() -> tuple[Tensor, Tensor]:
    """1,000 MNIST digits, shuffled."""
    images, digits = all_digits()
    chosen = ((digits == 0) | (digits == 5)).nonzero().flatten()
    chosen = chosen[torch.randperm(len(chosen))]
    return images[chosen, None], (digits[chosen] == 5).long()


def trained(name: str, x: Tensor, y: Tensor, steps: int, seed: int) -> tuple[nn.Module, gbias.Probe]:
    """An ordinary training loop inside `attach`."""
    torch.manual_seed(seed)
    build, space, rate = MODELS[name]
    model = build()
    optimizer = torch.optim.Adam(model.parameters(), rate)
    with gbias.attach(model, space, every=20, inputs=x[:WATCHED]) as probe:
        for _ in trange(steps, desc=f"{name}, seed {seed}", leave=False, disable=None):
            batch = torch.randint(HELD_OUT, len(x), (BATCH,))
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        probe.record()
    return model.eval(), probe


def study(name: str, x: Tensor, y: Tensor, steps: int, seeds: int) -> Study:
    """Each seed starts from the same weights twice, and sees the same batches."""
    runs: dict[str, list[gbias.Probe]] = {"true labels": [], "shuffled labels": []}
    analyses, models, rows = [], [], {kind: [] for kind in runs}
    for seed in range(seeds):
        shuffled = y[torch.randperm(len(y), generator=torch.Generator().manual_seed(100 + seed))]
        for kind, labels in zip(runs, (y, shuffled), strict=True):
            model, probe = trained(name, x, labels, steps, seed)
            runs[kind].append(probe)
            with torch.no_grad():
                is_right = (model(x).argmax(dim=1) == labels).double()
            held_out, seen = is_right[:HELD_OUT].mean(), is_right[HELD_OUT:].mean()
            before, after = (probe.history[index].summary().median for index in (0, -1))
            rows[kind].append((before, after, held_out.item()))
            print(
                f"{name}, {kind}, seed {seed}: effective rank {before:.0f} -> {after:.0f}, "
                f"accuracy {seen:.1%} trained on, {held_out:.1%} held out",
                flush=True,
            )
            if labels is y:
                models.append(model)
                analyses.append(gbias.analyze(model, x[:WATCHED], MODELS[name][1], control=True))
    true = runs["true labels"]
    comparisons = {
        "untrained": gbias.compare(true, true, step=(steps, 0), paired=True),
        "shuffled labels": gbias.compare(true, runs["shuffled labels"]),
        "shuffled weights": gbias.compare(analyses),
        "the digits": gbias.compare(analyses, [analysis.data for analysis in analyses]),
    }
    print(f"\n{name}, true labels, seed 0\n{analyses[0]}\n")
    return Study(models[0], runs, comparisons, rows)


def draw(studies: dict[str, Study]) -> Figure:
    figure = Figure(figsize=(13, 4), layout="constrained")
    *by_step, differences = figure.subplots(1, 1 + len(studies))
    for index, (axes, (name, (_, runs, comparisons, _))) in enumerate(
        zip(by_step, studies.items(), strict=True)
    ):
        gbias.report.plot_training(runs, ax=axes).set(title=name, ylim=(0, 784))
        axes.axhline(digits := comparisons["the digits"].second, color="grey", lw=0.8)
        axes.annotate("the digits", (1, digits), xycoords=("axes fraction", "data"), ha="right", va="bottom")
        for row, found in enumerate(comparisons.values()):
            place, style = (
                row + 0.2 * index - 0.1,
                {"color": ("black", "#009E73")[index], "marker": "os"[index]},
            )
            margin, label = found.interval[1] - found.difference, None if row else name
            differences.errorbar(found.difference, place, xerr=margin, capsize=3, label=label, **style)
    differences.axvline(0, color="grey", lw=0.8)
    differences.set_yticks(range(len(comparisons)), comparisons)
    differences.set(title="True labels less each control", xlabel="difference, with its 95% interval")
    differences.invert_yaxis()
    differences.legend(fontsize="small")
    figure.suptitle(f"Local linearizations under p4m, on {WATCHED} held-out MNIST digits, 0 against 5")
    return figure


def shrink(model: nn.Module, x: Tensor, y: Tensor, steps: int) -> Figures:
    small = gbias.shrink(model, x[HELD_OUT:], keep=0.5, steps=steps)
    with torch.no_grad():
        before, after = (
            (m(x[:HELD_OUT]).argmax(dim=1) == y[:HELD_OUT]).double().mean() for m in (model, small.model)
        )
    print(f"\nThe escnn network of seed 0, shrunk without labels\n{small}\n")
    print(f"Accuracy on the {HELD_OUT} held-out digits: {before:.1%} before, {after:.1%} after")
    sizes = [sum(weight.numel() for weight in m.parameters()) for m in (model, small.model)]
    return {"parameters": sizes, "accuracy": [before.item(), after.item()]}


def main() -> Figures:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400, help="training steps for each model")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each model with each kind of labels")
    parser.add_argument("--figure", type=Path, default=Path("demo.png"), help="where to save the figure")
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error("an interval needs at least two seeds")
    torch.manual_seed(0)
    x, y = zeros_and_fives()
    studies = {name: study(name, x, y, arguments.steps, arguments.seeds) for name in MODELS}
    print(
        "| Effective rank of | Trained | Against | Its rank | Difference | 95% interval |\n" + "|---" * 6 + "|"
    )
    for name, (_, _, comparisons, _) in studies.items():
        for control, found in comparisons.items():
            low, high = found.interval
            print(
                f"| {name} | {found.first:.0f} | {control} | {found.second:.0f} | {found.difference:.0f} "
                f"| {low:.0f} to {high:.0f}{', which includes zero' if low <= 0 <= high else ''} |"
            )
    draw(studies).savefig(arguments.figure, dpi=120)
    named = {
        f"{name}, {kind}": seeds for name, (_, runs, *_) in studies.items() for kind, seeds in runs.items()
    }
    page = gbias.report.write_page(named, arguments.figure.with_suffix(".html"))
    shrunk = shrink(studies["D4 escnn network"].model, x, y, arguments.steps)
    print(f"\nSaved {arguments.figure}. Open the report in a browser: {page}")
    return {
        "seeds": {name: each.seeds for name, each in studies.items()},
        "comparisons": {name: each.comparisons for name, each in studies.items()},
        "shrunk": shrunk,
        "page": page,
    }


if __name__ == "__main__":
    main()
