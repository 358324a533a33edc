import tracemalloc

import numpy as np
import pytest
import torch

import gbias
from gbias import fourier, groups
from tests.cases import GROUP_NAMES, group_named, p4m, plane
from tests.reference import assert_close


@pytest.fixture(params=GROUP_NAMES)
def group(request):
    return group_named(request.param)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_transform_is_the_defining_sum_and_inverse_undoes_it(group, dtype):
    x = torch.randn(2, 3, group.order, dtype=dtype)
    coefficients = fourier.transform(x, group)
    expected = [torch.einsum("...u,uij->...ij", x.cdouble(), irrep.matrices()) for irrep in group.irreps]
    for index, (block, irrep) in enumerate(zip(coefficients, group.irreps, strict=True)):
        assert_close(block, expected[index])
        assert torch.equal(coefficients[index], block)
        assert torch.equal(coefficients[irrep.label], block)
    restored = fourier.inverse(coefficients)
    assert restored.dtype == dtype
    assert_close(restored, x, 1e-12)


@pytest.mark.parametrize("batch", [(), (1,), (0,)])
def test_single_precision_and_odd_batches(group, batch):
    x = torch.randn(*batch, group.order)
    coefficients = fourier.transform(x, group)
    assert coefficients[0].dtype == torch.complex64
    assert fourier.inverse(coefficients).dtype == torch.float32
    assert_close(fourier.inverse(coefficients), x, 1e-5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_cross_correlation_is_equation_3(group, dtype):
    g, h = torch.randn(3, group.order, dtype=dtype), torch.randn(group.order, dtype=dtype)
    assert_close(fourier.cross_correlate(g, h, group), g[:, group.table()] @ h)


def test_the_papers_two_matrix_forms(group):
    x = torch.randn(group.order, dtype=torch.float64)
    pairs = list(zip(fourier.transform(x, group), group.irreps, strict=True))
    repeated = torch.block_diag(*(block for block, irrep in pairs for _ in range(irrep.dim)))
    assert_close(fourier.block_diagonal(x[None], group)[0], repeated)
    unitary = fourier.unitary_matrix(group)
    assert_close(unitary @ unitary.mH, torch.eye(group.order))
    by_columns = torch.cat([block.T.flatten() * (irrep.dim / group.order) ** 0.5 for block, irrep in pairs])
    assert_close(unitary @ x.cdouble(), by_columns)


def test_a_cyclic_transform_is_the_fft():
    x = np.random.default_rng(0).standard_normal(12)[::-1]
    assert_close(fourier.transform(x, groups.cyclic(12))._stacks[0].flatten(), np.fft.fft(x))


@pytest.mark.parametrize("name", ["C7", "D9", "Q8", "Q8 x C5", "shuffled, : C2"])
def test_gradients(name):
    group = group_named(name)
    g, h = (torch.randn(group.order, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(lambda x: fourier.transform(x, group)._stacks, g, fast_mode=True)
    assert torch.autograd.gradcheck(lambda a, b: fourier.cross_correlate(a, b, group), (g, h), fast_mode=True)


def test_first_use_under_inference_mode_does_not_break_later_gradients():
    group, x = groups.dihedral(9), torch.randn(18, requires_grad=True)
    with torch.inference_mode():
        fourier.inverse(fourier.transform(x, group))
    fourier.inverse(fourier.transform(x, group)).sum().backward()
    assert_close(x.grad, torch.ones(18), 1e-5)


def test_autocast_costs_no_digits():
    group, x = groups.symmetric(4), torch.randn(3, 24)
    expected = fourier.cross_correlate(x, x, group), gbias.spectrum(x, group).norm(1)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(fourier.cross_correlate(x, x, group), expected[0])
        assert torch.equal(gbias.spectrum(x, group).norm(1), expected[1])


@pytest.mark.parametrize(
    "build",
    [
        lambda: p4m(112),
        lambda: groups.direct_product(plane(112), groups.dihedral(4)),
        lambda: groups.dihedral(50176),
    ],
)
def test_products_form_nothing_of_squared_size(build):
    x = torch.randn(1, 100_352, dtype=torch.float64)
    tracemalloc.start()  # Tables and matrices are built in numpy, which reports here.
    try:
        restored = fourier.inverse(fourier.transform(x, build()))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_close(restored, x)
    assert peak < 40 * x.nbytes


def test_bad_input_names_its_cause():
    group = groups.dihedral(4)
    with pytest.raises(ValueError, match=r"expected shape \(\.\.\., 8\), received \(2, 7\)"):
        fourier.transform(torch.zeros(2, 7), group)
    with pytest.raises(ValueError, match="do not broadcast"):
        fourier.cross_correlate(torch.zeros(2, 8), torch.zeros(3, 8), group)
    with pytest.raises(TypeError, match=r"fourier\.transform"):
        fourier.inverse(torch.zeros(8))
    with pytest.raises(KeyError, match="no irrep 'E7'"):
        fourier.transform(torch.zeros(8), group)["E7"]
    with pytest.raises(ValueError, match="too large"):
        fourier.unitary_matrix(p4m(224))
    with pytest.raises(ValueError, match="fewer signals"):
        fourier.block_diagonal(torch.zeros(64, 6272), p4m(28))
