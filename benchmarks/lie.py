"""The Lie groups' transforms beside their peers, on one core, in float64, for docs/lie-groups.md.

Install gbias and requirements/peers.txt in an environment of their own. A peer that is missing is skipped.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")
if hasattr(os, "sched_setaffinity"):  # JAX has no other limit on its threads.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import collections.abc
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from timing import median_seconds

from gbias import fourier, groups, spaces

Jobs = dict[str, Callable[[], object]]

SET_UP = """
import resource, sys, time, torch, gbias
def megabytes():
    if sys.platform == "linux":  # There ru_maxrss starts at the parent's peak.
        return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
x = torch.randn(128, 128, 128, dtype=torch.float64)
before, start = megabytes(), time.perf_counter()
gbias.fourier.transform(x, gbias.groups.so3(63))
print(f"{time.perf_counter() - start:.2f} s and {megabytes() - before:.0f} MB")
"""


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64)


def gbias_so3(degree: int) -> Jobs:
    usual, small = groups.so3(degree), groups.so3(degree, quadrature="gauss-legendre")
    x, y = noise(*usual.grid_shape), noise(*small.grid_shape)
    return {
        "gbias": partial(fourier.transform, x, usual),
        "gbias, Gauss-Legendre": partial(fourier.transform, y, small),
        "gbias, inverse": partial(fourier.inverse, fourier.transform(x, usual)),
        "`torch.fft.rfftn` of the grid": partial(torch.fft.rfftn, x),
    }


def s2fft_so3(degree: int) -> Jobs:
    import jax
    from s2fft.precompute_transforms import construct, wigner
    from s2fft.sampling.so3_samples import f_shape

    def job(sampling: str, method: str) -> Callable[[], object]:
        arrays = noise(*f_shape(size, size, sampling)).numpy(), kernels[sampling]
        x, kernel = map(jax.numpy.asarray, arrays) if method == "jax" else arrays
        return lambda: jax.block_until_ready(wigner.forward(x, size, size, kernel, sampling, True, method))

    size, names = degree + 1, {"dh": "equiangular", "gl": "Gauss-Legendre"}
    kernels = {grid: construct.wigner_kernel(size, size, True, grid, forward=True) for grid in names}
    return {f"s2fft, {names[grid]}, {way}": job(grid, way) for grid in names for way in ("jax", "numpy")}


def lie_learn_so3(degree: int) -> Jobs:
    from lie_learn.spectral.SO3FFT_Naive import SO3_FFT_analyze

    job = partial(SO3_FFT_analyze, noise(*[2 * degree + 2] * 3).numpy())
    # Its set-up uses a name that Python 3.10 removed.
    with patch.object(collections, "Iterable", collections.abc.Iterable, create=True):
        job()
    return {"lie_learn": job}


def ducc0_so3(degree: int) -> Jobs:
    """ducc0 has no transform on SO(3). This assembles one: an FFT over one angle, then one spin at a time."""
    from ducc0 import fft, sht

    def job(x: np.ndarray, geometry: str) -> list[np.ndarray]:
        waves = fft.r2c(x, axes=(0,))
        maps = np.stack([waves.real, waves.imag], axis=1)
        analyse = partial(sht.analysis_2d, lmax=degree, geometry=geometry, nthreads=1)
        return [analyse(map=maps[spin, : 2 if spin else 1], spin=spin) for spin in range(size)]

    size = degree + 1
    return {
        f"ducc0 by spins, {name}": partial(job, noise(2 * size, rings, 2 * size).numpy(), geometry)
        for name, rings, geometry in (("equiangular", 2 * size, "F1"), ("Gauss-Legendre", size, "GL"))
    }


def e3nn_so3(degree: int) -> Jobs:
    from e3nn import o3

    grid = o3.SO3Grid(degree, degree + 1, aspect_ratio=1).double()
    return {"e3nn": partial(grid.from_grid, noise(*[2 * degree + 2] * 3))}


def gbias_wigner(degree: int) -> Jobs:
    group = groups.so3(degree)
    return {"gbias": partial(group.irreps[-1].matrices, group.sample(1000, seed=0))}


def lie_learn_wigner(degree: int) -> Jobs:
    from lie_learn.representations.SO3.wigner_d import wigner_D_matrix

    angles = noise(1000, 3).tolist()
    return {"lie_learn": lambda: [wigner_D_matrix(degree, *three) for three in angles]}


def e3nn_wigner(degree: int) -> Jobs:
    from e3nn import o3

    return {"e3nn": partial(o3.wigner_D, degree, *noise(3, 1000))}


def gbias_sphere(degree: int, batch: int) -> Jobs:
    sphere = spaces.sphere(degree, quadrature="gauss-legendre")
    return {"gbias": partial(sphere.transform, noise(batch, *sphere.grid_shape))}


def torch_harmonics_sphere(degree: int, batch: int) -> Jobs:
    from torch_harmonics import RealSHT

    size = degree + 1
    transform = RealSHT(size, 2 * size, lmax=size, mmax=size, grid="legendre-gauss").double()
    return {"torch-harmonics": partial(transform, noise(batch, size, 2 * size))}


def ducc0_sphere(degree: int, batch: int) -> Jobs:
    from ducc0.sht import analysis_2d

    maps = noise(batch, 1, degree + 1, 2 * degree + 2).numpy()
    return {"ducc0": lambda: [analysis_2d(map=x, spin=0, lmax=degree, geometry="GL", nthreads=1) for x in maps]}


def compare(title: str, makers: list[Callable[..., Jobs]], *arguments: int) -> None:
    jobs: Jobs = {}
    for make in makers:
        try:
            jobs |= make(*arguments)
        except ImportError as error:
            print(f"Skipped {make.__name__}: {error}", file=sys.stderr)
    for job in jobs.values():
        job()  # Tables are built, and JAX compiles.
    times = np.array(median_seconds(list(jobs.values()), rounds=7))
    for row, (name, seconds) in enumerate(zip(jobs, times, strict=True)):
        cells = ["" if row else title, name, f"{seconds * 1e3:.4g} ms", f"{seconds / times[0]:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    set_up = subprocess.check_output([sys.executable, "-c", SET_UP], text=True)
    print(f"Set-up and first transform on SO(3) at degree 63: {set_up}")
    print("| Job | By | Time | Over gbias's |\n|---|---|---|---|")
    # e3nn's table has an entry for each point and each coefficient, which is 92 GB at degree 31.
    compare("SO(3), degree 7", [gbias_so3, s2fft_so3, lie_learn_so3, ducc0_so3, e3nn_so3], 7)
    for degree in (31, 63):
        compare(f"SO(3), degree {degree}", [gbias_so3, s2fft_so3, lie_learn_so3, ducc0_so3], degree)
    compare("1,000 Wigner matrices, degree 32", [gbias_wigner, lie_learn_wigner, e3nn_wigner], 32)
    for batch in (1, 64):
        compare(
            f"Sphere, degree 63, batch {batch}", [gbias_sphere, torch_harmonics_sphere, ducc0_sphere], 63, batch
        )


if __name__ == "__main__":
    main()
