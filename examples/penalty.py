"""Trains an MLP on 1,000 MNIST digits with and without the Schatten penalty on its local linearizations.

Usage: python examples/penalty.py [--quick] [--out figures]
"""

import torch
from digits import all_digits
from matplotlib.figure import Figure
from plotting import describe_spread, example_parser, figure_path
from torch import Tensor, nn
from tqdm import trange

import gbias
from gbias import report

TRAINING, BATCH, SPACE = 1000, 32, "p4m"
STRENGTHS = {"No penalty": 0.0, "With the penalty": 0.03}


def trained(x: Tensor, y: Tensor, strength: float, steps: int, seed: int) -> tuple[nn.Module, gbias.Probe]:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    with gbias.attach(model, SPACE, every=25, inputs=x[-64:]) as probe:
        for _ in trange(steps, leave=False):
            batch = torch.randint(TRAINING, (BATCH,))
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


def main() -> None:
    arguments = example_parser(__doc__).parse_args()
    path, (steps, seeds) = figure_path(arguments.out, "penalty"), (100, 1) if arguments.quick else (1000, 3)
    order = torch.randperm(5000, generator=torch.Generator().manual_seed(0))
    x, y = (part[order] for part in all_digits())
    tests = {"held out": x[TRAINING:], "shifted by a pixel": x[TRAINING:].roll((1, 1), (1, 2))}
    print(
        f"| MLP | Effective rank | {' | '.join(f'Accuracy, {name}' for name in tests)} |\n" + "|---" * 4 + "|"
    )
    probes = {}
    for name, strength in STRENGTHS.items():
        figures = []
        for seed in range(seeds):
            model, probes[name] = trained(x, y, strength, steps, seed)
            accuracies = [
                100 * (model(test).argmax(1) == y[TRAINING:]).double().mean() for test in tests.values()
            ]
            figures.append(torch.stack([probes[name].history[-1].effective_rank.median(), *accuracies]))
        print(f"| {name} | {' | '.join(map(describe_spread, torch.stack(figures).T))} |", flush=True)
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    curves, *planes = figure.subplots(1, 3)
    report.plot_training(probes, ax=curves)
    for axes, (name, probe) in zip(planes, probes.items(), strict=True):
        report.plot_frequencies(probe, ax=axes).set_title(name)
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
