"""Trains a linear G-CNN on MNIST 1 against 5 under p4m, and compresses it to its low-rank Fourier factors.

Usage: python examples/compress.py [--quick] [--seed 0] [--shuffled] [--out figures]
"""

from matplotlib.figure import Figure
from paper_figures import P4M, digits_on_p4m
from plotting import figure_path, labels_for, seeded_parser

import gbias
from gbias import linear, report

TRAINING = 100


def main() -> None:
    arguments = seeded_parser(__doc__).parse_args()
    path, steps = figure_path(arguments.out, "compress"), 300 if arguments.quick else 3000
    x, y = digits_on_p4m(P4M, 1000, seed=arguments.seed)
    y = labels_for(y, arguments)
    model = linear.GCNN(P4M, depth=3, seed=arguments.seed)
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    before, after = figure.subplots(1, 2, sharey=True)
    for axes, name, count in ((before, "Untrained", 0), (after, "Trained", steps)):
        linear.train(model, x[:TRAINING], y[:TRAINING], count, every=steps)
        print(f"{name}. {linear.compress(model, x[TRAINING:], y[TRAINING:])}")
        report.plot_singular_values(gbias.spectrum(model.linearization()[None], P4M), ax=axes).set_title(name)
    figure.savefig(path, dpi=110)
    print(f"The accuracy is on {len(y) - TRAINING} held-out digits. Saved {path}")


if __name__ == "__main__":
    main()
