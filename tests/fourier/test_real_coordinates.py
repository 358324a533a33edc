import pytest
import torch

from gbias import fourier
from gbias.fourier._real import real_fourier
from gbias.fourier._terms import term_product
from gbias.groups import cyclic, so2, so3
from tests.cases import group_named
from tests.groups.lie_cases import FINITE_BANDS, LIE_GROUPS, evaluate, random_blocks, weights_of
from tests.reference import assert_close

BANDS = LIE_GROUPS | FINITE_BANDS | {name: group_named(name) for name in ("C7 : C3", "Q8 x C5", "shuffled S4")}


def real_signals(group, *batch):
    return evaluate(random_blocks(group, *batch), group).real


@pytest.mark.parametrize("name", BANDS)
def test_coordinates_are_orthonormal_and_complete(name):
    group = BANDS[name]
    real = real_fourier(group)
    assert real.size == sum(irrep.dim**2 for irrep in group.irreps)
    basis = (real.signal(torch.eye(real.size, dtype=torch.float64)) * weights_of(group).sqrt()).flatten(1)
    assert_close(basis @ basis.T, torch.eye(real.size), 1e-12)
    x = real_signals(group, 2)
    assert_close(real.signal(real.coordinates(x)), x, 1e-12)


@pytest.mark.parametrize("name", BANDS)
def test_products_of_blocks_compose_filters(name):
    group = BANDS[name]
    real, (x, w) = real_fourier(group), real_signals(group, 2, 1, 1)
    a, b = real.coordinates(x), real.coordinates(w)
    products = [p @ q.mH for p, q in zip(real.blocks(a), real.blocks(b), strict=True)]
    assert_close(real.signal(real.from_blocks(products)), fourier.cross_correlate(x, w, group), 1e-11)
    composed = real.from_blocks([p @ q for p, q in zip(real.blocks(a), real.blocks(b), strict=True)])
    assert_close(term_product(real)(a, b), composed, 1e-12)


@pytest.mark.parametrize("name", BANDS)
def test_coefficients_and_coordinates_convert_both_ways(name):
    group = BANDS[name]
    real, x = real_fourier(group), real_signals(group, 3)
    coordinates, coefficients = real.coordinates(x), fourier.transform(x, group)
    assert_close(real.from_coefficients(coefficients), coordinates, 1e-12)
    assert_close(evaluate(real.coefficients(coordinates), group), x, 1e-12)
    assert real.from_coefficients(fourier.transform(x.float(), group)).dtype == torch.float32
    one_is_complex = torch.stack([1e9 * x[0], x[1] + 1j * x[2]])
    with pytest.raises(ValueError, match="not the coefficients of a real signal"):
        real.from_coefficients(fourier.transform(one_is_complex, group))


def test_coefficients_may_come_from_another_grid_but_not_from_another_band():
    fine, blocks = so3(2, grid_shape=(9, 9, 9)), random_blocks(so3(2))
    coordinates = real_fourier(so3(2)).from_coefficients(fourier.transform(evaluate(blocks, fine).real, fine))
    assert_close(real_fourier(so3(2)).signal(coordinates), evaluate(blocks, so3(2)).real)
    for other, group in ((so3(3).limited_to(1), so3(1)), (cyclic(3), so2(1))):
        with pytest.raises(ValueError, match="Expected coefficients on"):
            real_fourier(group).from_coefficients(fourier.transform(torch.ones(other.grid_shape), other))


def test_a_band_without_a_conjugate_has_no_real_coordinates():
    with pytest.raises(ValueError, match="conjugate of k=2"):
        real_fourier(so2(3).limited_to(0, 1, -1, 2))
