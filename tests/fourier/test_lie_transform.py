import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gbias import fourier
from gbias.groups import cyclic, o2, o3, so2, so3, su2
from tests.groups.lie_cases import FINITE_BANDS, LIE_GROUPS, evaluate, random_blocks, weights_of
from tests.reference import assert_close

BANDS = LIE_GROUPS | FINITE_BANDS


def flat(blocks):
    return torch.cat([block.flatten(-2) for block in blocks], dim=-1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("name", BANDS)
def test_the_transform_is_the_weighted_sum_over_the_grid(name, dtype):
    group = BANDS[name]
    x = torch.randn(2, 3, *group.grid_shape, dtype=dtype)
    weighted = (x * weights_of(group)).to(torch.complex128)
    expected = [torch.tensordot(weighted, irrep.matrices(), len(group.grid_shape)) for irrep in group.irreps]
    coefficients = fourier.transform(x, group)
    assert_close(flat(coefficients), flat(expected), 1e-13)
    projected = fourier.inverse(coefficients)
    assert projected.dtype == dtype
    assert_close(projected, evaluate(expected, group), 1e-13)


@given(
    st.sampled_from([so3, o3, su2]),
    st.integers(0, 7),
    st.sampled_from(["equiangular", "gauss-legendre", "clenshaw-curtis"]),
    st.tuples(*[st.integers(0, 3)] * 3),
)
def test_any_grid_that_is_accepted_is_exact(build, degree, quadrature, extra):
    usual = build(degree, quadrature=quadrature).grid_shape[-3:]
    try:
        group = build(degree, grid_shape=np.add(usual, extra) - 1, quadrature=quadrature)
    except ValueError:
        assert extra[1] == 0
        return
    blocks = random_blocks(group)
    signal = fourier.inverse(fourier.from_blocks(blocks, group, is_real=False))
    assert_close(flat(fourier.transform(signal, group)), flat(blocks), 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [so2, o2, so3, su2, lambda n: so3(n, quadrature="gauss-legendre")], ids=range(5)
)
def test_the_round_trip_has_eleven_digits_at_degree_63(build):
    group = build(63)
    blocks = random_blocks(group)
    signal = fourier.inverse(fourier.from_blocks(blocks, group, is_real=False))
    assert (flat(fourier.transform(signal, group)) - flat(blocks)).abs().max() < 1e-11
    # A round trip cannot see a wrong sign that both directions share.
    some = tuple(torch.tensor([0, 1, length // 3, length - 1]) for length in group.grid_shape)
    assert_close(signal[some], evaluate(blocks, group, group.grid()[some]), 1e-11)


@pytest.mark.parametrize("name", ["SO(2)", "O(2)", "SO(3)", "O(3), limited", "SU(2)"])
def test_correlation_is_the_integral(name):
    group = LIE_GROUPS[name]
    g, h = random_blocks(group), evaluate(random_blocks(group), group)
    grid = group.grid().flatten(0, -3)
    some = torch.randperm(len(grid))[:4]
    expected = (evaluate(g, group, grid[some, None] @ grid) * (h * group.weights()).flatten()).sum(-1)
    assert_close(fourier.cross_correlate(evaluate(g, group), h, group).flatten()[some], expected, 1e-12)


def test_a_band_without_a_conjugate_gives_a_complex_part():
    for group in (so2(1, grid_shape=5).limited_to(1), cyclic(5).limited_to(1)):
        angles = 2 * np.pi * np.arange(5) / 5
        assert_close(fourier.inverse(fourier.transform(np.cos(angles), group)), np.exp(1j * angles) / 2)
        assert fourier.cross_correlate(np.cos(angles), np.cos(angles), group).is_complex()


@pytest.mark.parametrize("name", ["O(2)", "SO(3), limited", "O(3)", "SU(2)"])
def test_both_directions_are_differentiable_after_inference_mode(name):
    group = LIE_GROUPS[name]
    x = torch.randn(2, *group.grid_shape, dtype=torch.float64)
    with torch.inference_mode():
        fourier.inverse(fourier.transform(x, group))
    for function in (flat, fourier.inverse):
        assert torch.autograd.gradcheck(
            lambda x, function=function: function(fourier.transform(x, group)),
            x.requires_grad_(),
            fast_mode=True,
        )


@pytest.mark.parametrize("name", ["SO(2)", "O(2)", "SO(3)", "O(3)", "SU(2)"])
def test_precisions_and_batches_of_every_size(name):
    group = LIE_GROUPS[name]
    x = torch.randn(1300, *group.grid_shape)
    exact = fourier.transform(x.double().numpy(), group)
    with torch.autocast("cpu"):
        single = fourier.transform(x, group)
        assert_close(fourier.inverse(single), fourier.inverse(exact), 1e-5)
    assert (single[-1].dtype, fourier.inverse(single).dtype) == (torch.complex64, torch.float32)
    assert_close(flat(exact)[-1], flat(fourier.transform(x[-1].double(), group)), 1e-14)
    assert fourier.inverse(fourier.transform(x[:0], group)).shape == x[:0].shape


def test_blocks_come_as_a_list_or_by_label_and_broadcast():
    group, block = so3(2), torch.randn(4, 3, 3, requires_grad=True)
    coefficients = fourier.from_blocks({1: block, "l=0": torch.ones(1, 1)}, group)
    signal = fourier.inverse(coefficients)
    listed = [torch.ones(4, 1, 1), block, torch.zeros(4, 5, 5)]
    assert signal.dtype == torch.float32
    assert_close(signal, evaluate([part.to(torch.complex128) for part in listed], group), 1e-6)
    assert torch.equal(fourier.inverse(fourier.from_blocks(listed, group)), signal)
    assert_close(torch.autograd.grad((signal**2 * group.weights()).sum(), block)[0], 6 * block, 1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fourier.transform(np.ones((4, 4, 4)), so3(2)), ValueError, r"\(..., 6, 6, 6\).*grid_shape="),
        (lambda: fourier.from_blocks([[[1]]], so3(1)), ValueError, "each of the 2 irreps"),
        (lambda: fourier.from_blocks({0: [[1]], "l=0": [[2]]}, so3(1)), ValueError, "each once"),
        (lambda: fourier.from_blocks({1: np.eye(2)}, so3(1)), ValueError, r"l=1: expected \(..., 3, 3\)"),
        (
            lambda: fourier.from_blocks([np.ones((2, 1, 1)), np.ones((4, 3, 3))], so3(1)),
            ValueError,
            "broadcast",
        ),
        (lambda: fourier.from_blocks({1: 1j * np.eye(3)}, so3(1)), ValueError, "is_real=False"),
        (lambda: fourier.from_blocks({1: [[1]]}, so2(1)), ValueError, "not the coefficients of a real"),
        (lambda: fourier.from_blocks({0.5: [[1, 0], [0, 0]]}, su2(1)), ValueError, "of a real signal"),
        (lambda: fourier.from_blocks(3, so3(1)), TypeError, "list or a dict"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_table_beyond_the_limit_is_refused_before_it_is_built():
    group = so3(128, grid_shape=(257, 400, 257))
    with pytest.raises(ValueError, match="fewer polar angles"):
        fourier.transform(torch.zeros(()).expand(group.grid_shape), group)
