"""Does the bias to low rank hold on SO(3), as Corollary 5.5 says? Trains linear G-CNNs on noise and on digits.

Usage: python examples/so3_corollary.py {noise,digits} [--quick] [--seed 0] [--out figures]
"""

from argparse import Namespace

import torch
from digits import on_sphere, two_digits
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from plotting import COLOURS, Figures, figure_path, run_chosen
from torch import Tensor

import gbias
from gbias import fourier, groups, linear, spaces

GROUP, SAMPLES = groups.so3(6), 24
NETWORKS = [(linear.GCNN, 2), (linear.GCNN, 3), (linear.GCNN, 4), (linear.FullyConnected, 3)]


def noise_in_band(seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    blocks = [
        torch.randn(SAMPLES, irrep.dim, irrep.dim, generator=generator, dtype=torch.float64) / irrep.dim**0.5
        for irrep in GROUP.irreps
    ]
    return fourier.inverse(fourier.from_blocks(blocks, GROUP))


def draw_history(axes: Axes, history: list[gbias.Record]) -> None:
    steps = [record.step for record in history]
    for degree, irrep in enumerate(GROUP.irreps):
        values = torch.cat([r.spectrum.singular_values[irrep.label] / r.spectrum.norm(2) for r in history])
        colour = colormaps["viridis"](0.92 * degree / (len(GROUP.irreps) - 1))
        axes.semilogy(steps, values.clamp_min(1e-12), color=colour, lw=1)[0].set_label(f"degree {degree}")
    axes.set_xscale("symlog", linthresh=10, linscale=0.4)
    axes.set(xlabel="step", xlim=(0, steps[-1]), ylim=(1e-6, 1))


def noise(arguments: Namespace) -> Figures:
    """Draws the singular values by degree over training, at three depths and for a fully connected control."""
    path, steps = figure_path(arguments.out, "so3-corollary"), 200 if arguments.quick else 3000
    x, y = noise_in_band(arguments.seed), torch.arange(SAMPLES) % 2
    figure, figures = Figure(figsize=(12, 4), layout="constrained"), {}
    for axes, (network, depth) in zip(figure.subplots(1, 4, sharey=True), NETWORKS, strict=True):
        model = network(GROUP, depth, seed=arguments.seed, dtype=torch.float64)
        with gbias.attach(model, every=10, inputs=x[:1]) as probe:
            linear.train(model, x, y, steps, every=steps)
            spectrum = probe.record().spectrum
        certificate = linear.certify(model, x, y)
        name = f"{'G-CNN' if network is linear.GCNN else 'Fully connected'}, depth {depth}"
        effective_rank = spectrum.effective_rank(2 / depth).item()
        figures[name] = {"effective rank": effective_rank, "residual": certificate.fourier_residual}
        rank = f"effective rank {effective_rank:.0f} of {spectrum.full_rank}"
        print(f"\n{name}: {rank}\n{certificate}")
        draw_history(axes, probe.history)
        axes.set_title(f"{name}\n{rank}\nFourier residual {certificate.fourier_residual:.2g}", fontsize=10)
    figure.axes[0].set_ylabel("singular value / norm(2)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(f"{GROUP.name}, {SAMPLES} Gaussian signals")
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")
    return figures


DEGREE, DEPTH, TRAINING = 12, 3, 400
# Finer than the band needs, so that the strokes' detail does not fold into it.
SPHERE = spaces.sphere(DEGREE, grid_shape=(65, 96), quadrature="clenshaw-curtis")


def function_on_sphere(beta: Tensor) -> Tensor:
    """The part of β that meets a lifted signal: the middle column of each block."""
    blocks = enumerate(fourier.transform(beta, SPHERE.group))
    return SPHERE.inverse(torch.cat([block[:, n].real * (2 * n + 1) ** 0.5 for n, block in blocks]))


def draw_globe(axes: Axes, signal: Tensor, title: str) -> None:
    """The northern half, seen from above the pole."""
    points = SPHERE.points()[: len(signal) // 2 + 1]
    values = signal[: len(points)]
    across, down, values = (torch.cat([a, a[:, :1]], dim=1) for a in (points[..., 0], points[..., 1], values))
    limit = values.abs().max()
    axes.pcolormesh(across, -down, values, shading="gouraud", cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.plot(across[-1], down[-1], color="grey", lw=1)
    axes.set(title=title, aspect="equal")
    axes.axis("off")


def draw_spectra(axes: Axes, spectra: dict[str, gbias.Spectrum]) -> None:
    for (name, spectrum), colour, marker in zip(spectra.items(), ("grey", COLOURS[0]), "_o", strict=True):
        values = [part[0] / spectrum.norm(2) for part in spectrum.singular_values.values()]
        degrees = torch.cat([torch.full(part.shape, degree) for degree, part in enumerate(values)])
        axes.semilogy(degrees, torch.cat(values), marker, color=colour, label=name)
    axes.set(xlabel="degree", ylabel="singular value / norm(2)", ylim=(1e-6, 5), title="Spectrum of β")
    axes.legend(loc="upper center", ncols=2, frameon=False)


def digits(arguments: Namespace) -> Figures:
    """Trains a G-CNN on MNIST 0 against 5, projected on the sphere, and draws what it learns."""
    path, steps = figure_path(arguments.out, "sphere-mnist"), 300 if arguments.quick else 3000
    images, y = two_digits(0, 5, 1000, arguments.seed)
    signals = on_sphere(images, SPHERE.points())
    beyond = gbias.spectrum(signals, SPHERE).beyond_band.median()
    x, held_out = SPHERE.lift(signals[:TRAINING]), SPHERE.lift(signals[TRAINING:])
    model = linear.GCNN(SPHERE.group, DEPTH, seed=arguments.seed)
    before = gbias.spectrum(model.linearization().detach()[None], model.group)
    linear.train(model, x, y[:TRAINING], steps, every=steps)
    beta = model.linearization().detach()
    after = gbias.spectrum(beta[None], model.group)
    accuracy = ((model(held_out) > 0) == y[TRAINING:]).double().mean()
    print(f"Test accuracy {accuracy:.1%} of {len(y) - TRAINING} digits. Energy beyond the band: {beyond:.0%}.")
    print(after, linear.certify(model, x, y[:TRAINING]), sep="\n\n")
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    zero, five, learnt, spectra = figure.subplots(1, 4, width_ratios=(1, 1, 1, 1.5))
    in_band = SPHERE.inverse(SPHERE.transform(signals[:2]))
    draw_globe(zero, in_band[0], f"A 0, up to degree {DEGREE}")
    draw_globe(five, in_band[1], f"A 5, up to degree {DEGREE}")
    draw_globe(learnt, function_on_sphere(beta), "β: red speaks for 5, blue for 0")
    draw_spectra(spectra, {"before training": before, "after training": after})
    figure.suptitle(
        f"A G-CNN of depth {DEPTH} on SO(3), trained on {TRAINING} digits: test accuracy {accuracy:.1%}"
    )
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")
    return {"accuracy": accuracy.item(), "effective rank at p = 1": after.effective_rank(1).item()}


def main() -> Figures:
    return run_chosen(__doc__, {noise: ["quick", "out", "seed"], digits: ["quick", "out", "seed"]})


if __name__ == "__main__":
    main()
