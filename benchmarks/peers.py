"""Other libraries' transforms and Wigner matrices, as jobs by name. They need requirements/peers.txt."""

import collections.abc
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from measuring import Job

Jobs = dict[str, Job]


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64)


def s2fft_so3(degree: int, quadrature: str) -> Jobs:
    import jax
    from s2fft.precompute_transforms import construct, wigner
    from s2fft.sampling.so3_samples import f_shape

    def job(method: str) -> Job:
        x, kernel = map(jax.numpy.asarray, arrays) if method == "jax" else arrays
        return lambda: jax.block_until_ready(wigner.forward(x, size, size, kernel, sampling, True, method))

    size, sampling = degree + 1, "dh" if quadrature == "equiangular" else "gl"
    table = construct.wigner_kernel(size, size, True, sampling, forward=True)
    arrays = noise(*f_shape(size, size, sampling)).numpy(), table
    return {"s2fft with JAX": job("jax"), "s2fft with numpy": job("numpy")}


def lie_learn_so3(degree: int) -> Jobs:
    from lie_learn.spectral.SO3FFT_Naive import SO3_FFT_analyze

    job = partial(SO3_FFT_analyze, noise(*[2 * degree + 2] * 3).numpy())
    # Its set-up uses a name that Python 3.10 removed.
    with patch.object(collections, "Iterable", collections.abc.Iterable, create=True):
        job()
    return {"lie_learn": job}


def ducc0_so3(degree: int, quadrature: str) -> Jobs:
    """ducc0 has no transform on SO(3). This assembles one: an FFT over one angle, then one spin at a time."""
    from ducc0 import fft, sht

    def job(x: np.ndarray, geometry: str) -> list[np.ndarray]:
        waves = fft.r2c(x, axes=(0,))
        maps = np.stack([waves.real, waves.imag], axis=1)
        analyse = partial(sht.analysis_2d, lmax=degree, geometry=geometry, nthreads=1)
        return [analyse(map=maps[spin, : 2 if spin else 1], spin=spin) for spin in range(size)]

    size = degree + 1
    rings, geometry = (2 * size, "F1") if quadrature == "equiangular" else (size, "GL")
    return {"one assembled from ducc0": partial(job, noise(2 * size, rings, 2 * size).numpy(), geometry)}


def e3nn_so3(degree: int) -> Jobs:
    from e3nn import o3

    grid = o3.SO3Grid(degree, degree + 1, aspect_ratio=1).double()
    return {"e3nn": partial(grid.from_grid, noise(*[2 * degree + 2] * 3))}


def lie_learn_wigner(degree: int) -> Jobs:
    from lie_learn.representations.SO3.wigner_d import wigner_D_matrix

    angles = noise(1000, 3).tolist()
    return {"lie_learn": lambda: [wigner_D_matrix(degree, *three) for three in angles]}


def e3nn_wigner(degree: int) -> Jobs:
    from e3nn import o3

    return {"e3nn": partial(o3.wigner_D, degree, *noise(3, 1000))}


def torch_harmonics_sphere(degree: int, batch: int) -> Jobs:
    from torch_harmonics import RealSHT

    size = degree + 1
    transform = RealSHT(size, 2 * size, lmax=size, mmax=size, grid="legendre-gauss").double()
    return {"torch-harmonics": partial(transform, noise(batch, size, 2 * size))}


def ducc0_sphere(degree: int, batch: int) -> Jobs:
    from ducc0.sht import analysis_2d

    maps = noise(batch, 1, degree + 1, 2 * degree + 2).numpy()
    return {"ducc0": lambda: [analysis_2d(map=x, spin=0, lmax=degree, geometry="GL", nthreads=1) for x in maps]}
