"""Redraws Figures 1, 3, 4, 5a and 5b of "Implicit Bias of Linear Equivariant Networks", and Figure 4 on p4m.

Usage: python examples/paper_figures.py [--quick] [--out figures] [--only 1 5b]
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from digits import two_digits
from matplotlib.figure import Figure
from plotting import Figures, describe_spread, draw_spread, example_parser, figure_path
from torch import Tensor

import gbias
from gbias import groups, linear

DEPTH, SEEDS = 3, 5
NETWORKS = {"G-CNN": linear.GCNN, "CNN": linear.CNN, "Fully connected": linear.FullyConnected}
# The paper's is as wide as the group, which at order 6,272 makes 79 million weights a seed.
WIDTH_AT_6272 = 32

SQUARE, Q8 = groups.dihedral(4), groups.quaternion()
PLANE_5, PLANE_28 = (groups.direct_product(groups.cyclic(n), groups.cyclic(n)) for n in (5, 28))
ORDER_200 = groups.semidirect_product(PLANE_5, Q8, [[[2, 0], [0, 3]], [[0, 1], [4, 0]]])
PRODUCT = groups.direct_product(groups.cyclic(28), groups.cyclic(28), SQUARE)
P4M = groups.semidirect_product(PLANE_28, SQUARE, [[[0, -1], [1, 0]], [[1, 0], [0, -1]]])


def gaussian_points(group: groups.FiniteGroup, samples: int, seed: int) -> tuple[Tensor, Tensor]:
    x = torch.randn(samples, group.order, generator=torch.Generator().manual_seed(seed))
    return x, torch.arange(samples) % 2


def stacked_digits(first: int, group: groups.FiniteGroup, samples: int, seed: int) -> tuple[Tensor, Tensor]:
    """The authors' lift to the direct product: an image's eight turned and flipped copies."""
    images, y = two_digits(first, 5, samples, seed)
    copies = [side.rot90(turns, (1, 2)) for side in (images, images.flip(2)) for turns in range(4)]
    return torch.stack(copies, dim=-1).view(samples, group.order), y


def centred_digits(group: groups.FiniteGroup, samples: int, seed: int) -> tuple[Tensor, Tensor]:
    """On pixels that are never negative, every ReLU of some seeds dies."""
    x, y = stacked_digits(0, group, samples, seed)
    return x - x.mean(), y


def digits_on_p4m(group: groups.FiniteGroup, samples: int, seed: int) -> tuple[Tensor, Tensor]:
    """x(g) is the pixel that g takes the origin to, so that moving the image translates x."""
    images, y = two_digits(1, 5, samples, seed)
    return images.flatten(1).repeat(1, group.order // 784), y


@dataclass(frozen=True)
class Setting:
    title: str
    group: groups.FiniteGroup
    data: Callable[[groups.FiniteGroup, int, int], tuple[Tensor, Tensor]]
    samples: int
    steps: int
    options: dict[str, Any] = field(default_factory=dict)


POOLED = {"relu": True, "pooling": True}
SETTINGS = {
    "1": Setting("D8, 2 Gaussian points", SQUARE, gaussian_points, 2, 3000),
    "3": Setting("(C5×C5)⋊Q8, 10 Gaussian points", ORDER_200, gaussian_points, 10, 3000),
    "4": Setting("(C28×C28)×D8, 32 MNIST digits, 1 against 5", PRODUCT, partial(stacked_digits, 1), 32, 2000),
    "4-p4m": Setting("p4m = (C28×C28)⋊D8, 32 MNIST digits, 1 against 5", P4M, digits_on_p4m, 32, 2000),
    "5a": Setting(
        "ReLU and pooling, (C28×C28)×D8, 12 centred MNIST digits, 0 against 5",
        PRODUCT,
        centred_digits,
        12,
        250,
        POOLED,
    ),
    "5b": Setting(
        "ReLU, D60, 10 Gaussian points", groups.dihedral(30), gaussian_points, 10, 3000, {"relu": True}
    ),
}


def run(setting: Setting, quick: bool) -> dict[str, linear.History]:
    """Five seeds on each data set. A small group gets five data sets, since there the data matters most."""
    is_large = setting.group.order > 1000
    samples, steps = (2 if is_large else setting.samples, 60) if quick else (setting.samples, setting.steps)
    tasks = [setting.data(setting.group, samples, seed) for seed in range(1 if quick or is_large else SEEDS)]
    histories = {}
    for name, network in NETWORKS.items():
        narrow = {"width": WIDTH_AT_6272} if is_large and network is linear.FullyConnected else {}
        build = partial(network, setting.group, DEPTH, **setting.options, **narrow)
        seeds, every = (range(2), 20) if quick else (range(SEEDS), 10)
        histories[name] = joined(
            [linear.train([build(seed=s) for s in seeds], *task, steps, every=every) for task in tasks]
        )
    return histories


def joined(runs: list[linear.History]) -> linear.History:
    curves = {
        name: torch.cat([vars(run)[name] for run in runs], dim=1) for name in vars(runs[0]) if name != "step"
    }
    return replace(runs[0], **curves)


def draw(name: str, setting: Setting, histories: dict[str, linear.History]) -> Figure:
    figure = Figure(figsize=(9.5, 3.6), layout="constrained")
    noise = gbias.spectrum(torch.ones(1, setting.group.order), setting.group).chance
    lengths, p = noise.real_norm(2), 2 / DEPTH
    panels = [
        ("fourier_norm", "Fourier space: 2/3-Schatten norm", noise.norm(p)),
        ("real_norm", "Real space: 2/3-norm", noise.real_norm(p)),
    ]
    for axes, (curve, title, chance) in zip(figure.subplots(1, 2), panels, strict=True):
        for index, (network, history) in enumerate(histories.items()):
            draw_spread(axes, history.step, getattr(history, curve), index, network)
        axes.axhline((chance / lengths).median(), color="grey", ls=":", label="Gaussian noise")
        axes.set_xscale("symlog", linthresh=10, linscale=0.4)
        axes.set(title=title, xlabel="step", ylabel="norm of β / ‖β‖", xlim=(0, history.step[-1]))
    fourier, real = figure.axes
    fourier.set_yscale("log" if setting.group.order > 1000 else "linear")
    real.set_ylim(bottom=0)
    figure.legend(*fourier.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"Figure {name}: {setting.title}. Median and range of {history.margin.shape[1]} runs.")
    return figure


def main() -> Figures:
    parser = example_parser(__doc__)
    parser.add_argument("--only", nargs="+", type=str.lower, choices=SETTINGS, default=list(SETTINGS))
    arguments, start = parser.parse_args(), time.perf_counter()
    print("| Figure | Network | Fourier norm | Real-space norm | Runs that fit |\n" + "|---" * 5 + "|")
    figures = {name: {} for name in arguments.only}
    for name in arguments.only:
        path = figure_path(arguments.out, f"figure-{name}")
        histories = run(SETTINGS[name], arguments.quick)
        for network, history in histories.items():
            last = {"Fourier": history.fourier_norm[-1], "Real": history.real_norm[-1]}
            figures[name][network] = {space: values.tolist() for space, values in last.items()}
            norms = " | ".join(map(describe_spread, last.values()))
            print(
                f"| {name} | {network} | {norms} | {(history.margin[-1] > 0).double().mean():.0%} |", flush=True
            )
        draw(name, SETTINGS[name], histories).savefig(path, dpi=110)
    print(f"Saved the figures in {arguments.out}, after {time.perf_counter() - start:.0f} s.")
    return figures


if __name__ == "__main__":
    main()
