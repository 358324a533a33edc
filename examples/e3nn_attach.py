"""Which degrees does an e3nn model come to use? Attaches to a toy model or a spherical CNN while it trains.

Usage: python examples/e3nn_attach.py vector
       python examples/e3nn_attach.py sphere [--quick] [--seed 0] [--shuffled] [--out figures]
"""

from argparse import Namespace

import torch
from digits import on_sphere, two_digits
from e3nn import io, o3
from e3nn.nn import S2Activation
from matplotlib.figure import Figure
from plotting import COLOURS, Figures, draw_spread, figure_path, labels_for, run_chosen
from torch import Tensor, nn
from tqdm import trange

import gbias

FEATURES = o3.Irreps("8x0e + 8x1o + 8x2e")


class Quadratic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = o3.Linear(FEATURES, FEATURES)
        self.contract = o3.FullyConnectedTensorProduct(FEATURES, FEATURES, "0e")

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.mix(x)
        return self.contract(hidden, hidden).squeeze(-1)


def vector(_: Namespace) -> Figures:
    """Trains a model whose target depends on one of its eight input vectors and on nothing else."""
    torch.manual_seed(0)
    model = Quadratic()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    with gbias.attach(model, every=100) as probe:
        for _ in range(601):
            x = FEATURES.randn(64, -1)
            target = x[:, 8:11].square().sum(dim=1)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), target).backward()
            optimizer.step()
    for record in probe.history:
        print(f"step {record.step:3}: effective rank {record.summary().median:.1f}")
    print(f"\n{probe.history[-1]}")
    return {"effective rank": [record.summary().median for record in probe.history]}


DEGREE, GRID, CHANNELS, BATCH, HELD_OUT, WATCHED = 9, (40, 41), 8, 32, 200, 64


class SphericalCNN(nn.Module):
    """A zonal filter scales each degree, so a convolution is an o3.Linear between channels."""

    def __init__(self) -> None:
        super().__init__()
        irreps = io.SphericalTensor(DEGREE, 1, -1)
        self.layers = nn.Sequential(
            o3.FromS2Grid(GRID, DEGREE),
            o3.Linear(irreps, irreps, f_in=1, f_out=CHANNELS),
            S2Activation(irreps, torch.relu, 2 * DEGREE + 2),
            o3.Linear(irreps, irreps, f_in=CHANNELS, f_out=CHANNELS),
            S2Activation(irreps, torch.relu, 2 * DEGREE + 2, lmax_out=0),
            nn.Flatten(),
            nn.Linear(CHANNELS, 2),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def turned_digits() -> tuple[Tensor, Tensor]:
    images, y = two_digits(0, 1, 1000)
    sphere = gbias.spaces.sphere(DEGREE, grid_shape=GRID)
    points = sphere.points() @ sphere.group.sample(len(images), seed=0)[:, None]
    return 4 * on_sphere(images, points)[:, None], y


def draw(history: list[gbias.Record]) -> Figure:
    figure = Figure(figsize=(9.5, 3.6), layout="constrained")
    ranks, energies = figure.subplots(1, 2)
    first, last = history[0], history[-1]
    steps = torch.tensor([record.step for record in history])
    draw_spread(ranks, steps, torch.stack([r.effective_rank for r in history]), 0, "median and range of digits")
    ranks.axhline(first.spectrum.chance.effective_rank(first.p).median(), color="grey", ls=":", label="chance")
    full_rank = first.spectrum.full_rank
    ranks.set(xlabel="training step", ylabel=f"effective rank, of {full_rank}", ylim=(0, full_rank * 1.03))
    energies.plot(first.spectrum.chance.energy().mean(0), color="grey", ls=":", label="chance")
    energies.plot(first.spectrum.energy().nanmean(0), "s--", color=COLOURS[1], label="before training")
    energies.plot(last.spectrum.energy().nanmean(0), "o-", color=COLOURS[0], label="after training")
    energies.set(xlabel="degree", ylabel="mean share of the energy", xticks=range(DEGREE + 1))
    for axes in (ranks, energies):
        axes.legend(frameon=False)
    figure.suptitle(f"Local linearizations of an e3nn spherical CNN of depth {last.depth}, on {WATCHED} digits")
    return figure


def sphere(arguments: Namespace) -> Figures:
    """Trains a non-linear spherical CNN on MNIST 0 against 1, rotated at random on the sphere."""
    path, steps = figure_path(arguments.out, "spherical-cnn"), 60 if arguments.quick else 600
    torch.manual_seed(arguments.seed)
    (x, y), model = turned_digits(), SphericalCNN()
    y = labels_for(y, arguments)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    # The sphere, its grid and the depth are read from the model.
    with gbias.attach(model, every=20, inputs=x[:WATCHED]) as probe:
        for _ in trange(steps, disable=None):
            batch = torch.randint(HELD_OUT, len(x), (BATCH,))
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        probe.record()
    accuracy = (model(x[:HELD_OUT]).argmax(dim=1) == y[:HELD_OUT]).double().mean()
    before, after = (probe.history[index].effective_rank.nanmedian() for index in (0, -1))
    print(f"Test accuracy {accuracy:.1%}, effective rank {before:.0f} -> {after:.0f}\n\n{probe.history[-1]}")
    draw(probe.history).savefig(path, dpi=110)
    print(f"Saved {path}")
    spectrum = probe.history[-1].spectrum
    return {
        "accuracy": accuracy.item(),
        "effective rank": [before.item(), after.item()],
        "energy": spectrum.energy().nanmean(0).tolist(),
        "energy by chance": spectrum.chance.energy().mean(0).tolist(),
    }


def main() -> Figures:
    return run_chosen(__doc__, {vector: [], sphere: ["quick", "out", "seed", "shuffled"]})


if __name__ == "__main__":
    main()
