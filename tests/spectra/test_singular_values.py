import itertools

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import gbias
from gbias.spectra._singular_values import squared_singular_values
from tests.reference import all_values, assert_close

LEVELS = [1, 1 - 1e-6, 1 - 1e-3, 0.5, 1e-2, 1e-4, 1e-4 - 1e-9, 1e-6, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("rows", [3, 8])
@pytest.mark.parametrize("is_mixed", [True, False])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e8])
def test_repeated_and_vanishing_values_keep_single_precision(dtype, rows, is_mixed, scale):
    values = torch.tensor(list(itertools.product(LEVELS, repeat=3))).repeat(8, 1) * scale
    left, right = (torch.linalg.qr(torch.randn(len(values), size, 3, dtype=dtype)).Q for size in (rows, 3))
    blocks = (left * values[:, None]) @ right if is_mixed else left * values[:, None]
    expected = torch.linalg.svdvals(blocks.to(torch.complex128))
    measured = torch.stack(squared_singular_values(blocks), dim=1).double().sqrt()
    assert ((measured - expected).abs() <= 1e-7 * expected[:, :1]).all()


@pytest.mark.parametrize("shape", [(4, 4), (8, 8), (8, 160), (40, 5)])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e8])
def test_larger_real_blocks_keep_single_precision_down_to_zero(shape, scale):
    count = 200
    values = torch.tensor(LEVELS)[torch.randint(len(LEVELS), (count, min(shape)))] * scale
    left, right = (torch.linalg.qr(torch.randn(count, size, min(shape))).Q for size in shape)
    blocks = (left * values[:, None]) @ right.mT
    # Small integers give exact zeros, ties and blocks that are already diagonal.
    sparse = blocks[::2]
    density = torch.rand(len(sparse), 1, 1) ** 3
    sparse.copy_(torch.randint(-2, 3, sparse.shape) * (torch.rand(sparse.shape) < density) * scale)
    expected = torch.linalg.svdvals(blocks.double())
    measured = torch.stack(squared_singular_values(blocks), dim=1).double().sqrt()
    assert ((measured - expected).abs() <= 1e-7 * expected[:, :1]).all()


def test_a_batch_of_many_blocks_matches_the_orbit_matrix():
    x = torch.randn(600, 6, 8, 8)
    turned = [image.rot90(k, (1, 2)) for k in range(4) for image in (x[0], x[0].flip(2))]
    orbit = torch.stack([image.roll(shift, (1, 2)) for image in turned for shift in np.ndindex(8, 8)])
    expected = torch.linalg.svdvals(orbit.flatten(1).double())
    values = all_values(gbias.spectrum(x, "p4m"), 0)
    assert_close(values.double(), expected[: len(values)], 1e-6)


def test_a_grey_image_in_three_channels_has_the_rank_of_one():
    grey = torch.randn(8, 1, 32, 32)
    colour = gbias.spectrum(grey * torch.tensor([0.6, 0.0, 0.8])[:, None, None], "p4m")
    assert torch.equal(colour.rank(), gbias.spectrum(grey, "p4m").rank())
    assert torch.allclose(colour.norm(0.25), gbias.spectrum(grey.double(), "p4m").norm(0.25), rtol=1e-5)


@pytest.mark.parametrize("space", ["p4m", "p4", gbias.groups.dihedral(4)], ids=str)
def test_a_batch_that_is_split_in_parts_keeps_each_samples_values(space):
    x = torch.randn(700, 50, 8, 8) * torch.rand(700, 1, 1, 1).add(0.5)
    whole, picked = gbias.spectrum(x, space), [0, 233, 234, 467, 699]
    alone = gbias.spectrum(x[picked].double(), space)
    for label, values in alone.singular_values.items():
        assert_close(whole.singular_values[label][picked], values, 1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_irreps_in_long_and_short_runs_have_the_values_of_their_own_slices(seed):
    random = np.random.default_rng(seed)
    entries = [(int(random.choice([1, 2, 40])), int(degree)) for degree in random.integers(3, size=7)]
    x = torch.randn(3, 2, sum(copies * (2 * degree + 1) for copies, degree in entries), dtype=torch.float64)
    parts = x.split([copies * (2 * degree + 1) for copies, degree in entries], dim=-1)
    found = gbias.spectrum(x, gbias.spaces.from_irreps("+".join(f"{n}x{degree}e" for n, degree in entries)))
    for degree in {degree for _, degree in entries}:
        own = [
            part.reshape(3, -1, 2 * degree + 1)
            for part, entry in zip(parts, entries, strict=True)
            if entry[1] == degree
        ]
        expected = torch.linalg.svdvals(torch.cat(own, dim=1)) / (2 * degree + 1) ** 0.5
        assert_close(found.singular_values[f"{degree}e"], expected)


class Solved(TorchFunctionMode):
    """The shapes that LAPACK or CUDA's solver gets."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.linalg.svdvals, torch.linalg.eigvalsh, torch.linalg.eigh):
            self.shapes.append(args[0].shape)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.float64, torch.complex128])
def test_many_tall_blocks_reach_the_solver_small_and_in_chunks_that_cuda_takes(dtype):
    blocks = torch.randn(3, 11_000, 4, 33, dtype=dtype)
    with Solved() as solved:
        measured = torch.stack(squared_singular_values(blocks), dim=-1).sqrt()
    assert sum(count for count, *_ in solved.shapes) == 33_000
    assert all(count <= 32_000 and max(sides) <= 32 for count, *sides in solved.shapes)
    assert_close(measured[:, ::100], torch.linalg.svdvals(blocks[:, ::100]), 30 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.float64])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 2), (3, 3), (40, 4)])
def test_the_values_have_the_gradient_of_the_svd(dtype, shape):
    blocks = torch.randn(2, 3, *shape, dtype=dtype, requires_grad=True)
    ours = torch.stack(squared_singular_values(blocks)).sqrt().sum()
    (measured,), (expected,) = (
        torch.autograd.grad(y, blocks) for y in (ours, torch.linalg.svdvals(blocks).sum())
    )
    assert_close(measured, expected, 1e-4)


def test_the_orbits_of_many_samples_reach_the_solver_in_chunks():
    x = torch.randn(9000, 4)
    with Solved() as solved:
        found = gbias.orbit_spectrum(lambda x: x[:, :2], x, "C4")
    assert 10_000 < max(shape[:-2].numel() for shape in solved.shapes) <= 32_000
    assert_close(found.energy(), gbias.spectrum(x, "C4").energy(), 1e-5)
