"""Trains a D4 escnn network and a plain MLP on MNIST 0 against 5, and draws how their spectra change.

Usage: python examples/demo.py [--steps 400] [--figure demo.png]
"""

import argparse
import warnings
from pathlib import Path

import torch
from digits import all_digits
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import trange

import gbias

warnings.filterwarnings("ignore", "`py3nj` package not found")  # escnn wants it for SO(3) only.

import escnn  # noqa: E402

# Where scikit-learn is installed, escnn hands it a numpy.matrix, which it refuses.
escnn.group._numerical.randomized_svd = None

DEPTH, BATCH, HELD_OUT, WATCHED = 4, 32, 200, 64
COLOURS = {"D4 escnn network": "#0072B2", "Plain MLP": "#D55E00"}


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


def zeros_and_fives() -> tuple[Tensor, Tensor]:
    """1,000 MNIST digits, shuffled."""
    images, digits = all_digits()
    chosen = ((digits == 0) | (digits == 5)).nonzero().flatten()
    chosen = chosen[torch.randperm(len(chosen))]
    return images[chosen, None], (digits[chosen] == 5).long()


def train(name: str, model: nn.Module, x: Tensor, y: Tensor, steps: int, rate: float) -> None:
    """An ordinary training loop, which knows nothing of gbias."""
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in trange(steps, desc=name):
        batch = torch.randint(len(x), (BATCH,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()


def draw_effective_rank(axes: Axes, histories: dict[str, list[gbias.Record]]) -> None:
    for name, history in histories.items():
        ranks = torch.stack([record.effective_rank for record in history])
        low, median, high = ranks.nanquantile(ranks.new_tensor([0.1, 0.5, 0.9]), dim=1)
        steps = [record.step for record in history]
        axes.plot(steps, median, color=COLOURS[name], label=name)
        axes.fill_between(steps, low, high, color=COLOURS[name], alpha=0.2, linewidth=0)
    spectrum = history[0].spectrum
    axes.axhline(spectrum.chance.effective_rank(2 / DEPTH).median(), color="grey", ls=":", label="chance")
    axes.set(xlabel="training step", ylabel=f"effective rank, of {spectrum.full_rank}", ylim=(0, 784))
    axes.set_title("Median, and 10% to 90% of digits")
    axes.legend(frameon=False, loc="lower left")


def sorted_values(spectrum: gbias.Spectrum) -> Tensor:
    """The orbit matrix's singular values over norm(2), descending: the median over the samples."""
    values = [spectrum.singular_values[irrep.label].repeat(1, irrep.dim) for irrep in spectrum.group.irreps]
    relative = torch.cat(values, dim=1) / spectrum.norm(2)[:, None]
    return relative.sort(dim=1, descending=True).values.nanmedian(dim=0).values


def draw_spectra(axes: Axes, name: str, history: list[gbias.Record]) -> None:
    before, after = history[0].spectrum, history[-1].spectrum
    axes.semilogy(sorted_values(before.chance), color="grey", ls=":", label="chance")
    axes.semilogy(sorted_values(before), color=COLOURS[name], ls="--", alpha=0.6, label="before training")
    axes.semilogy(sorted_values(after), color=COLOURS[name], label="after training")
    axes.set(title=name, xlabel="singular values under p4m, largest first", ylim=(1e-4, 1))
    axes.set_ylabel("singular value / norm(2)")
    axes.legend(frameon=False, loc="upper right")


def draw(histories: dict[str, list[gbias.Record]]) -> Figure:
    figure = Figure(figsize=(12, 3.9), layout="constrained")
    first, *others = figure.subplots(1, 1 + len(histories))
    draw_effective_rank(first, histories)
    for axes, (name, history) in zip(others, histories.items(), strict=True):
        draw_spectra(axes, name, history)
    figure.suptitle(f"Local linearizations on {WATCHED} held-out MNIST digits, 0 against 5, at depth {DEPTH}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400, help="training steps for each model")
    parser.add_argument("--figure", type=Path, default=Path("demo.png"), help="where to save the figure")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    x, y = zeros_and_fives()
    # The escnn model declares its own space. The MLP is measured in the same one.
    runs = [(SteerableNet(), None, 3e-3), (plain_mlp(), gbias.spaces.image("p4m"), 1e-3)]
    histories = {}
    for name, (model, space, rate) in zip(COLOURS, runs, strict=True):
        with gbias.attach(model, space, every=10, inputs=x[:WATCHED]) as probe:
            train(name, model, x[HELD_OUT:], y[HELD_OUT:], arguments.steps, rate)
            probe.record()
        histories[name] = probe.history
        accuracy = (model.eval()(x[:HELD_OUT]).argmax(dim=1) == y[:HELD_OUT]).double().mean()
        before, after = (probe.history[index].effective_rank.nanmedian() for index in (0, -1))
        print(f"\n{name}: held-out accuracy {accuracy:.1%}, effective rank {before:.0f} -> {after:.0f}")
        print(probe.history[-1], end="\n\n")
    draw(histories).savefig(arguments.figure, dpi=120)
    page = gbias.report.write_page(histories, arguments.figure.with_suffix(".html"))
    print(f"Saved {arguments.figure}. Open the report in a browser: {page}")


if __name__ == "__main__":
    main()
