"""Corollary 5.5 on SO(3): singular values by degree over training, at three depths, with their certificates.

Usage: python examples/so3_corollary.py [--quick] [--seed 0] [--out figures]
"""

import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from plotting import figure_path, seeded_parser

import gbias
from gbias import fourier, groups, linear

GROUP, SAMPLES = groups.so3(6), 24
NETWORKS = [(linear.GCNN, 2), (linear.GCNN, 3), (linear.GCNN, 4), (linear.FullyConnected, 3)]


def noise_in_band(seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    blocks = [
        torch.randn(SAMPLES, irrep.dim, irrep.dim, generator=generator, dtype=torch.float64) / irrep.dim**0.5
        for irrep in GROUP.irreps
    ]
    return fourier.inverse(fourier.from_blocks(blocks, GROUP))


def draw(axes: Axes, history: list[gbias.Record]) -> None:
    steps = [record.step for record in history]
    for degree, irrep in enumerate(GROUP.irreps):
        values = torch.cat([r.spectrum.singular_values[irrep.label] / r.spectrum.norm(2) for r in history])
        colour = colormaps["viridis"](0.92 * degree / (len(GROUP.irreps) - 1))
        axes.semilogy(steps, values.clamp_min(1e-12), color=colour, lw=1)[0].set_label(f"degree {degree}")
    axes.set_xscale("symlog", linthresh=10, linscale=0.4)
    axes.set(xlabel="step", xlim=(0, steps[-1]), ylim=(1e-6, 1))


def main() -> None:
    arguments = seeded_parser(__doc__, can_shuffle=False).parse_args()
    path, steps = figure_path(arguments.out, "so3-corollary"), 200 if arguments.quick else 3000
    x, y = noise_in_band(arguments.seed), torch.arange(SAMPLES) % 2
    figure = Figure(figsize=(12, 4), layout="constrained")
    for axes, (network, depth) in zip(figure.subplots(1, 4, sharey=True), NETWORKS, strict=True):
        model = network(GROUP, depth, seed=arguments.seed, dtype=torch.float64)
        with gbias.attach(model, every=10, inputs=x[:1]) as probe:
            linear.train(model, x, y, steps, every=steps)
            spectrum = probe.record().spectrum
        certificate = linear.certify(model, x, y)
        name = f"{'G-CNN' if network is linear.GCNN else 'Fully connected'}, depth {depth}"
        rank = f"effective rank {spectrum.effective_rank(2 / depth).item():.0f} of {spectrum.full_rank}"
        print(f"\n{name}: {rank}\n{certificate}")
        draw(axes, probe.history)
        axes.set_title(f"{name}\n{rank}\nFourier residual {certificate.fourier_residual:.2g}", fontsize=10)
    figure.axes[0].set_ylabel("singular value / norm(2)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(f"{GROUP.name}, {SAMPLES} Gaussian signals")
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
