"""Norms on finite groups, beside a plain FFT and a dense Fourier matrix."""

import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from measuring import costs, first_call, peak_megabytes, relative_error
from table import Figure, row, slowdown, speedup
from torch import Tensor

import gbias
from gbias import groups, spaces

SAMPLES, P = 64, 2 / 3


def norms(x: Tensor, space: object) -> Tensor:
    return gbias.spectrum(x, space).norm(P)


def dense_method(x: Tensor, group: groups.FiniteGroup) -> Callable[[], Tensor]:
    """A dense Fourier matrix, built beforehand, and one SVD call for each irrep's batch of blocks."""
    matrix = gbias.fourier.unitary_matrix(group).to(torch.complex64)
    dims = [irrep.dim for irrep in group.irreps]

    def dense_norms() -> Tensor:
        blocks = (x.to(matrix.dtype) @ matrix.T).split([dim**2 for dim in dims], dim=1)
        total = torch.zeros(len(x), dtype=torch.float64)
        for block, dim in zip(blocks, dims, strict=True):
            values = torch.linalg.svdvals(block.reshape(-1, dim, dim)) * (group.order / dim) ** 0.5
            total += dim * values.pow(P).sum(dim=1)
        return total ** (1 / P)

    return dense_norms


def signals() -> Iterator[str]:
    plane, square = groups.from_name("C28 x C28"), groups.dihedral(4)
    p4m = groups.semidirect_product(plane, square, [[[0, -1], [1, 0]], [[1, 0], [0, -1]]])
    named = map(groups.from_name, ("C28 x C28 x D4", "C6272", "D3136"))
    for group, most in zip((*named, p4m), (3, 4, 4, 20), strict=True):
        x = torch.randn(SAMPLES, group.order)
        peer = dense_method(x, group)
        ours, fft, dense = costs([partial(norms, x, group), partial(torch.fft.fft, x), peer], rounds=9)
        figures = slowdown(ours, fft, "`fft`", at_most=most), speedup(ours, dense, "dense", at_least=100)
        yield row(f"64 signals on {group.name}", ours, *figures, error=relative_error(norms(x, group), peer()))


def image_row(name: str, x: Tensor, is_large: bool = False) -> str:
    space = spaces.image("p4m")
    ours, fft = costs([partial(norms, x, space), partial(torch.fft.fft2, x)])
    figures = [slowdown(ours, fft, "`fft2`", at_most=15 if is_large else None)]
    if is_large:
        figures.append(Figure("Whole process", peak_megabytes(), " MB", at_most=2000))
    error = relative_error(norms(x, space), norms(x.double(), space))
    return row(f"{name} under p4m", ours, *figures, error=error)


def images() -> Iterator[str]:
    yield image_row("64 images of 28×28", torch.randn(SAMPLES, 28, 28))
    yield image_row("64 colour images of 32×32", torch.randn(SAMPLES, 3, 32, 32))


def large_images() -> Iterator[str]:
    yield image_row("32 colour images of 224×224", torch.randn(32, 3, 224, 224), is_large=True)


def discs() -> Iterator[str]:
    for side, samples in ((28, SAMPLES), (64, SAMPLES), (96, SAMPLES), (224, 4)):
        x, disc = torch.randn(samples, side, side), spaces.disc("O(2)")
        set_up = first_call(partial(disc.bind, x.shape))
        seconds, megabytes = (2, 500) if side == 224 else (None, None)
        figures = [
            Figure("The set-up", set_up.seconds, " s", at_most=seconds),
            Figure("Its memory", set_up.megabytes, " MB", at_most=megabytes),
        ]
        (cost,) = costs([partial(norms, x, disc)], rounds=3)
        yield row(f"{samples} images of {side}×{side} on the disc", cost, *figures)


def tables() -> Iterator[str]:
    for source in (groups.dihedral(500), groups.from_name("Q8 x C125")):
        order = np.random.default_rng(0).permutation(source.order)
        table = np.argsort(order)[source.table().numpy()[np.ix_(order, order)]]
        cost = first_call(lambda table=table: groups.from_table(table).irreps)
        x = torch.randn(4, source.order, dtype=torch.float64)
        error = relative_error(norms(x[:, order], groups.from_table(table)), norms(x, source))
        job = f"The irreps of {source!r} from a shuffled table"
        yield row(job, cost, Figure("Time", cost.seconds, " s", at_most=10), error=error)


def import_time() -> Iterator[str]:
    program = "import time, torch; t = time.time(); from gbias import spectrum; print(time.time() - t)"
    runs = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5)]
    yield row(
        "Importing `gbias.spectrum` after torch",
        None,
        Figure("Time", statistics.median(runs), " s", at_most=0.3),
    )
