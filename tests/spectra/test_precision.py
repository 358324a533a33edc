import math

import pytest
import torch

import gbias
from gbias import groups, spaces
from gbias.spectra._singular_values import squared_singular_values
from tests.cases import group_named
from tests.reference import assert_close

CIRCLE = groups.cyclic(6272)


def cosine(frequency):
    return torch.cos(2 * math.pi * frequency * torch.arange(6272, dtype=torch.float64) / 6272)[None]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("frequency", [1, 5, 784])
@pytest.mark.parametrize("depth", [5, 8, 200])
def test_round_off_does_not_inflate_a_cosines_norm(dtype, frequency, depth):
    spectrum = gbias.spectrum(cosine(frequency).to(dtype), CIRCLE)
    assert spectrum.rank() == 2
    assert_close(spectrum.norm(2 / depth), [3136 * 2 ** (depth / 2)], 1e-2)


def test_the_floor_follows_the_dtype_and_can_be_set():
    faint = cosine(1) + 1e-9 * cosine(2)
    assert gbias.spectrum(faint, CIRCLE).rank() == 4
    assert gbias.spectrum(faint.float(), CIRCLE).rank() == 2
    assert gbias.spectrum(faint, CIRCLE, floor=1e-6).rank() == 2
    assert gbias.spectrum(faint.float(), CIRCLE, floor=0).rank() > 1000
    assert gbias.spectrum((cosine(1) + 1e-5 * cosine(2)).float(), CIRCLE).rank() == 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_a_flat_spectrum(dtype):
    x = torch.randn(4, 6272, dtype=torch.float64)
    exact, rounded = gbias.spectrum(x, CIRCLE), gbias.spectrum(x.to(dtype), CIRCLE)
    assert_close(rounded.effective_rank(2 / 3), exact.effective_rank(2 / 3), 5e-3)
    assert_close(rounded.real_norm(2 / 3), exact.real_norm(2 / 3), 5e-3)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(torch.float32, 1e-30), (torch.float32, 1e37), (torch.float64, 1e-300), (torch.float64, 1e300)],
)
def test_any_magnitude_gives_the_same_relative_figures(dtype, scale):
    for space, x in [
        (group_named("C3 x C4 x D4"), torch.randn(2, 96)),
        (spaces.image("p4m"), torch.randn(2, 6, 6)),
    ]:
        expected, scaled = gbias.spectrum(x, space), gbias.spectrum(x.to(dtype) * scale, space)
        assert_close(scaled.norm(1) / scale, expected.norm(1), 1e-5)
        assert_close(scaled.effective_rank(1), expected.effective_rank(1), 1e-5)


def test_a_large_image_keeps_its_low_rank_in_single_precision():
    assert gbias.spectrum(torch.full((1, 3, 225, 225), 0.3), spaces.image("p4m")).rank() == 1
    assert gbias.spectrum(torch.full((1, 3, 225, 225), 0.3), spaces.image("D4")).rank() == 1


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("columns", [2, 3, 9])
@pytest.mark.parametrize("smaller", [1, 1 - 1e-9, 1e-3, 1e-11, 0])
def test_closed_forms_keep_every_digit(dtype, columns, smaller):
    left = torch.linalg.qr(torch.randn(1, 50, 2, 2, dtype=dtype)).Q
    right = torch.linalg.qr(torch.randn(1, 50, columns, 2, dtype=dtype)).Q
    expected = torch.tensor([1, smaller], dtype=torch.float64)
    blocks = left * expected @ right.mH
    for oriented in (blocks, blocks.mT):
        assert_close(
            torch.stack(squared_singular_values(oriented), -1).sqrt(),
            expected.expand(1, 50, 2),
            5e-15,
        )


@pytest.mark.parametrize("columns", [2, 3])
@pytest.mark.parametrize("size", [0, 1e-25, 1e-20, 1e-10])
def test_closed_forms_survive_a_vanishing_row(columns, size):
    blocks = torch.randn(1, 20, 2, columns) * torch.tensor([[size], [1]])
    assert_close(torch.stack(squared_singular_values(blocks), -1).sqrt(), torch.linalg.svdvals(blocks), 1e-6)


@pytest.mark.parametrize("size", [28, 63])
def test_short_factors_keep_low_rank_in_single_precision(size):
    group = groups.direct_product(groups.cyclic(size), groups.cyclic(size), groups.dihedral(4))
    irrep = group.irreps[-5]
    x = torch.stack([torch.full((group.order,), 0.3), irrep.matrices()[:, 0, 0].real.float()])
    assert gbias.spectrum(x, group).rank().tolist() == [1, 4]


def test_reduced_matmul_precision_is_made_up_for():
    group, x = groups.symmetric(4), torch.randn(3, 24)
    exact = gbias.spectrum(x.double(), group).norm(1)
    torch.set_float32_matmul_precision("medium")
    try:
        spectrum, coefficients = gbias.spectrum(x, group), gbias.fourier.transform(x, group)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(spectrum.norm(1), exact, 1e-12)
    assert spectrum.floor.tolist() == [1e-6] * 3
    assert coefficients[0].dtype == torch.complex64
