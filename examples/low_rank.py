"""What is a low rank good for? Compresses a linear G-CNN, and penalises the rank of an MLP.

Usage: python examples/low_rank.py compress [--quick] [--seed 0] [--shuffled] [--out figures]
       python examples/low_rank.py penalty [--quick] [--out figures]
"""

from argparse import Namespace

import torch
from digits import all_digits
from matplotlib.figure import Figure
from paper_figures import P4M, digits_on_p4m
from plotting import Figures, describe_spread, figure_path, labels_for, run_chosen
from torch import Tensor, nn
from tqdm import trange

import gbias
from gbias import linear, report

GCNN_DIGITS, MLP_DIGITS = 100, 1000  # How many each trains on.
BATCH, SPACE = 32, "p4m"
STRENGTHS = {"No penalty": 0.0, "With the penalty": 0.03}


def compress(arguments: Namespace) -> Figures:
    """Trains a linear G-CNN on MNIST 1 against 5 under p4m, and compresses it to its Fourier factors."""
    path, steps = figure_path(arguments.out, "compress"), 300 if arguments.quick else 3000
    x, y = digits_on_p4m(P4M, 1000, seed=arguments.seed)
    y = labels_for(y, arguments)
    model = linear.GCNN(P4M, depth=3, seed=arguments.seed)
    figure, figures = Figure(figsize=(10, 3.8), layout="constrained"), {}
    before, after = figure.subplots(1, 2, sharey=True)
    for axes, name, count in ((before, "Untrained", 0), (after, "Trained", steps)):
        linear.train(model, x[:GCNN_DIGITS], y[:GCNN_DIGITS], count, every=steps)
        small = linear.compress(model, x[GCNN_DIGITS:], y[GCNN_DIGITS:])
        figures[name] = {
            "share kept": small.size / small.original_size,
            "accuracy before": small.original_accuracy,
            "accuracy after": small.accuracy,
        }
        print(f"{name}. {small}")
        report.plot_singular_values(gbias.spectrum(model.linearization()[None], P4M), ax=axes).set_title(name)
    figure.savefig(path, dpi=110)
    print(f"The accuracy is on {len(y) - GCNN_DIGITS} held-out digits. Saved {path}")
    return figures


def trained(x: Tensor, y: Tensor, strength: float, steps: int, seed: int) -> tuple[nn.Module, gbias.Probe]:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    with gbias.attach(model, SPACE, every=25, inputs=x[-64:]) as probe:
        for _ in trange(steps, leave=False, disable=None):
            batch = torch.randint(MLP_DIGITS, (BATCH,))
            loss = nn.functional.cross_entropy(model(x[batch]), y[batch])
            if strength:
                loss += (
                    strength * gbias.linearization_penalty(model, x[batch], SPACE, p=1, relative=True).mean()
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        probe.record()
    return model, probe


def penalty(arguments: Namespace) -> Figures:
    """Trains an MLP on MNIST with and without the Schatten penalty on its local linearizations."""
    path, (steps, seeds) = figure_path(arguments.out, "penalty"), (100, 1) if arguments.quick else (1000, 3)
    order = torch.randperm(5000, generator=torch.Generator().manual_seed(0))
    x, y = (part[order] for part in all_digits())
    tests = {"held out": x[MLP_DIGITS:], "shifted by a pixel": x[MLP_DIGITS:].roll((1, 1), (1, 2))}
    print(
        f"| MLP | Effective rank | {' | '.join(f'Accuracy, {name}' for name in tests)} |\n" + "|---" * 4 + "|"
    )
    probes, figures = {}, {}
    for name, strength in STRENGTHS.items():
        rows = []
        for seed in range(seeds):
            model, probes[name] = trained(x, y, strength, steps, seed)
            accuracies = [
                100 * (model(test).argmax(1) == y[MLP_DIGITS:]).double().mean() for test in tests.values()
            ]
            rows.append(torch.stack([probes[name].history[-1].effective_rank.median(), *accuracies]))
        columns = torch.stack(rows).T
        figures[name] = dict(zip(["effective rank", *tests], columns.tolist(), strict=True))
        print(f"| {name} | {' | '.join(map(describe_spread, columns))} |", flush=True)
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    curves, *planes = figure.subplots(1, 3)
    report.plot_training(probes, ax=curves)
    for axes, (name, probe) in zip(planes, probes.items(), strict=True):
        report.plot_frequencies(probe, ax=axes).set_title(name)
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")
    return figures


def main() -> Figures:
    return run_chosen(__doc__, {compress: ["quick", "out", "seed", "shuffled"], penalty: ["quick", "out"]})


if __name__ == "__main__":
    main()
