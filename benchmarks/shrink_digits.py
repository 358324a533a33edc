"""gbias.shrink on digits, beside even widths, training from a random start, and Torch-Pruning.

Usage: python benchmarks/shrink_digits.py [--seeds 3] [--models escnn plain]
"""

import argparse
import copy
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import escnn
import torch
from torch import Tensor, nn

import gbias

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from digits import all_digits

escnn.group._numerical.randomized_svd = None  # With scikit-learn installed, it fails.


class SteerableResNet(nn.Module):
    """Under C4.

    The widths are those of the stem, the residual stream, the block's inside and the last layer.
    """

    def __init__(self, widths: tuple[int, ...] = (8, 12, 12, 16)) -> None:
        super().__init__()
        plane = escnn.gspaces.rot2dOnR2(4)
        self.image = plane.type(plane.trivial_repr)
        stem, stream, inside, last = (plane.type(*count * [plane.regular_repr]) for count in widths)

        def block(source: escnn.nn.FieldType, target: escnn.nn.FieldType, padding: int) -> list[nn.Module]:
            layer = escnn.nn.R2Conv(source, target, 3, padding=padding, bias=False)
            return [layer, escnn.nn.InnerBatchNorm(target), escnn.nn.ReLU(target)]

        pool = escnn.nn.PointwiseAvgPool2D(stream, 2)
        self.stem = escnn.nn.SequentialModule(*block(self.image, stem, 1), *block(stem, stream, 0), pool)
        self.residual = escnn.nn.SequentialModule(*block(stream, inside, 1), *block(inside, stream, 1)[:2])
        self.last = escnn.nn.SequentialModule(*block(stream, last, 0), escnn.nn.GroupPooling(last))
        self.head = nn.Linear(widths[-1], 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(self.image(x))
        return self.head(self.last(x + self.residual(x)).tensor.mean(dim=(2, 3)))


class PlainResNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 32, 48)) -> None:
        super().__init__()
        stem, stream, inside, last = widths

        def block(source: int, target: int, padding: int) -> list[nn.Module]:
            return [
                nn.Conv2d(source, target, 3, padding=padding, bias=False),
                nn.BatchNorm2d(target),
                nn.ReLU(),
            ]

        self.stem = nn.Sequential(*block(1, stem, 1), *block(stem, stream, 0), nn.AvgPool2d(2))
        self.residual = nn.Sequential(*block(stream, inside, 1), *block(inside, stream, 1)[:2])
        self.last = nn.Sequential(*block(stream, last, 0))
        self.head = nn.Linear(last, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        return self.head(self.last(x + self.residual(x)).mean(dim=(2, 3)))


def digits() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """4,000 to train on and 1,000 to test on, at 14 x 14 pixels."""
    images, labels = all_digits()
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    x, y = nn.functional.avg_pool2d(images[order, None], 2), labels[order]
    return x[:4000], y[:4000], x[4000:], y[4000:]


def train(
    model: nn.Module, x: Tensor, y: Tensor, progress: Callable[[int], float], rate: float = 0.01
) -> nn.Module:
    """With Adam, until `progress` of the step reaches 1."""
    optimizer, step = torch.optim.Adam(model.train().parameters()), 0
    while (done := progress(step)) < 1:
        optimizer.param_groups[0]["lr"] = rate * min(0.1 + 10 * done, 1 - done)
        batch = torch.randint(len(x), (32,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
        step += 1
    return model.eval()


def accuracy(model: nn.Module, x: Tensor, y: Tensor) -> float:
    with torch.no_grad():
        return 100 * (model(x).argmax(dim=1) == y).double().mean().item()


def widths_of(small: gbias.Shrunk) -> tuple[int, ...]:
    return tuple(sum(small.widths[name].values()) for name in ("stem.0", "stem.3", "residual.0", "last.0"))


def pruned(model: nn.Module, x: Tensor, keep: float) -> nn.Module:
    import torch_pruning

    model, importance = copy.deepcopy(model), torch_pruning.importance.GroupMagnitudeImportance()
    torch_pruning.pruner.BasePruner(
        model, x[:2], importance, pruning_ratio=1 - keep, ignored_layers=[model.head]
    ).step()
    return model


def trial(
    build: type[nn.Module], seed: int, keep: float, figure: Path | None
) -> dict[str, tuple[float, float]]:
    """Each model's accuracy, and its share of the parameters, in %."""
    x, y, *test = digits()
    torch.manual_seed(seed)
    models = {"the large model": (large := train(build(), x, y, lambda step: step / 1000))}
    start = time.process_time()
    small = gbias.shrink(large, x, keep=keep, seed=seed, progress=False)
    spent, start = time.process_time() - start, time.process_time()
    models["shrink"] = small.model
    models["its widths from a random start, same time, with labels"] = train(
        build(widths_of(small)), x, y, lambda _: (time.process_time() - start) / spent
    )
    for name, options in {
        "shrink, even widths": {"even": True},
        "shrink, steps=0": {"steps": 0},
        "shrink, steps=0, even widths": {"steps": 0, "even": True},
    }.items():
        models[name] = gbias.shrink(large, x, keep=keep, seed=seed, progress=False, **options).model
    if build is PlainResNet:
        models["Torch-Pruning"] = pruned(large, x, keep)
        for name in ("Torch-Pruning", "shrink, steps=0", "shrink, steps=0, even widths"):
            tuned = train(copy.deepcopy(models[name]), x, y, lambda step: step / 300, 0.003)
            models[f"{name}, then 300 steps with labels"] = tuned

    if figure and not seed and build is SteerableResNet:
        gbias.report.plot_shrunk(small).figure.savefig(figure, dpi=110)

    def size(model: nn.Module) -> int:
        return sum(parameter.numel() for parameter in model.parameters())

    print(
        f"Seed {seed}: shrink took {spent:.0f} s, for {widths_of(small)} at {small.speedup:.1f} times the speed"
    )
    return {name: (accuracy(each, *test), 100 * size(each) / size(large)) for name, each in models.items()}


def main() -> None:
    builds = {"escnn": SteerableResNet, "plain": PlainResNet}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--figure", type=Path, help="where to save the plot of the first seed")
    parser.add_argument("--keep", type=float, default=0.5)
    parser.add_argument("--models", nargs="+", choices=builds, default=list(builds))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.models:
        rows = defaultdict(list)
        for seed in range(arguments.seeds):
            for row, figures in trial(builds[name], seed, arguments.keep, arguments.figure).items():
                rows[row].append(figures)
        print(f"\n| {name}, keep={arguments.keep} | Accuracy, % | Parameters, % |\n|---|---|---|")
        for row, found in rows.items():
            accuracies, sizes = zip(*found, strict=True)
            print(
                f"| {row} | {', '.join(f'{a:.1f}' for a in accuracies)} | "
                f"{', '.join(f'{s:.0f}' for s in sizes)} |"
            )


if __name__ == "__main__":
    main()
