import itertools

import numpy as np
import pytest
import torch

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
    measured = torch.stack(squared_singular_values([(blocks, None)])[0], dim=1).double().sqrt()
    assert ((measured - expected).abs() <= 1e-7 * expected[:, :1]).all()


@pytest.mark.parametrize("shape", [(4, 4), (8, 8), (8, 160), (40, 5)])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e8])
@pytest.mark.parametrize("count", [200, 3000])
def test_larger_real_blocks_keep_single_precision_down_to_zero(shape, scale, count):
    values = torch.tensor(LEVELS)[torch.randint(len(LEVELS), (count, min(shape)))] * scale
    left, right = (torch.linalg.qr(torch.randn(count, size, min(shape))).Q for size in shape)
    blocks = (left * values[:, None]) @ right.mT
    # Small integers give exact zeros, ties and blocks that are already diagonal.
    sparse = blocks[::2]
    density = torch.rand(len(sparse), 1, 1) ** 3
    sparse.copy_(torch.randint(-2, 3, sparse.shape) * (torch.rand(sparse.shape) < density) * scale)
    expected = torch.linalg.svdvals(blocks.double())
    measured = torch.stack(squared_singular_values([(blocks, None)])[0], dim=1).double().sqrt()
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


@pytest.mark.parametrize("space", ["p4m", "p4", "D4"])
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


@pytest.mark.parametrize("size", range(4, 9))
def test_exact_zeros_beside_tiny_couplings_do_not_underflow_into_wrong_values(size):
    shape, identity = (10_000, 1, size), torch.eye(size)
    couplings = torch.randint(2, shape) * 2.0 ** -(torch.randint(4, shape) * torch.randint(25, (10_000, 1, 1)))
    blocks = identity * torch.randint(3, shape) + identity.roll(1, 1) * couplings
    expected = torch.linalg.svdvals(blocks.double())
    measured = torch.stack(squared_singular_values([(blocks, None)])[0], dim=1).double().sqrt()
    assert ((measured - expected).abs() <= 1e-7 * expected[:, :1] + 1e-20).all()
